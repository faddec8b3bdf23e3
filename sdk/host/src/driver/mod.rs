//! The only code that calls through a plugin's C table: one thin owner per kind of handle.
//!
//! A handle's `Drop` releases it at once. The layers above decide when that is safe. What is
//! public serves `cclkit-defects`, which wraps a plugin without the checks and the routes.

mod bootstrap;
mod capture;
mod comm;
mod device;
mod quota;
mod sinks;
mod table;

pub(crate) use capture::GraphHandle;
pub use comm::CommHandle;
pub(crate) use device::EventHandle;
pub use device::{DeviceHandle, StreamHandle};
pub(crate) use table::Table;

/// Calls a slot with a last `error` argument added, and turns its status into a `Result`.
macro_rules! call_slot {
    // The first two arguments are the device and this handle of its.
    ($owned:expr => $slot:ident($($argument:expr),*)) => {{
        let Owned { device, raw, .. } = &$owned;
        call_slot!(device.slots.0, $slot(device.raw.0, raw.0 $(, $argument)*))
    }};
    ($slots:expr, $slot:ident($($argument:expr),*)) => {
        match $slots.$slot {
            Some(slot) => $crate::driver::sinks::checked(|error| slot($($argument,)* error)),
            None => Err($crate::driver::table::null_slot(stringify!($slot))),
        }
    };
}
use call_slot;

/// A pointer that a plugin gave out, and that only it looks behind.
#[derive(Clone, Copy)]
struct Opaque(*mut std::ffi::c_void);

// SAFETY: the ABI lets any thread use a handle.
unsafe impl Send for Opaque {}
// SAFETY: as above; the calls that must not overlap are unsafe, and say so.
unsafe impl Sync for Opaque {}

impl Opaque {
    const NULL: Self = Self(std::ptr::null_mut());
}
