//! The only code that calls through a plugin's C table: one thin owner per kind of handle.
//!
//! A handle's `Drop` releases it at once. The layers above decide when that is safe.

mod bootstrap;
mod comm;
mod device;
mod sinks;
mod table;

pub(crate) use comm::CommHandle;
pub(crate) use device::{DeviceHandle, EventHandle, StreamHandle};
pub(crate) use table::Table;

/// Calls a slot with a last `error` argument added, and turns its status into a `Result`.
macro_rules! call_slot {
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
