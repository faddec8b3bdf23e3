//! From a name or a path to one adaptor. Nothing here ever falls back to another.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::{Adaptor, loader};
use crate::{Config, Error, Result, logging};

/// The adaptors that can be chosen by name: the bundled ones, then each `libcclkit_*.so` in the
/// folders of `CCLKIT_PLUGIN_PATH`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Discovery {
    /// Those that loaded. Two may share a name, which [`Adaptor::find`] then refuses.
    pub adaptors: Vec<Adaptor>,
    /// The files and folders that did not.
    pub broken: Vec<BrokenPlugin>,
}

/// A file or folder of `CCLKIT_PLUGIN_PATH` that could not be loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct BrokenPlugin {
    /// Where it is.
    pub path: PathBuf,
    /// Why it failed.
    pub error: Error,
}

impl BrokenPlugin {
    /// The adaptor that the file's name promises.
    pub fn name(&self) -> Option<&str> {
        promised_name(&self.path)
    }
}

fn promised_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()?.strip_prefix("libcclkit_")?.strip_suffix(".so")
}

impl Discovery {
    /// Loads them all. A broken file does not hide the others; a bad `CCLKIT_*` value is an error.
    pub fn scan() -> Result<Self> {
        start()?;
        let mut found = Self { adaptors: loader::bundled()?, broken: Vec::new() };
        found.adaptors.sort_by(|a, b| a.name().cmp(b.name()));
        let folders = env::var_os("CCLKIT_PLUGIN_PATH").unwrap_or_default();
        let mut seen = BTreeSet::new();
        let entries = folders.as_bytes().split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
        // An empty entry would mean the working directory.
        for entry in entries.filter(|entry| !entry.is_empty()) {
            let folder = PathBuf::from(OsStr::from_bytes(entry));
            match plugin_files(&folder) {
                Ok(files) => {
                    let fresh = |file: &PathBuf| {
                        seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone()))
                    };
                    files.into_iter().filter(fresh).for_each(|file| found.add(file));
                }
                Err(cause) => {
                    let error = Error::unavailable(format!(
                        "CCLKIT_PLUGIN_PATH: cannot read the folder {}: {cause}",
                        folder.display()
                    ))
                    .with_help("list folders that exist, parted by colons");
                    found.broken.push(BrokenPlugin { path: folder, error });
                }
            }
        }
        Ok(found)
    }

    fn add(&mut self, path: PathBuf) {
        match loader::load(&path) {
            Ok(adaptors) => self.adaptors.extend(adaptors),
            Err(error) => self.broken.push(BrokenPlugin { path, error }),
        }
    }
}

fn plugin_files(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut files = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<BTreeSet<_>>>()?;
    files.retain(|file| promised_name(file).is_some());
    Ok(files)
}

/// A bad setting is reported at the first call, not later as something else.
fn start() -> Result<()> {
    logging::start()?;
    Config::from_env().map(drop)
}

pub(super) fn find(choice: &str) -> Result<Adaptor> {
    let choice = choice.trim();
    let (file, name) = match choice.rsplit_once('#') {
        Some((file, name)) if !name.contains('/') && !Path::new(choice).exists() => {
            (file, Some(name))
        }
        _ => (choice, None),
    };
    if name.is_none() && !file.contains(['/', '.']) {
        return find_by_name(choice);
    }
    start()?;
    let mut held = loader::load(Path::new(file))?;
    match name {
        Some(name) => pick(held, &plain(name)).map_err(|error| error.context(file)),
        None if held.len() == 1 => Ok(held.remove(0)),
        None => {
            Err(Error::invalid_argument(format!("{file} holds several adaptors: {}", names(&held)))
                .with_help(format!("choose one, as in {file}#{}", held[0].name())))
        }
    }
}

fn find_by_name(name: &str) -> Result<Adaptor> {
    let (name, found) = (plain(name), Discovery::scan()?);
    if let Some(broken) = found.broken.iter().find(|broken| broken.name() == Some(&name)) {
        return Err(broken.error.clone());
    }
    let reasons: Vec<&str> = found.broken.iter().map(|broken| broken.error.message()).collect();
    reasons.iter().for_each(|reason| tracing::warn!("{reason}"));
    pick(found.adaptors, &name).map_err(|error| match error.help() {
        None if reasons.is_empty() => {
            error.with_help("give a plugin's path, or add its folder to CCLKIT_PLUGIN_PATH")
        }
        None => error.with_help(format!("it may be among these: {}", reasons.join("; "))),
        Some(_) => error,
    })
}

fn pick(adaptors: Vec<Adaptor>, name: &str) -> Result<Adaptor> {
    match adaptors.iter().filter(|adaptor| plain(adaptor.name()) == name).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::unavailable(format!(
            "unknown adaptor {name:?}; the known ones are: {}",
            names(&adaptors)
        ))),
        ref several => {
            let origins: Vec<String> = several.iter().map(|adaptor| adaptor.origin()).collect();
            Err(Error::invalid_argument(format!(
                "several adaptors are named {name:?}: {}",
                origins.join(" and ")
            ))
            .with_help("choose one by its path, or take the other out of CCLKIT_PLUGIN_PATH"))
        }
    }
}

fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

fn names(adaptors: &[Adaptor]) -> String {
    match adaptors {
        [] => "none".into(),
        _ => adaptors.iter().map(Adaptor::name).collect::<Vec<_>>().join(", "),
    }
}
