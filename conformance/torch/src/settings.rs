//! The options, and what a backend promises.

use std::collections::BTreeMap;
use std::env;

use cclkit_adaptor::{Error, Feature, Options, Result};

pub(crate) const KEYS: &[&str] = &["async_op", "device", "features", "import"];

/// The promises that PyTorch has no way to ask a backend for.
const PROMISES: [Feature; 7] = {
    use Feature::*;
    [
        Abort,
        BlocksOnlyOnFirstUse,
        Deterministic,
        IndependentTransfers,
        NeverBlocks,
        SelfSend,
        Threads,
    ]
};

pub(crate) struct Settings {
    pub(crate) modules: Vec<String>,
    pub(crate) device: Option<String>,
    pub(crate) async_op: bool,
    features: Option<Vec<Feature>>,
}

impl Settings {
    pub(crate) fn read(options: &Options) -> Result<Self> {
        let lower = |key| options.get(key).filter(|text| !text.is_empty()).map(str::to_lowercase);
        let async_op = match lower("async_op").as_deref() {
            None | Some("0" | "false" | "no" | "off") => false,
            Some("1" | "true" | "yes" | "on") => true,
            Some(other) => {
                let text = format!("option async_op={other} is neither true nor false");
                return Err(Error::invalid_argument(text));
            }
        };
        let features = lower("features")
            .map(|list| words(&list).filter(|&word| word != "none").map(promise).collect());
        Ok(Self {
            modules: words(options.get("import").unwrap_or_default()).map(String::from).collect(),
            device: lower("device").map(|device| device.replace(' ', "")),
            async_op,
            features: features.transpose()?,
        })
    }

    /// Those of the option, or else those that the backend is known to keep.
    pub(crate) fn features(&self, backend: &str, device_type: &str) -> &[Feature] {
        use Feature::*;
        let is_on_shm = device_type == "cpu" && !environment().contains_key("CCLKIT_ADAPTOR");
        match (&self.features, backend) {
            (Some(features), _) => features,
            (None, "gloo") => &[IndependentTransfers, Threads],
            (None, "cclkit") if is_on_shm => {
                &[Abort, Deterministic, IndependentTransfers, SelfSend, Threads]
            }
            (None, "cclkit" | "nccl") => &[SelfSend],
            (None, _) => &[],
        }
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(['+', ',', ' ']).filter(|word| !word.is_empty())
}

fn promise(word: &str) -> Result<Feature> {
    word.parse().ok().filter(|feature| PROMISES.contains(feature)).ok_or_else(|| {
        Error::invalid_argument(format!("option features: a backend cannot declare {word:?}"))
            .with_help(format!("use none, or some of {}", PROMISES.map(Feature::name).join("+")))
    })
}

/// This process's variables, less what is meant for this adaptor: the backend may be cclkit's own.
pub(crate) fn environment() -> BTreeMap<String, String> {
    let is_ours = |text: &str| text.trim().to_lowercase().starts_with("torch:");
    let keep = |(name, value): (String, String)| match name.as_str() {
        "CCLKIT_ADAPTOR" if is_ours(&value) || value.trim().is_empty() => None,
        "CCLKIT_OPTIONS" => {
            let options: Options = value.parse().ok()?;
            let others = options.iter().filter(|(key, _)| !KEYS.contains(key) && !is_ours(key));
            Some((name, others.collect::<Options>().to_string()))
        }
        _ => Some((name, value)),
    };
    let texts = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    texts.filter_map(keep).collect()
}
