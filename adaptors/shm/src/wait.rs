//! How a rank waits: it spins, then yields, then sleeps, and gives up when it is cancelled.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cclkit_adaptor::backoff::Backoff;
use cclkit_adaptor::{Cancel, Error, ErrorKind, Result};

use crate::signal::{Doorbell, Failure};
use crate::tuning::{self, GRACE, SPINS};

pub(crate) struct Waiter {
    cancel: Cancel,
    stopped: AtomicBool,
    /// The ranks outnumber their cores, so a peer may need this one to get on.
    pub(crate) oversubscribed: bool,
    backoff: Backoff,
}

impl Waiter {
    pub(crate) fn new(cancel: Cancel, oversubscribed: bool, over_quota: bool) -> Self {
        let backoff = tuning::backoff(over_quota);
        Self { cancel, stopped: AtomicBool::new(false), oversubscribed, backoff }
    }

    /// Fails every wait and call from now on.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.cancel.check()?;
        if self.stopped.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Cancelled, "the communicator failed or was aborted"));
        }
        Ok(())
    }

    /// Polls for a few microseconds at most, with `pauses` between two looks.
    #[inline(always)]
    pub(crate) fn spin(&self, pauses: u32, mut ready: impl FnMut() -> bool) -> bool {
        if self.oversubscribed {
            return ready();
        }
        for _ in 0..SPINS / pauses {
            if ready() {
                return true;
            }
            (0..pauses).for_each(|_| std::hint::spin_loop());
        }
        false
    }

    /// Waits until `ready`. Whoever makes it so rings `doorbell`.
    pub(crate) fn block(
        &self,
        doorbell: &Doorbell,
        failure: &Failure,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        self.check()?;
        if self.backoff.yield_until(ready) {
            return Ok(());
        }
        let mut noticed = None;
        while !ready() && !doorbell.sleep_unless(&mut *ready) {
            self.check()?;
            if let Some(rank) = failure.rank()
                && noticed.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                return Err(Error::new(
                    ErrorKind::Remote,
                    format!(
                        "a call failed on rank {rank}, so this rank cannot finish its own call"
                    ),
                )
                .with_help("see that rank's error for the cause"));
            }
        }
        Ok(())
    }
}
