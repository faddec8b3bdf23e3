//! Asks an adaptor for its library and its devices in a process of its own first, so that a crash
//! or a hang there is a finding, and not the end of the command.

use std::process::Stdio;
use std::time::{Duration, Instant};

use cclkit::{Adaptor, Config, Error, Result};

/// Holds the adaptor that a trial's process is to ask.
const VARIABLE: &str = "_CCLKIT_DOCTOR_TRIAL";

/// The status of a process that got its answers. A library that gives up exits with 0 or 1.
const ANSWERED: i32 = 73;

/// If this process was started for a trial, makes it and exits. Otherwise does nothing.
///
/// A program that makes a [`Listing`](crate::Listing) or a [`Diagnosis`](crate::Diagnosis) calls
/// this before anything else.
pub fn serve_if_trial() {
    let Ok(choice) = std::env::var(VARIABLE) else { return };
    // The parent asks again, and reports any error itself.
    drop(
        Adaptor::find(&choice)
            .and_then(|adaptor| adaptor.probe().and_then(|_| adaptor.device_count())),
    );
    std::process::exit(ANSWERED);
}

/// An error if `probe` or `device_count` would end this process, or never return.
pub(crate) fn survives(adaptor: &Adaptor) -> Result<()> {
    let (limit, started) = (Config::from_env()?.timeout, Instant::now());
    let failed = |cause| Error::system("trying the adaptor in a process of its own", cause);
    let mut command = cclkit::program::command("cclkit-trial");
    command.env(VARIABLE, adaptor.choice()).stdin(Stdio::null()).stdout(Stdio::null());
    let mut child = command.spawn().map_err(failed)?;
    let fate = loop {
        match child.try_wait().map_err(failed)? {
            Some(status) if status.code() == Some(ANSWERED) => return Ok(()),
            Some(status) => break format!("ended its process ({status})"),
            None if started.elapsed() < limit => std::thread::sleep(Duration::from_millis(5)),
            None => {
                // It is not waited for: one that is stuck inside a driver cannot be killed.
                child.kill().map_err(failed)?;
                break format!("gave no answer within {limit:?}");
            }
        }
    };
    Err(Error::unavailable(format!("the adaptor's probe or device_count {fate}")).with_help(
        "the fault is in the adaptor or its library; a debugger that follows children shows where",
    ))
}
