//! A plugin's devices, streams and events.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use cclkit_adaptor::abi::{CCLKIT_UNKNOWN, cclkit_destroy_slot, cclkit_open};
use cclkit_adaptor::{ReduceLocal, Scale};

use super::quota::{Permit, Quota};
use super::table::Slots;
use super::{Opaque, Table, call_slot, sinks};
use crate::{Capabilities, Error, ErrorKind, Memcpy, Open, Progress, Result};

pub struct DeviceHandle {
    pub(super) slots: Slots,
    pub(super) raw: Opaque,
    opener: u32,
    pub(super) communicators: Quota,
    streams: Quota,
}

/// Something that a device made, and that must not outlive it.
pub(super) struct Owned {
    pub(super) device: Arc<DeviceHandle>,
    pub(super) raw: Opaque,
    destroy: cclkit_destroy_slot,
    _permit: Option<Permit>,
}

pub struct StreamHandle(pub(super) Owned);
pub(crate) struct EventHandle(Owned);

impl DeviceHandle {
    pub(crate) fn open(table: &Table, request: &Open) -> Result<Arc<Self>> {
        let index = u32::try_from(request.index).map_err(|_| {
            Error::invalid_argument("there is no such device: the index is too large")
        })?;
        let job_rank = request.job_rank.map_or(CCLKIT_UNKNOWN, |rank| rank as u32);
        let mut raw = Opaque::NULL;
        if let Some((factory, adaptor)) = &table.factory {
            let opened = factory.open(request)?;
            if opened.adaptor() != *adaptor {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "a bug in the adaptor's factory: the opened device belongs to another adaptor",
                ));
            }
            raw.0 = opened.into_raw();
        } else {
            sinks::with_options(&request.options, |options| {
                let request =
                    cclkit_open { size: size_of::<cclkit_open>(), options, index, job_rank };
                // SAFETY: both arguments outlive the call.
                unsafe { call_slot!(table.slots.0, open(&request, &mut raw.0)) }
            })?;
        }
        Ok(Arc::new(Self {
            slots: table.slots,
            raw,
            opener: std::process::id(),
            communicators: Quota::unlimited("communicators"),
            streams: Quota::unlimited("streams"),
        }))
    }

    /// From now on, refuses communicators and streams beyond the `declared` limits.
    pub(crate) fn enforce(&self, declared: &Capabilities) {
        self.communicators.set(declared.max_communicators());
        self.streams.set(declared.max_streams());
    }

    /// Whether this is a forked child's copy. The threads behind the device are not in the child,
    /// so it neither waits for anything of the device's nor releases it.
    pub(crate) fn is_inherited(&self) -> bool {
        self.opener != std::process::id()
    }

    pub fn capabilities(&self) -> Result<Capabilities> {
        let mut declared = Capabilities::default();
        if self.slots.0.capabilities.is_some() {
            // SAFETY: the device is open, and the struct states its size.
            unsafe { call_slot!(self.slots.0, capabilities(self.raw.0, declared.raw_mut())) }?;
        }
        // A plugin that assigns the whole struct overwrites the size too.
        declared.raw_mut().size = size_of_val(declared.raw_mut());
        Ok(declared)
    }

    pub(crate) fn facts(&self) -> Result<Vec<(String, String)>> {
        if self.slots.0.describe_device.is_none() {
            return Ok(Vec::new());
        }
        // SAFETY: the device is open, and the sink outlives the call.
        sinks::facts(|facts| unsafe {
            call_slot!(self.slots.0, describe_device(self.raw.0, facts))
        })
    }

    pub fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        let mut memory = std::ptr::null_mut();
        // SAFETY: the device is open, and `memory` outlives the call.
        unsafe { call_slot!(self.slots.0, alloc(self.raw.0, bytes, &mut memory)) }?;
        if memory.is_null() {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                "the adaptor returned a null pointer for an allocation",
            ));
        }
        Ok(memory)
    }

    /// # Safety
    /// `memory` came from `alloc` with these `bytes`, and nothing uses it any more.
    pub unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call_slot!(self.slots.0, free(self.raw.0, memory, bytes)) }
    }

    pub fn create_stream(self: &Arc<Self>) -> Result<StreamHandle> {
        // SAFETY: the device is open, and `out` outlives the call.
        let create = |out| unsafe { call_slot!(self.slots.0, create_stream(self.raw.0, out)) };
        self.own(self.slots.0.destroy_stream, Some(self.streams.take()?), create).map(StreamHandle)
    }

    /// # Safety
    /// `handle` is a stream of this device, and outlives the result.
    pub(crate) unsafe fn adopt_stream(self: &Arc<Self>, handle: usize) -> Result<StreamHandle> {
        // SAFETY: the caller's promise.
        let adopt =
            |out| unsafe { call_slot!(self.slots.0, adopt_stream(self.raw.0, handle, out)) };
        self.own(self.slots.0.destroy_stream, None, adopt).map(StreamHandle)
    }

    pub(super) fn own(
        self: &Arc<Self>,
        destroy: cclkit_destroy_slot,
        permit: Option<Permit>,
        create: impl FnOnce(*mut *mut c_void) -> Result<()>,
    ) -> Result<Owned> {
        let mut raw = Opaque::NULL;
        create(&raw mut raw.0)?;
        Ok(Owned { device: Arc::clone(self), raw, destroy, _permit: permit })
    }
}

/// Calls a slot of the form `(device, arguments, stream)`.
macro_rules! stream_calls {
    ($($slot:ident($arguments:ty)),+) => {$(
        /// # Safety
        /// The arguments are as the trait's method of this name demands.
        #[inline]
        pub(crate) unsafe fn $slot(&self, call: &$arguments) -> Result<()> {
            let Owned { device, raw, .. } = &self.0;
            // SAFETY: the caller's promise.
            unsafe { call_slot!(device.slots.0, $slot(device.raw.0, &call.into(), raw.0)) }
        }
    )+};
}

impl StreamHandle {
    stream_calls!(copy(Memcpy), scale(Scale), reduce_local(ReduceLocal));

    pub fn sync(&self, limit: Duration) -> Result<Progress> {
        // SAFETY: both handles are live, and `done` outlives the call.
        progress(|done| unsafe { call_slot!(self.0 => stream_sync(nanos(limit), done)) })
    }

    pub(crate) fn record_event(&self) -> Result<EventHandle> {
        // SAFETY: both handles are live, and `out` outlives the call.
        let record = |out| unsafe { call_slot!(self.0 => record_event(out)) };
        self.0.device.own(self.0.device.slots.0.destroy_event, None, record).map(EventHandle)
    }

    pub(crate) fn native_handle(&self) -> Result<usize> {
        let mut handle = 0;
        // SAFETY: both handles are live, and `handle` outlives the call.
        unsafe { call_slot!(self.0 => stream_handle(&mut handle)) }.map(|()| handle)
    }
}

impl EventHandle {
    pub(crate) fn sync(&self, limit: Duration) -> Result<Progress> {
        // SAFETY: both handles are live, and `done` outlives the call.
        progress(|done| unsafe { call_slot!(self.0 => event_sync(nanos(limit), done)) })
    }

    pub(crate) fn hold(&self, stream: &StreamHandle) -> Result<()> {
        if !Arc::ptr_eq(&self.0.device, &stream.0.device) {
            return Err(Error::invalid_argument(
                "the event and the stream belong to different devices",
            ));
        }
        // SAFETY: the handles are live, and of one device.
        unsafe { call_slot!(self.0 => event_hold(stream.0.raw.0)) }
    }
}

fn progress(sync: impl FnOnce(*mut u32) -> Result<()>) -> Result<Progress> {
    let mut done = 0;
    sync(&raw mut done)?;
    Ok(if done == 0 { Progress::Pending } else { Progress::Done })
}

pub(super) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy.filter(|_| !self.device.is_inherited()) {
            // SAFETY: the handle is live, and this is its last use.
            unsafe { destroy(self.device.raw.0, self.raw.0) }
        }
    }
}

impl Drop for DeviceHandle {
    fn drop(&mut self) {
        if let Some(close) = self.slots.0.close.filter(|_| !self.is_inherited()) {
            // SAFETY: everything that the device made held it, and so is gone.
            unsafe { close(self.raw.0) }
        }
    }
}
