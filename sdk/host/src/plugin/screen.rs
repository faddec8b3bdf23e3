//! Tries a plugin's file in a child process before this one loads it, since loading runs the file's
//! code, which may crash or hang.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::settings::hang_timeout;
use crate::{Error, Result};

static TRIES_ALL: AtomicBool = AtomicBool::new(false);
static VERDICTS: Mutex<BTreeMap<PathBuf, Result<()>>> = Mutex::new(BTreeMap::new());

/// Why a file is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The user named it. It is loaded at once, so that a host forks only when it has to search.
    Use,
    /// To see what it holds.
    Search,
}

/// Runs a load in a process of its own, within a time limit. `cclkit-launcher` registers it.
pub struct PluginTrial(pub fn(&dyn Fn(), Duration) -> Result<Result<()>>);

inventory::collect!(PluginTrial);

/// From now on, even a plugin that the user named is tried first.
pub fn screen_plugins() {
    TRIES_ALL.store(true, Ordering::Relaxed);
}

/// An error if `load` would end this process, or never return. `path` is canonical.
pub(super) fn admit(path: &Path, purpose: Purpose, load: &dyn Fn()) -> Result<()> {
    let known = VERDICTS.lock().get(path).cloned();
    let is_trusted = purpose == Purpose::Use && !TRIES_ALL.load(Ordering::Relaxed);
    let verdict = match known {
        Some(verdict) => verdict,
        None if is_trusted => Ok(()),
        None => {
            let trial = inventory::iter::<PluginTrial>().next();
            let trial = trial
                .ok_or_else(|| Error::unsupported("this program cannot test a plugin before it loads it: depend on `cclkit`, not on `cclkit-host`"))?;
            trial.0(load, hang_timeout()?)?
        }
    };
    VERDICTS.lock().insert(path.to_owned(), verdict.clone());
    verdict
}
