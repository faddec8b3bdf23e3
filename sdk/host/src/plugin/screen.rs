//! Lets a program try each plugin's file before it is loaded, since loading runs the file's code,
//! which may crash or hang.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Error, Result};

/// The files that failed their trial in the process that started this one.
const FAILED: &str = "_CCLKIT_FAILED_PLUGINS";

static TRIAL: OnceLock<fn(&Path) -> Result<()>> = OnceLock::new();
static VERDICTS: Mutex<BTreeMap<PathBuf, Result<()>>> = Mutex::new(BTreeMap::new());

/// From now on, a file that `trial` refuses is a broken plugin: here, and in the copies of this
/// program that it starts.
pub fn screen_plugins(trial: fn(&Path) -> Result<()>) {
    TRIAL.get_or_init(|| trial);
}

/// An error if the file at this canonical path must not be loaded.
pub(super) fn admit(path: &Path) -> Result<()> {
    if env::split_paths(&env::var_os(FAILED).unwrap_or_default()).any(|failed| failed == path) {
        return Err(Error::unavailable("it crashed or hung when it was tried"));
    }
    let Some(trial) = TRIAL.get() else { return Ok(()) };
    // A trial starts a process, which takes the lock.
    let known = VERDICTS.lock().get(path).cloned();
    let verdict = known.unwrap_or_else(|| trial(path));
    VERDICTS.lock().insert(path.to_owned(), verdict.clone());
    verdict
}

pub(crate) fn pass_on_failures(command: &mut Command) {
    let verdicts = VERDICTS.lock();
    let failed = verdicts.iter().filter(|(_, verdict)| verdict.is_err()).map(|(path, _)| path);
    if let Some(paths) = env::join_paths(failed).ok().filter(|paths| !paths.is_empty()) {
        command.env(FAILED, paths);
    }
}
