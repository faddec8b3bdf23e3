//! From a name or a path to one adaptor. Nothing here ever falls back to another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cclkit_adaptor::tracing;
use cclkit_rendezvous::variable;
use parking_lot::Mutex;

use super::screen::Purpose;
use super::search::{self, BrokenPlugin, promised_name};
use super::{Adaptor, loader, sources};
use crate::{Config, Error, Result, logging};

/// The adaptors that can be chosen by name: the bundled ones, then each `libcclkit_*.so` and
/// `cclkit_*.toml` in the folders of `CCLKIT_PLUGIN_PATH`. A plugin with the name and version of a bundled adaptor takes
/// its place.
#[derive(Debug)]
#[non_exhaustive]
pub struct Discovery {
    /// Those that loaded. Two may share a name, which [`Adaptor::find`] then refuses.
    pub adaptors: Vec<Adaptor>,
    /// The files and folders that did not.
    pub broken: Vec<BrokenPlugin>,
}

/// The adaptors that this process has asked for, some of which only their paths lead to.
pub(super) static CHOSEN: Mutex<Vec<Adaptor>> = Mutex::new(Vec::new());

impl Adaptor {
    /// The adaptor of this name (see [`Discovery`]), or in the plugin at this
    /// path: `PATH#NAME` where it holds several. Loading a plugin runs its code.
    pub fn find(choice: &str) -> Result<Self> {
        let adaptor = find(choice)?;
        tracing::info!("chose the adaptor {adaptor:?}");
        let mut chosen = CHOSEN.lock();
        if !chosen.iter().any(|known| known.choice() == adaptor.choice()) {
            chosen.push(adaptor.clone());
        }
        Ok(adaptor)
    }

    /// The adaptor that `CCLKIT_ADAPTOR` chooses, or `default` where that is not set.
    pub fn from_env_or(default: &str) -> Result<Self> {
        match variable("CCLKIT_ADAPTOR", |choice| Ok(choice.to_owned()))? {
            Some(choice) => Self::find(&choice).map_err(|error| error.context("CCLKIT_ADAPTOR")),
            None => Self::find(default),
        }
    }
}

impl Discovery {
    /// Loads them all, each after a trial in a child process. So a file that is broken, or crashes
    /// as it loads, does not hide the others. A bad `CCLKIT_*` value is an error.
    pub fn scan() -> Result<Self> {
        let (mut found, files) = Self::unloaded()?;
        files.into_iter().for_each(|file| found.add(file, Purpose::Search));
        Ok(found)
    }

    /// The bundled adaptors, and the files that are left to load.
    fn unloaded() -> Result<(Self, Vec<PathBuf>)> {
        start()?;
        let (mut adaptors, (files, broken)) = (loader::bundled()?, search::on_path());
        adaptors.sort_by(|a, b| a.name().cmp(b.name()));
        Ok((Self { adaptors, broken }, files))
    }

    fn add(&mut self, path: PathBuf, purpose: Purpose) {
        match loader::load(&path, purpose) {
            Ok(loaded) => {
                let is_replaced = |old: &Adaptor| {
                    let is_same =
                        |new: &Adaptor| (new.name(), new.version()) == (old.name(), old.version());
                    old.path().is_none() && loaded.iter().any(is_same)
                };
                self.adaptors.retain(|old| !is_replaced(old));
                self.adaptors.extend(loaded);
            }
            Err(error) => self.broken.push(BrokenPlugin { path, error }),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.adaptors.iter().any(|adaptor| plain(adaptor.name()) == name)
    }
}

/// Every adaptor that could be chosen by name or by `CCLKIT_ADAPTOR`. A file is loaded only when
/// the iterator reaches it.
pub(super) fn installed() -> impl Iterator<Item = Adaptor> {
    let chosen = std::env::var("CCLKIT_ADAPTOR").unwrap_or_default();
    let made = sources::by_scheme(&chosen).and_then(Result::ok);
    let chosen = file_and_name(chosen.trim()).map(|(file, _)| PathBuf::from(file));
    let packaged = std::iter::once_with(search::packaged).flatten();
    let files = chosen.into_iter().chain(search::on_path().0).chain(packaged);
    let loaded = files.map(|file| loader::load(&file, Purpose::Search));
    std::iter::once(loader::bundled()).chain(loaded).flatten().flatten().chain(made)
}

/// A bad setting is reported at the first call, not later as something else.
fn start() -> Result<()> {
    logging::start()?;
    Config::from_env().map(drop)
}

/// The parts of `PATH` or `PATH#NAME`; `None` for a bare name.
fn file_and_name(choice: &str) -> Option<(&str, Option<&str>)> {
    match choice.rsplit_once('#') {
        Some((file, name)) if !name.contains('/') && !Path::new(choice).exists() => {
            Some((file, Some(name)))
        }
        _ => choice.contains(['/', '.']).then_some((choice, None)),
    }
}

fn find(choice: &str) -> Result<Adaptor> {
    start()?;
    if let Some(made) = sources::by_scheme(choice) {
        return made;
    }
    let Some((file, name)) = file_and_name(choice.trim()) else {
        return find_by_name(&plain(choice));
    };
    let mut held = loader::load(Path::new(file), Purpose::Use)?;
    match name {
        Some(name) => pick(held, &plain(name)).map_err(|error| error.context(file)),
        None if held.len() == 1 => Ok(held.remove(0)),
        None => Err(Error::invalid_argument(format!(
            "{file} contains several adaptors: {}",
            names(&held)
        ))
        .with_help(format!("choose one, as in {file}#{}", held[0].name()))),
    }
}

/// Other plugins' code runs only if neither this program nor a file of that name has the adaptor.
fn find_by_name(name: &str) -> Result<Adaptor> {
    let (mut found, files) = Discovery::unloaded()?;
    let is_named = |file: &PathBuf| promised_name(file).is_some_and(|it| plain(it) == name);
    let (named, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_named);
    named.into_iter().for_each(|file| found.add(file, Purpose::Use));
    if let Some(broken) = found.broken.iter().find(|broken| is_named(&broken.path)) {
        return Err(broken.error.clone());
    }
    if !found.has(name) {
        others.into_iter().for_each(|file| found.add(file, Purpose::Search));
    }
    if !found.has(name) {
        search::packaged().into_iter().for_each(|file| found.add(file, Purpose::Search));
    }
    let reasons: Vec<&str> = found.broken.iter().map(|broken| broken.error.message()).collect();
    let adaptor = pick(found.adaptors, name).map_err(|error| match error.help() {
        None if reasons.is_empty() => {
            error.with_help("give a plugin's path, or add its folder to CCLKIT_PLUGIN_PATH")
        }
        None => error.with_help(format!(
            "it may be in a file that could not be loaded: {}",
            reasons.join("; ")
        )),
        Some(_) => error,
    })?;
    reasons.iter().for_each(|reason| tracing::warn!("{reason}"));
    Ok(adaptor)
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
            .with_help("choose one by its path, or remove the other from CCLKIT_PLUGIN_PATH"))
        }
    }
}

pub(super) fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

fn names(adaptors: &[Adaptor]) -> String {
    match adaptors {
        [] => "none".into(),
        _ => Vec::from_iter(BTreeSet::from_iter(adaptors.iter().map(Adaptor::name))).join(", "),
    }
}
