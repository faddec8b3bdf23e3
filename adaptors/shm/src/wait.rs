//! How a rank waits: it spins, then yields, then sleeps, and gives up when it is cancelled.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cclkit_adaptor::{Cancel, Error, ErrorKind, Result};

use crate::signal::{Bell, Failure};
use crate::tuning::{GRACE, SHUN_YIELD_FOR, SLOW_YIELD, SPINS, YIELD_FOR};

thread_local! {
    static LAST_SLOW_YIELD: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) struct Waiter {
    cancel: Cancel,
    stopped: AtomicBool,
    /// The ranks outnumber their cores, so a peer may need this one to get on.
    pub(crate) oversubscribed: bool,
}

impl Waiter {
    pub(crate) fn new(cancel: Cancel, oversubscribed: bool) -> Self {
        Self { cancel, stopped: AtomicBool::new(false), oversubscribed }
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
    #[inline]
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

    /// Waits until `ready`. Whoever makes it so rings `bell`.
    pub(crate) fn block(
        &self,
        bell: &Bell,
        failure: &Failure,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        self.check()?;
        if yield_until(ready) {
            return Ok(());
        }
        let mut noticed = None;
        while !ready() && !bell.sleep_unless(&mut *ready) {
            self.check()?;
            if let Some(rank) = failure.rank()
                && noticed.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                return Err(Error::new(ErrorKind::Remote, format!("a call failed on rank {rank}"))
                    .with_help("that rank's error says why"));
            }
        }
        Ok(())
    }
}

fn yield_until(ready: &mut dyn FnMut() -> bool) -> bool {
    let start = Instant::now();
    if LAST_SLOW_YIELD.get().is_some_and(|last| start - last < SHUN_YIELD_FOR) {
        return false;
    }
    let mut before = start;
    while before - start < YIELD_FOR {
        std::thread::yield_now();
        let after = Instant::now();
        if after - before > SLOW_YIELD {
            LAST_SLOW_YIELD.set(Some(after));
            return false;
        }
        if ready() {
            return true;
        }
        before = after;
    }
    false
}
