//! Program order across the communicators of one device.
//!
//! An adaptor that blocks and takes one call at a time would deadlock if two groups' workers
//! reached it in different orders on different ranks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cclkit::{Capabilities, Communicator, Error, ErrorKind, Feature, Result};
use parking_lot::{Condvar, Mutex};

/// How often a wait looks for a failure or a signal.
pub const PERIOD: Duration = Duration::from_millis(50);

/// Whether a group waits for a transfer that the adaptor has enqueued. The peer may be waiting for
/// another group's call, so those may then go first.
pub(crate) type IsStalled = Arc<AtomicBool>;

#[derive(Default)]
struct Tickets {
    next: AtomicU64,
    /// Those whose calls the adaptor has not taken yet, each with its group.
    open: Mutex<BTreeMap<u64, IsStalled>>,
    closed: Condvar,
}

/// Holds nothing where the adaptor needs no order.
pub(crate) struct LaunchOrder(Option<Arc<Tickets>>);

impl LaunchOrder {
    pub(crate) fn new(declared: &Capabilities) -> Self {
        let is_free = declared.has(Feature::Threads) || declared.has(Feature::NeverBlocks);
        Self((!is_free).then(Arc::default))
    }

    pub(crate) fn is_needed(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn ticket(&self, group: &IsStalled) -> Option<Ticket> {
        let all = self.0.as_ref()?;
        let mut open = all.open.lock();
        let number = all.next.fetch_add(1, Ordering::Relaxed);
        open.insert(number, Arc::clone(group));
        Some(Ticket { all: Arc::clone(all), number })
    }
}

/// A place in the order. Dropping it gives up that place, and no earlier one.
pub(crate) struct Ticket {
    all: Arc<Tickets>,
    number: u64,
}

impl Ticket {
    /// Whether the adaptor has taken every earlier call.
    pub(crate) fn is_next(&self) -> bool {
        self.all.open.lock().range(..self.number).next().is_none()
    }

    pub(crate) fn wait(&self, comm: &Communicator) -> Result<()> {
        let (mut open, started) = (self.all.open.lock(), Instant::now());
        // The communicator keeps the order within a group.
        let own = Arc::clone(&open[&self.number]);
        let is_ahead =
            |group: &IsStalled| !Arc::ptr_eq(group, &own) && !group.load(Ordering::Acquire);
        while open.range(..self.number).any(|(_, group)| is_ahead(group)) {
            comm.check()?;
            if started.elapsed() > comm.timeout() {
                drop(open);
                // The peers expect the call that this rank now leaves out.
                comm.abort()?;
                let text = "timed out waiting for an earlier call of another group on this device";
                return Err(Error::new(ErrorKind::Timeout, text).with_help(
                    "this adaptor runs one call at a time, so all ranks must \
                     use their groups in the same order",
                ));
            }
            self.all.closed.wait_for(&mut open, PERIOD);
        }
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.all.open.lock().remove(&self.number);
        self.all.closed.notify_all();
    }
}
