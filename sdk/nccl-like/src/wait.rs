//! Waits with a time limit, on libraries that offer none.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use cclkit_adaptor::backoff::Backoff;
use cclkit_adaptor::{Error, ErrorKind, Progress, Result, thread_builder};

const BACKOFF: Backoff = Backoff {
    // What takes less than giving up the core is waited for on it.
    spin_for: Duration::from_micros(2),
    // Short work is seen at once; a sleep could overshoot it many times over.
    yield_for: Duration::from_micros(200),
    ..Backoff::sleeping(16, Duration::ZERO, Duration::from_millis(1))
};

/// How often a thread that waits for another looks up.
const CHECK_EVERY: Duration = Duration::from_millis(10);

/// Repeats `query` until it is done or `limit` has passed. A zero limit asks once.
pub fn poll(limit: Duration, mut query: impl FnMut() -> Result<Progress>) -> Result<Progress> {
    let mut started = None;
    while query()? == Progress::Pending {
        let now = Instant::now();
        let waited = now - *started.get_or_insert(now);
        if waited >= limit {
            return Ok(Progress::Pending);
        }
        BACKOFF.pause(waited);
    }
    Ok(Progress::Done)
}

/// Makes a `call` that may block for good on a new thread, and waits for it until `keep_waiting`
/// fails. The call then goes on in the background, and its result is dropped there.
pub(crate) fn on_thread<T: Send + 'static>(
    name: &str,
    mut keep_waiting: impl FnMut() -> Result<()>,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, outcome) = mpsc::channel();
    let thread = thread_builder(name)
        .spawn(move || drop(done.send(call())))
        .map_err(|cause| Error::system("starting a thread", cause))?;
    loop {
        match outcome.recv_timeout(CHECK_EVERY) {
            Ok(outcome) => {
                drop(thread.join());
                return outcome;
            }
            Err(RecvTimeoutError::Timeout) => keep_waiting()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(
                    ErrorKind::Internal,
                    format!(
                        "thread {name} crashed (a Rust panic): this is a bug in the adaptor or in cclkit"
                    ),
                ));
            }
        }
    }
}
