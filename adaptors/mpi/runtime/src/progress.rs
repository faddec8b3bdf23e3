//! Keeps MPI moving between calls.
//!
//! A call may finish here while MPI still holds a fragment or an acknowledgement that a peer waits
//! for. MPI sends it only when it is next called, and this rank may be waiting for that peer by
//! other means.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use cclkit_adaptor::{Error, Result};
use parking_lot::Mutex;

use crate::sys::Handle;
use crate::{Library, call};

const PERIOD: Duration = Duration::from_millis(10);

/// Held during each poll, so that none overlaps `MPI_Finalize`.
static STOPPED: Mutex<bool> = Mutex::new(false);

pub(crate) fn stop() {
    *STOPPED.lock() = true;
}

/// MPI deletes the attributes of `MPI_COMM_SELF` first when it is finalised, by anyone.
extern "C" fn on_delete(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    stop();
    0
}

unsafe extern "C" fn on_copy(
    _: Handle,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a flag to write.
    unsafe { *is_copied = 0 };
    0
}

/// Starts the thread that polls. It takes `MPI_THREAD_MULTIPLE`.
pub(crate) fn start(
    mpi: &'static Library,
    is_intact: impl Fn() -> bool + Send + 'static,
) -> Result<()> {
    let (alone, mut key) = (mpi.constants.MPI_COMM_SELF, 0);
    // SAFETY: MPI is initialised, and the callbacks have the standard's prototypes.
    unsafe {
        call!(mpi, MPI_Comm_create_keyval(on_copy as _, on_delete as _, &mut key, null_mut()))?;
        call!(mpi, MPI_Comm_set_attr(alone, key, null_mut()))?;
    }
    let poll = move || {
        let no_status = mpi.constants.MPI_STATUS_IGNORE as *mut c_void;
        loop {
            std::thread::sleep(PERIOD);
            let stopped = STOPPED.lock();
            if *stopped || !is_intact() {
                return;
            }
            // SAFETY: MPI is not finalised, and a probe takes no message. A fault that it meets
            // comes back from the call that it concerns.
            let _ = unsafe { call!(mpi, MPI_Iprobe(0, 0, alone, &mut 0, no_status)) };
        }
    };
    let thread = cclkit_adaptor::thread_builder("cclkit-mpi-poll");
    thread
        .spawn(poll)
        .map(drop)
        .map_err(|cause| Error::system("starting a thread for MPI's progress", cause))
}
