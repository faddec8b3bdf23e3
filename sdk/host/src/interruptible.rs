//! Calls that may wait for a peer inside a vendor's library, where no cancel flag reaches.
//!
//! Libraries connect on first use, and runtimes make some copies wait for their stream. Such a call
//! runs on a thread of its own, which the caller can leave behind when the communicator fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::{Device, Error, ErrorKind, Feature, Result, thread_builder};
use cclkit_rendezvous::health::{Health, SLICE};

/// How long a call gets to notice a failure by itself.
const CANCEL_TIME: Duration = Duration::from_millis(200);

static IS_DISABLED: AtomicBool = AtomicBool::new(false);

/// For the suite, which must see what the adaptor itself does, and on which thread.
pub fn keep_calls_on_their_threads() {
    IS_DISABLED.store(true, Ordering::Relaxed);
}

/// Whether the device usually enqueues, without promising to. On host memory, any call may block.
#[inline]
pub(crate) fn is_needed(device: &Device) -> bool {
    let has = |feature| device.capabilities().has(feature);
    !has(Feature::NeverBlocks) && !has(Feature::HostMemory)
}

/// The result of `call`, or the failure of one of `users` if the call outlasts that.
pub(crate) fn run<T: Send + 'static>(
    users: &[Arc<Health>],
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if IS_DISABLED.load(Ordering::Relaxed) {
        return call();
    }
    let (sender, outcome) = mpsc::channel();
    let thread = thread_builder("cclkit-call").spawn(move || drop(sender.send(call())));
    let thread = thread.map_err(|cause| Error::system("starting a thread", cause))?;
    loop {
        let health = users.iter().try_for_each(|user| user.check());
        match outcome.recv_timeout(if health.is_ok() { SLICE } else { CANCEL_TIME }) {
            Ok(result) => {
                let _ = thread.join();
                return result;
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {
                if let Err(error) = health {
                    let thread = Arc::new(thread);
                    users.iter().for_each(|user| user.note_stuck_call(&thread));
                    return Err(error);
                }
            }
            Err(_) => {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "a blocking call crashed (a Rust panic)",
                )
                .with_help("this is a bug in cclkit; please report it"));
            }
        }
    }
}
