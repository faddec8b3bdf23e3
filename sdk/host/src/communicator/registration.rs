//! Buffers that are registered with a communicator.

use std::ffi::c_void;
use std::sync::Weak;

use cclkit_adaptor::abi::{Extensible, cclkit_registration};

use super::Communicator;
use crate::driver::CommHandle;
use crate::{Error, Feature, Result};

/// A registered buffer, from [`Communicator::register`]. Dropping it ends the registration, and so
/// does the end of the communicator.
#[must_use = "dropping it ends the registration"]
pub struct Registration(Option<(Weak<CommHandle>, cclkit_registration)>);

// SAFETY: the pointer is only an address here, and any thread may end a registration.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Communicator {
    /// Tells the adaptor that calls will use this memory, so that it can make them faster.
    ///
    /// It is a hint for this rank alone, and changes no result. On an adaptor that has no use for it,
    /// it succeeds and does nothing. Ranges may overlap. Any thread may call this at any time, and an
    /// error leaves the communicator usable.
    ///
    /// # Safety
    /// The range is memory that the device can use, and stays allocated while it is registered. The
    /// registration lasts until the calls and graphs that use the memory have finished.
    pub unsafe fn register(&self, start: *mut c_void, bytes: usize) -> Result<Registration> {
        self.0.health.check()?;
        if bytes > 0 && (start.is_null() || start.addr().checked_add(bytes).is_none()) {
            let text = format!("register: there is no buffer of {bytes} bytes at {start:p}");
            return Err(Error::invalid_argument(text));
        }
        if bytes == 0 || !self.device().capabilities().has(Feature::Registration) {
            return Ok(Registration(None));
        }
        let comm = self.parts().routes.native().handle();
        let mut range = cclkit_registration { start, bytes, ..Extensible::empty() };
        // SAFETY: the caller's promise.
        unsafe { comm.register(&mut range) }.map_err(|error| error.context("register"))?;
        Ok(Registration(Some((std::sync::Arc::downgrade(comm), range))))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Some((comm, range)) = &mut self.0 else { return };
        // SAFETY: this communicator registered it, and this is its last use.
        if let Some(Err(error)) = comm.upgrade().map(|comm| unsafe { comm.deregister(range) }) {
            tracing::warn!("deregistering {} bytes at {:p}: {error}", range.bytes, range.start);
        }
    }
}
