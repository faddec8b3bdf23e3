//! Runs an adaptor's code in a process of its own first, so that a crash or a hang there is a
//! finding, and not the end of the command.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use cclkit::{Adaptor, Error, Result};
use rustix::process::{Signal, set_parent_process_death_signal};

/// Holds the file that a trial's process is to load.
const LOAD: &str = "_CCLKIT_TRY_LOADING";
/// Holds the adaptor that a trial's process is to ask for its library and its devices.
const PROBE: &str = "_CCLKIT_TRY_PROBING";

/// The status of a process that got its answers. A library that gives up exits with 0 or 1.
const ANSWERED: i32 = 73;

/// If this process was started for a trial, makes it and exits. Otherwise does nothing.
///
/// A program that makes a [`Listing`](crate::Listing) or a [`Diagnosis`](crate::Diagnosis) calls
/// this before anything else.
pub fn serve_if_trial() {
    let probed = std::env::var_os(PROBE);
    let Some(choice) = probed.clone().or_else(|| std::env::var_os(LOAD)) else { return };
    // The parent does the same again, and reports any error itself.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if let Ok(adaptor) = Adaptor::find(&choice.to_string_lossy())
        && probed.is_some()
    {
        let _ = adaptor.probe().and_then(|_| adaptor.device_count());
    }
    std::process::exit(ANSWERED);
}

/// From now on, a plugin that crashes or hangs while it loads is an error like any other.
pub fn try_plugins_before_loading() {
    cclkit::program::screen_plugins(|file: &Path| {
        attempt(LOAD, file.as_os_str(), "a constructor or cclkit_plugin_entry")
    });
}

/// An error if `probe` or `device_count` would end this process, or never return.
pub(crate) fn survives(adaptor: &Adaptor) -> Result<()> {
    attempt(PROBE, adaptor.choice().as_ref(), "the adaptor's probe or device_count")
}

fn attempt(step: &str, subject: &OsStr, code: &str) -> Result<()> {
    let (limit, started) = (cclkit_conformance::default_timeout()?, Instant::now());
    let failed = |cause| Error::system("trying the adaptor in a process of its own", cause);
    let mut command = cclkit::program::command("cclkit-trial");
    command.env(step, subject).stdin(Stdio::null()).stdout(Stdio::null());
    let mut child = command.spawn().map_err(failed)?;
    let (fate, help) = loop {
        match child.try_wait().map_err(failed)? {
            Some(status) if status.code() == Some(ANSWERED) => return Ok(()),
            Some(status) => break (format!("ended its process ({status})"), "the fault is"),
            None if started.elapsed() < limit => std::thread::sleep(Duration::from_millis(5)),
            None => {
                // It is not waited for: one that is stuck inside a driver cannot be killed.
                child.kill().map_err(failed)?;
                let help = "raise CCLKIT_TIMEOUT if it is only slow; else the fault is";
                break (format!("gave no answer within {limit:?}"), help);
            }
        }
    };
    Err(Error::unavailable(format!("{code} {fate}")).with_help(format!(
        "{help} in the adaptor or its library, and a debugger that follows children shows where"
    )))
}
