//! The correct adaptor under the defects, through its C table.
//!
//! Its memory is the host's, and every call here has finished when it returns.

mod bootstrap;
mod loader;

use std::ffi::c_void;
use std::ptr::{self, null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ::cclkit_adaptor::abi::*;
use ::cclkit_adaptor::{Call, Direction, Error, ErrorKind, Init, Result};

pub(crate) use loader::Table;

use crate::request::Request;

const NO_OPTIONS: cclkit_options =
    cclkit_options { size: size_of::<cclkit_options>(), count: 0, keys: null(), values: null() };

/// Calls a slot with a last `error` argument added.
macro_rules! call {
    ($slot:expr, $($argument:expr),+) => {
        match $slot {
            Some(slot) => checked(|error| slot($($argument,)+ error)),
            None => Err(Error::unsupported("the wrapped adaptor lacks this call")),
        }
    };
}

#[repr(C)]
struct ErrorSink {
    raw: cclkit_error,
    text: String,
}

fn checked(call: impl FnOnce(*mut cclkit_error) -> cclkit_status) -> Result<()> {
    unsafe extern "C" fn report(
        sink: *mut cclkit_error,
        _vendor_code: i64,
        text: *const std::ffi::c_char,
        _help: *const std::ffi::c_char,
    ) {
        // SAFETY: `checked` gave out this pointer to a whole sink, and the ABI covers the text.
        unsafe { (*sink.cast::<ErrorSink>()).text = from_c_text(text).unwrap_or_default() }
    }
    let raw = cclkit_error { size: size_of::<cclkit_error>(), report };
    let mut sink = ErrorSink { raw, text: String::new() };
    match call((&raw mut sink).cast()) {
        CCLKIT_OK => Ok(()),
        status => Err(Error::new(ErrorKind::from_code(status)?, sink.text)),
    }
}

pub(crate) struct Device {
    slots: &'static cclkit_adaptor,
    raw: *mut c_void,
    stream: *mut c_void,
}

// SAFETY: the ABI lets any thread use a handle.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    pub(crate) fn open(table: &'static Table, index: usize) -> Result<Self> {
        let request = cclkit_open {
            size: size_of::<cclkit_open>(),
            options: &NO_OPTIONS,
            index: index as u32,
            job_rank: CCLKIT_UNKNOWN,
        };
        let (slots, mut raw, mut stream) = (table.slots, null_mut(), null_mut());
        // SAFETY: the arguments outlive the calls, and the second gets the device of the first.
        unsafe {
            call!(slots.open, &request, &mut raw)?;
            call!(slots.create_stream, raw, &mut stream)?;
        }
        Ok(Self { slots, raw, stream })
    }

    /// Adds to `declared` what the device can do.
    pub(crate) fn capabilities(&self, declared: &mut cclkit_capabilities) -> Result<()> {
        // SAFETY: the device is open, and the struct states its size.
        unsafe { call!(self.slots.capabilities, self.raw, declared) }
    }

    pub(crate) fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        let mut memory = null_mut();
        // SAFETY: the device is open, and `memory` outlives the call.
        unsafe { call!(self.slots.alloc, self.raw, bytes, &mut memory) }.map(|()| memory)
    }

    /// # Safety
    /// `memory` came from `alloc` with these `bytes`, and nothing uses it any more.
    pub(crate) unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.slots.free, self.raw, memory, bytes) }
    }

    /// Joins as `rank`, whatever `init` says.
    pub(crate) fn init(self: &Arc<Self>, init: &Init<'_>, rank: usize) -> Result<Comm> {
        // The ABI wants it to last as long as the process.
        let cancel: &AtomicU32 = Box::leak(Box::default());
        let (name, bootstrap) = (to_c_text(init.name), bootstrap::Exported::new(init.bootstrap));
        let request = cclkit_init {
            size: size_of::<cclkit_init>(),
            rank: rank as u32,
            world_size: init.world_size as u32,
            name: name.as_ptr(),
            options: &NO_OPTIONS,
            timeout_ns: u64::try_from(init.timeout.as_nanos()).unwrap_or(u64::MAX),
            cancel: cancel.as_ptr(),
            bootstrap: (&raw const bootstrap).cast(),
        };
        let mut raw = null_mut();
        // SAFETY: the device is open, and all but `cancel` need only outlive the call.
        unsafe { call!(self.slots.init, self.raw, &request, &mut raw) }?;
        Ok(Comm { device: Arc::clone(self), raw, cancel })
    }

    fn sync(&self) -> Result<()> {
        let mut done = 0;
        while done == 0 {
            // SAFETY: both handles are live, and `done` outlives the call.
            unsafe {
                call!(self.slots.stream_sync, self.raw, self.stream, 1_000_000_000, &mut done)
            }?;
        }
        Ok(())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: each communicator held the device, so all are gone, and this is the last use.
        unsafe {
            self.slots.destroy_stream.inspect(|destroy| destroy(self.raw, self.stream));
            self.slots.close.inspect(|close| close(self.raw));
        }
    }
}

pub(crate) struct Comm {
    device: Arc<Device>,
    raw: *mut c_void,
    cancel: &'static AtomicU32,
}

// SAFETY: the ABI lets any thread use a handle.
unsafe impl Send for Comm {}
// SAFETY: as above; the calls that must not overlap are unsafe.
unsafe impl Sync for Comm {}

impl Comm {
    /// # Safety
    /// As for the trait's method that `request` stands for.
    pub(crate) unsafe fn run(&self, request: &Request) -> Result<()> {
        let (Device { slots, raw: device, stream }, comm) = (&*self.device, self.raw);
        // SAFETY: the caller's promise; each converted struct outlives its call.
        unsafe {
            match request {
                Request::Collective(call) => {
                    let slot = match call.call {
                        Call::AllReduce => slots.all_reduce,
                        Call::Reduce => slots.reduce,
                        Call::Broadcast => slots.broadcast,
                        Call::AllGather => slots.all_gather,
                        Call::ReduceScatter => slots.reduce_scatter,
                        Call::AllToAll => slots.all_to_all,
                        Call::Gather => slots.gather,
                        Call::Scatter => slots.scatter,
                        _ => None,
                    };
                    call!(slot, *device, comm, &call.into(), *stream)
                }
                Request::AllToAllV(call) => {
                    call!(slots.all_to_all_v, *device, comm, &(&call.borrowed()).into(), *stream)
                }
                Request::Transfer(call) => {
                    let slot =
                        if call.direction == Direction::Send { slots.send } else { slots.recv };
                    call!(slot, *device, comm, &call.into(), *stream)
                }
                Request::Batch(transfers) => {
                    let converted: Vec<cclkit_transfer> =
                        transfers.iter().map(Into::into).collect();
                    let starts: Vec<_> = converted.iter().map(ptr::from_ref).collect();
                    let (size, count) = (size_of::<cclkit_batch>(), starts.len());
                    let batch = cclkit_batch { size, count, transfers: starts.as_ptr() };
                    call!(slots.batch, *device, comm, &batch, *stream)
                }
                Request::Barrier => call!(slots.barrier, *device, comm, *stream),
            }
        }?;
        self.device.sync()
    }

    /// Raises the cancel flag, which the wrapped adaptor watches in every wait.
    pub(crate) fn cancel(&self) {
        self.cancel.store(1, Ordering::Release);
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its last use.
        self.device
            .slots
            .destroy_comm
            .inspect(|destroy| unsafe { destroy(self.device.raw, self.raw) });
    }
}
