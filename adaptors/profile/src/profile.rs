//! A profile that has been read and checked.

use std::path::Path;
use std::sync::Arc;

use cclkit_adaptor::abi::CCLKIT_DEVICE_TYPE_BYTES;
use cclkit_adaptor::{DType, Feature, Op, Result};
use cclkit_nccl_like::engine::{Description, MOST_ID_BYTES, PROTOTYPES};

use crate::device::Declared;
use crate::document::{BUNDLED, Document, Entry};
use crate::environment::Environment;
use crate::functions::{self, Context, Wanted};
use crate::library::Location;
use crate::numbers::{self, Numbered};
use crate::runtime::RuntimeProfile;
use crate::spelling::plain;

/// The keys of the sections that have fixed ones.
pub(crate) const KEYS: [(&str, &[&str]); 3] = [
    (
        "",
        &[
            "format",
            "name",
            "extends",
            "memory",
            "device_type",
            "features",
            "max_world_size",
            "max_communicators",
            "max_streams",
            "alignment",
        ],
    ),
    (
        "library",
        &[
            "files",
            "folders",
            "prefix",
            "id_bytes",
            "unsupported",
            "null_input",
            "null_output",
            "block_signals_in_init",
            "connects_on_first_use",
            "non_blocking_from",
        ],
    ),
    ("runtime", &["files", "folders", "prefix", "not_ready", "to_device", "to_host", "on_device"]),
];

/// The features that follow from the functions and from `memory`, or that the engine cannot keep.
const NOT_DECLARABLE: [Feature; 7] = [
    Feature::CaptureStatus,
    Feature::HostMemory,
    Feature::Events,
    Feature::AdoptStream,
    Feature::Abort,
    Feature::AsyncError,
    Feature::IndependentTransfers,
];

pub(crate) const EXTENSION: &str = "toml";

const LARGEST_ALIGNMENT: usize = 1 << 16;

#[derive(Debug)]
pub struct Profile {
    pub name: String,
    pub dtypes: Vec<Numbered<DType>>,
    pub ops: Vec<Numbered<Op>>,
    pub(crate) location: Location,
    pub(crate) functions: Vec<Wanted>,
    /// It has no events yet: the loaded runtime decides that.
    pub(crate) description: Description,
    /// `None` for host memory.
    pub(crate) runtime: Option<Arc<RuntimeProfile>>,
    pub(crate) declared: Declared,
    pub(crate) environment: Environment,
}

impl Profile {
    /// `file` is absolute, or the name of a bundled profile. No library is loaded.
    pub fn read(file: &Path) -> Result<Self> {
        let document = &Document::read(file)?;
        check_keys(document)?;
        let (name, on_host) = (name(document, file)?, is_on_host(document)?);
        let variable = |part| format!("CCLKIT_{}_{part}", name.to_uppercase());
        let library = |key| document.get("library", key);
        let flag = |key, default| library(key).map_or(Ok(default), Entry::flag);

        let files = document.require("library", "files", r#"["libaccl.so.1"]"#)?;
        let prefix = document.require("library", "prefix", r#""accl""#)?;
        let id_bytes =
            document.require("library", "id_bytes", "128")?.number_up_to(MOST_ID_BYTES)?;
        let context = Context { prefix, id_bytes, has_streams: !on_host };
        let functions = functions::read(document, "library.functions", PROTOTYPES, &context)?;
        let (dtypes, ops) = (numbers::dtypes(document)?, numbers::ops(document)?);
        let mut declared = declared(document, on_host)?;
        // Its empty messages need a stream whose work is thrown away.
        let connects_on_first_use = flag("connects_on_first_use", false)? && !on_host;
        let non_blocking_from = library("non_blocking_from").filter(|entry| !entry.is_off());
        let description = Description {
            functions: functions.iter().map(|it| (it.name, it.binding.clone())).collect(),
            dtypes: dtypes.iter().map(|it| (it.item, it.number)).collect(),
            ops: ops.iter().map(|it| (it.item, it.number)).collect(),
            id_bytes,
            non_blocking_from: non_blocking_from.map(Entry::number).transpose()?,
            connects_on_first_use,
            // The engine declares it only where there are groups.
            self_send: declared.features.extract_if(.., |it| *it == Feature::SelfSend).count() > 0,
            events: false,
            null_input: flag("null_input", true)?,
            null_output: flag("null_output", true)?,
            block_signals_in_init: flag("block_signals_in_init", false)?,
        };
        // Host memory has no streams to capture.
        declared.features.retain(|&feature| feature != Feature::Capture || !on_host);
        let captures = declared.features.contains(&Feature::Capture);
        let runtime = || {
            RuntimeProfile::read(
                document,
                variable("RUNTIME_LIBRARY"),
                connects_on_first_use,
                captures,
            )
        };
        Ok(Self {
            location: Location::read(document, files, variable("LIBRARY"))?,
            runtime: (!on_host).then(runtime).transpose()?.map(Arc::new),
            environment: Environment::read(document)?,
            name,
            dtypes,
            ops,
            functions,
            description,
            declared,
        })
    }

    /// What [`read`](Self::read) takes for the adaptor of this path or name, if that is a profile.
    pub fn file_of<'a>(path: Option<&'a Path>, name: &'a str) -> Option<&'a Path> {
        match path {
            Some(path) => path.extension()?.eq_ignore_ascii_case(EXTENSION).then_some(path),
            None => BUNDLED.iter().any(|(bundled, _)| *bundled == name).then_some(Path::new(name)),
        }
    }

    /// Whether it says that the library reduces this pair, where it has both numbers.
    pub fn reduces(&self, dtype: DType, op: Op) -> bool {
        !self.declared.unsupported.contains(&(dtype, op))
    }
}

fn check_keys(document: &Document) -> Result<()> {
    for (section, keys) in KEYS {
        for entry in document.section(section) {
            let has_it = |(_, keys): &&(&str, &[&str])| {
                keys.iter().any(|key| plain(key) == plain(&entry.key))
            };
            entry.choose("key", &entry.key, keys).map_err(|error| {
                match KEYS.iter().find(has_it) {
                    Some(("", _)) => error.with_help("move it to the top, above the first section"),
                    Some((section, _)) => error.with_help(format!("move it into [{section}]")),
                    None => error,
                }
            })?;
        }
    }
    Ok(())
}

/// Unless the profile says otherwise, `cclkit_Acme-NPU.toml` is `acme_npu`.
fn name(document: &Document, file: &Path) -> Result<String> {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let given = document.get("", "name").map(Entry::text).transpose()?.filter(|it| !it.is_empty());
    let name = given.or(stem.strip_prefix("cclkit_").filter(|it| !it.is_empty())).unwrap_or(&stem);
    Ok(name.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_"))
}

fn is_on_host(document: &Document) -> Result<bool> {
    let mut runtime = document.entries.iter().filter(|entry| entry.section.starts_with("runtime"));
    let on_host = match document.get("", "memory") {
        Some(entry) => entry.choose("kind of memory", entry.text()?, &["device", "host"])? == 1,
        None => false,
    };
    if !on_host && runtime.clone().next().is_none() {
        return Err(document.lacks("section [runtime]").with_help(
            r#"describe the device's runtime there, or write memory = "host" at the top"#,
        ));
    }
    match runtime.find(|entry| on_host && !entry.is_inherited) {
        Some(entry) => Err(entry
            .place
            .error(r#"a library with memory = "host" has no runtime"#)
            .with_help(r#"remove [runtime], or write memory = "device""#)),
        None => Ok(on_host),
    }
}

fn declared(document: &Document, on_host: bool) -> Result<Declared> {
    let given = |key| document.get("", key).filter(|entry| !entry.is_off());
    let known = Vec::from_iter(Feature::KNOWN.iter().filter(|it| !NOT_DECLARABLE.contains(it)));
    let names = Vec::from_iter(known.iter().map(|feature| feature.name()));
    let mut features =
        if on_host { vec![Feature::HostMemory, Feature::SharedDevice] } else { Vec::new() };
    for item in given("features").map(Entry::items).unwrap_or_default() {
        features.push(*known[item.choose("feature", item.text()?, &names)?]);
    }
    let device_type = match given("device_type").filter(|entry| !(on_host && entry.is_inherited)) {
        Some(entry) if entry.text()?.len() >= CCLKIT_DEVICE_TYPE_BYTES => {
            return Err(entry
                .place
                .error("`device_type` is too long")
                .with_help("give PyTorch's name, as in cuda"));
        }
        Some(entry) => Some(entry.text()?.to_lowercase()),
        None => on_host.then(|| "cpu".to_owned()),
    };
    let limit = |key, most| given(key).map_or(Ok(0), |entry| entry.number_up_to(most));
    let alignment = limit("alignment", LARGEST_ALIGNMENT)? as u32;
    if let Some(entry) = given("alignment").filter(|_| !alignment.is_power_of_two()) {
        return Err(entry.place.error("`alignment` must be a power of two"));
    }
    let max_world_size = limit("max_world_size", i32::MAX as usize)? as u32;
    Ok(Declared {
        features,
        device_type,
        max_world_size,
        max_communicators: limit("max_communicators", i32::MAX as usize)? as u32,
        max_streams: limit("max_streams", i32::MAX as usize)? as u32,
        alignment,
        unsupported: numbers::unsupported(document)?,
    })
}
