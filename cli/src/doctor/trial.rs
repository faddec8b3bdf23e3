//! Runs an adaptor's code in a process of its own first, so that a crash or a hang there is a
//! finding, and not the end of the command.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use cclkit::{Adaptor, Error, Result};
use cclkit_profile::Profile;
use rustix::process::{Signal, set_parent_process_death_signal};

/// Holds the adaptor that a trial's process is to ask for its library and its devices.
const PROBE: &str = "_CCLKIT_TRY_PROBING";

/// The status of a process that got its answers. A library that gives up exits with 0 or 1.
const ANSWERED: i32 = 73;

/// If this process was started for a trial, makes it and exits. Otherwise does nothing.
///
/// A program that makes a [`Listing`](super::Listing) or a [`Diagnosis`](super::Diagnosis) calls
/// this before anything else.
pub(crate) fn serve_if_trial() {
    super::numbers::serve_if_asked();
    let Some(choice) = std::env::var_os(PROBE) else { return };
    // The parent does the same again, and reports any error itself.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if let Ok(adaptor) = Adaptor::find(&choice.to_string_lossy()) {
        let _ = adaptor.probe().and_then(|_| adaptor.device_count());
    }
    std::process::exit(ANSWERED);
}

/// The file or the bundled name of the profile that `adaptor` is, if it is one.
pub(super) fn profile_of(adaptor: &Adaptor) -> Option<&Path> {
    Profile::file_of(adaptor.path(), adaptor.name()).filter(|_| !adaptor.is_compiled_in())
}

/// As [`survives`], for a user's profile only: no compiler has checked its prototypes.
pub(crate) fn check_profile(adaptor: &Adaptor) -> Result<()> {
    profile_of(adaptor).and(adaptor.path()).map_or(Ok(()), |_| survives(adaptor))
}

/// An error if `probe` or `device_count` would end this process, or never return.
pub(crate) fn survives(adaptor: &Adaptor) -> Result<()> {
    let (limit, started) = (cclkit::hang_timeout()?, Instant::now());
    let failed = |cause| Error::system("testing the adaptor in a separate process", cause);
    let mut command = cclkit_launcher::program::command("cclkit-trial");
    command.env(PROBE, adaptor.choice()).stdin(Stdio::null()).stdout(Stdio::null());
    let mut child = command.spawn().map_err(failed)?;
    let (fate, help) = loop {
        match child.try_wait().map_err(failed)? {
            Some(status) if status.code() == Some(ANSWERED) => return Ok(()),
            Some(status) => break (format!("ended its process ({status})"), "the fault is"),
            None if started.elapsed() < limit => std::thread::sleep(Duration::from_millis(5)),
            None => {
                // It is not waited for: one that is stuck inside a driver cannot be killed.
                child.kill().map_err(failed)?;
                let help = "raise CCLKIT_TIMEOUT if it is only slow; otherwise the fault is";
                break (format!("did not return within {limit:?}"), help);
            }
        }
    };
    Err(Error::unavailable(format!("the adaptor's probe or device_count {fate}")).with_help(
        format!(
            "{help} in the adaptor or its library; to find it, use a \
             debugger that follows child processes"
        ),
    ))
}
