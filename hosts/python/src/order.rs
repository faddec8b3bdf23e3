//! Program order across the communicators of one device.
//!
//! An adaptor that blocks and takes one call at a time would deadlock if two groups' workers
//! reached it in different orders on different ranks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cclkit::{Capabilities, Communicator, Error, ErrorKind, Feature, Result};
use parking_lot::{Condvar, Mutex};

const SLICE: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Gate {
    is_open: Mutex<bool>,
    opened: Condvar,
}

/// Holds the gate of the latest ticket, where the adaptor needs an order.
pub(crate) struct Order(Option<Mutex<Option<Arc<Gate>>>>);

impl Order {
    pub(crate) fn new(declared: &Capabilities) -> Self {
        let is_free = declared.has(Feature::Threads) || declared.has(Feature::NeverBlocks);
        Self((!is_free).then(Mutex::default))
    }

    #[inline]
    pub(crate) fn ticket(&self) -> Option<Ticket> {
        let (latest, own) = (self.0.as_ref()?, Arc::<Gate>::default());
        Some(Ticket { before: latest.lock().replace(Arc::clone(&own)), own })
    }
}

/// A place in the order. Dropping it lets the next call go.
pub(crate) struct Ticket {
    before: Option<Arc<Gate>>,
    own: Arc<Gate>,
}

impl Ticket {
    pub(crate) fn wait(&self, comm: &Communicator) -> Result<()> {
        let Some(before) = &self.before else { return Ok(()) };
        let (mut is_open, started) = (before.is_open.lock(), Instant::now());
        while !*is_open {
            comm.check()?;
            if started.elapsed() > comm.timeout() {
                // The peers expect the call that this rank now leaves out.
                comm.abort()?;
                let text = "timed out behind an earlier call of another group on this device";
                return Err(Error::new(ErrorKind::Timeout, text).with_help(
                    "this adaptor takes one call at a time, so all ranks must use their groups in one order",
                ));
            }
            before.opened.wait_for(&mut is_open, SLICE);
        }
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        *self.own.is_open.lock() = true;
        self.own.opened.notify_all();
    }
}
