//! Reads the options into what the device declares and how it behaves.

use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroUsize};
use std::str::FromStr;
use std::time::Duration;

use cclkit_adaptor::{Call, Capabilities, DType, Error, Feature, Op, Open, Options, Result};
use cclkit_sim_machine::Delays;

pub(crate) const DEVICES: usize = 8;

pub(crate) const KEYS: &[&str] = &[
    "methods",
    "features",
    "without",
    "dtypes",
    "ops",
    "moves",
    "alignment",
    "messages_per_peer",
    "max_ranks",
    "blocking",
    "devices",
    "device_type",
    "seed",
    "delay_one_in",
    "delay_us",
    "latency_ms",
    "odd_methods",
    "odd_features",
    "odd_without",
    "odd_dtypes",
    "odd_ops",
    "odd_moves",
    "odd_alignment",
    "odd_messages_per_peer",
];

/// Something that an option turns on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ability {
    Call(Call),
    Scale,
    ReduceLocal,
    Feature(Feature),
}

const METHODS: &[Ability] = &[
    Ability::Call(Call::Batch),
    Ability::Call(Call::Reduce),
    Ability::Call(Call::Broadcast),
    Ability::Call(Call::AllGather),
    Ability::Call(Call::ReduceScatter),
    Ability::Call(Call::AllToAll),
    Ability::Call(Call::AllToAllV),
    Ability::Call(Call::Gather),
    Ability::Call(Call::Scatter),
    Ability::Call(Call::Barrier),
    Ability::Scale,
    Ability::ReduceLocal,
    Ability::Feature(Feature::Events),
    Ability::Feature(Feature::AdoptStream),
    Ability::Feature(Feature::Abort),
    Ability::Feature(Feature::AsyncError),
    Ability::Feature(Feature::CaptureStatus),
    Ability::Feature(Feature::Capture),
    Ability::Feature(Feature::Registration),
];

/// `all` stops short of the last two: one is weaker than `never_blocks`, and the other would make
/// the device's memory readable.
const FEATURES: &[Ability] = &[
    Ability::Feature(Feature::Deterministic),
    Ability::Feature(Feature::NeverBlocks),
    Ability::Feature(Feature::Threads),
    Ability::Feature(Feature::IndependentTransfers),
    Ability::Feature(Feature::SelfSend),
    Ability::Feature(Feature::BlocksOnlyOnFirstUse),
    Ability::Feature(Feature::HostMemory),
];

const LOCAL_OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Max, Op::Min];

impl Ability {
    fn name(self) -> &'static str {
        match self {
            Self::Call(call) => call.name(),
            Self::Scale => "scale",
            Self::ReduceLocal => "reduce_local",
            Self::Feature(feature) => feature.name(),
        }
    }
}

pub(crate) struct Settings {
    pub(crate) device: usize,
    pub(crate) capabilities: Capabilities,
    pub(crate) blocking: bool,
    pub(crate) delays: Delays,
    pub(crate) latency: Duration,
}

impl Settings {
    pub(crate) fn read(request: &Open) -> Result<Self> {
        let (options, index) = (&request.options, request.index);
        check_index(index)?;
        let rank = request.job_rank.unwrap_or(index);
        // Both are read, so that a wrong option fails on every rank.
        let even = Reader { options, is_odd: false }.capabilities()?;
        let odd = Reader { options, is_odd: true }.capabilities()?;
        let capabilities = if rank.is_multiple_of(2) { even } else { odd };
        let blocking = options.get("blocking").map_or(Ok(false), read_switch)?;
        for promise in [Feature::NeverBlocks, Feature::BlocksOnlyOnFirstUse] {
            if blocking && capabilities.has(promise) {
                return Err(Error::invalid_argument(format!(
                    "sim's option blocking contradicts {promise}, a feature that it declares"
                ))
                .with_help(format!("add without={promise} to sim's options")));
            }
        }
        let latency = Duration::from_millis(options.value("latency_ms")?.unwrap_or(0));
        let usual = Delays::default();
        let delays = Delays {
            seed: options.value("seed")?.unwrap_or(0_u64).rotate_left(32) ^ rank as u64,
            one_in: options.value("delay_one_in")?.unwrap_or(usual.one_in),
            longest: options.value("delay_us")?.map_or(usual.longest, Duration::from_micros),
        };
        let devices = options.value("devices")?.map_or(DEVICES, NonZeroUsize::get);
        Ok(Self { device: index % devices, capabilities, blocking, delays, latency })
    }
}

pub(crate) fn check_index(index: usize) -> Result<()> {
    if index >= DEVICES {
        return Err(Error::invalid_argument(format!("there is no device {index}"))
            .with_help(format!("sim has devices 0 to {}", DEVICES - 1)));
    }
    Ok(())
}

fn read_switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::invalid_argument(format!("option blocking={text}: use true or false"))),
    }
}

/// The options as a rank sees them: on odd ranks, `odd_KEY` takes the place of `KEY`.
struct Reader<'a> {
    options: &'a Options,
    is_odd: bool,
}

impl Reader<'_> {
    fn capabilities(&self) -> Result<Capabilities> {
        let dtypes = self.list("dtypes", DType::KNOWN, DType::KNOWN, DType::name)?;
        let dtypes = dtypes.unwrap_or(vec![DType::F32, DType::BF16, DType::I32]);
        let ops = self.list("ops", Op::KNOWN, Op::KNOWN, Op::name)?.unwrap_or(LOCAL_OPS.to_vec());
        let moves = self.list("moves", DType::KNOWN, DType::KNOWN, DType::name)?;
        let moves = moves.unwrap_or(vec![DType::U8]);
        let floats: Vec<_> = dtypes.iter().copied().filter(|dtype| dtype.is_float()).collect();
        let local_ops: Vec<_> = ops.iter().copied().filter(|op| LOCAL_OPS.contains(op)).collect();

        let required = [Call::AllReduce, Call::Send, Call::Recv].map(Ability::Call);
        let abilities = required.into_iter().chain(self.abilities()?);
        let declared = abilities.fold(self.limits()?, |declared, ability| match ability {
            Ability::Call(call) if call.reduces() => declared.reduces(&[call], &dtypes, &ops),
            Ability::Call(call) => declared.moves(&[call], &moves),
            Ability::Scale => declared.scales(&floats),
            Ability::ReduceLocal => declared.reduces_locally(&dtypes, &local_ops),
            Ability::Feature(feature) => declared.with(feature),
        });
        Ok(declared)
    }

    fn abilities(&self) -> Result<Vec<Ability>> {
        let shared_device = Ability::Feature(Feature::SharedDevice);
        let every = [METHODS, FEATURES, &[shared_device]].concat();
        let list = |key, known, all| self.list(key, known, all, Ability::name);
        let methods = list("methods", METHODS, METHODS)?;
        let features = list("features", FEATURES, &FEATURES[..FEATURES.len() - 2])?;
        let without = list("without", &every, &every)?.unwrap_or_default();
        let wanted = methods.into_iter().chain(features).flatten().chain([shared_device]);
        Ok(wanted.filter(|ability| !without.contains(ability)).collect())
    }

    fn limits(&self) -> Result<Capabilities> {
        let alignment = self.value("alignment")?.unwrap_or(1_u32);
        if !alignment.is_power_of_two() || alignment > 4096 {
            let key = self.key("alignment");
            return Err(Error::invalid_argument(format!(
                "option {key}={alignment}: use a power of two up to 4096"
            )));
        }
        let device_type = self.options.get("device_type").unwrap_or("sim");
        if device_type.len() > 31 {
            return Err(Error::invalid_argument("option device_type is longer than 31 bytes"));
        }
        let limit = |key| self.value(key).map(|limit| limit.map_or(0, NonZeroU32::get));
        Ok(Capabilities::none()
            .with_device_type(device_type)
            .with_alignment(alignment)
            .with_max_messages_per_peer(limit("messages_per_peer")?)
            .with_max_world_size(limit("max_ranks")?))
    }

    fn key(&self, key: &str) -> String {
        let odd = format!("odd_{key}");
        if self.is_odd && self.options.get(&odd).is_some() { odd } else { key.to_owned() }
    }

    fn value<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        self.options.value(&self.key(key))
    }

    /// Names from `known`, joined by `+`. `all` and `none` count as names too.
    fn list<T: Copy>(
        &self,
        key: &str,
        known: &[T],
        all: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<Option<Vec<T>>> {
        let key = self.key(key);
        let Some(text) = self.options.get(&key) else { return Ok(None) };
        let plain = |word: &str| word.trim().replace(['-', '_'], "").to_lowercase();
        let mut items = Vec::new();
        for word in text.split('+') {
            match (&*plain(word), known.iter().find(|&&item| plain(name(item)) == plain(word))) {
                (_, Some(&item)) => items.push(item),
                ("all", _) => items.extend(all),
                ("none" | "", _) => {}
                _ => {
                    let names: Vec<_> = known.iter().map(|&item| name(item)).collect();
                    let text = format!("option {key}: {:?} is not known", word.trim());
                    let help = format!("use all, none, or join with `+`: {}", names.join(", "));
                    return Err(Error::invalid_argument(text).with_help(help));
                }
            }
        }
        Ok(Some(items))
    }
}
