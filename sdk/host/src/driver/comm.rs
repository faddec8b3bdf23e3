//! A plugin's communicators.
//!
//! Every unsafe method here needs what the trait's method of the same name needs: checked and
//! declared arguments, a stream of the same device, and no other call at the same time.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use cclkit_adaptor::Bootstrap;
use cclkit_adaptor::abi::{
    cclkit_batch, cclkit_init, cclkit_registration, cclkit_transfer, to_c_text,
};
use cclkit_rendezvous::health::Watched;

use super::bootstrap::with_bootstrap;
use super::device::{Owned, nanos};
use super::table::null_slot;
use super::{DeviceHandle, StreamHandle, call_slot, sinks};
use crate::{AllToAllV, Collective, Config, Direction, Result, Transfer};

pub struct CommHandle {
    own: Owned,
    /// A second communicator over the same ranks, for the messages of derived collectives, which
    /// must never match the program's own. It fails and is aborted with this one.
    pub(crate) collective_comm: OnceLock<Box<Self>>,
}

impl CommHandle {
    pub fn init(
        device: &Arc<DeviceHandle>,
        (rank, world_size): (usize, usize),
        config: &Config,
        cancel: &'static AtomicU32,
        bootstrap: &dyn Bootstrap,
    ) -> Result<Self> {
        let name = to_c_text(&config.name);
        let init = |out, options: &_, bootstrap| {
            let request = cclkit_init {
                size: size_of::<cclkit_init>(),
                rank: rank as u32,
                world_size: world_size as u32,
                name: name.as_ptr(),
                options,
                timeout_ns: nanos(config.timeout),
                cancel: cancel.as_ptr(),
                bootstrap,
            };
            // SAFETY: the device is open, `cancel` is static, and the rest outlives the call.
            unsafe { call_slot!(device.slots.0, init(device.raw.0, &request, out)) }
        };
        let create = |out| {
            sinks::with_options(&config.options, |options| {
                with_bootstrap(bootstrap, |raw| init(out, options, raw))
            })
        };
        device
            .own(device.slots.0.destroy_comm, Some(device.communicators.take()?), create)
            .map(|own| Self { own, collective_comm: OnceLock::new() })
    }

    #[inline(always)]
    pub unsafe fn collective(&self, call: &Collective, stream: &StreamHandle) -> Result<()> {
        let Owned { device, raw, .. } = &self.own;
        let slot =
            device.slots.0.collective(call.call).ok_or_else(|| null_slot(call.call.name()))?;
        // SAFETY: the caller's promise.
        sinks::checked(|error| unsafe {
            slot(device.raw.0, raw.0, &call.into(), stream.0.raw.0, error)
        })
    }

    pub unsafe fn all_to_all_v(&self, call: &AllToAllV<'_>, stream: &StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call_slot!(self.own => all_to_all_v(&call.into(), stream.0.raw.0)) }
    }

    #[inline]
    pub unsafe fn transfer(&self, call: &Transfer, stream: &StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match call.direction {
                Direction::Send => call_slot!(self.own => send(&call.into(), stream.0.raw.0)),
                Direction::Recv => call_slot!(self.own => recv(&call.into(), stream.0.raw.0)),
            }
        }
    }

    pub unsafe fn batch(&self, transfers: &[Transfer], stream: &StreamHandle) -> Result<()> {
        let converted: Vec<cclkit_transfer> = transfers.iter().map(Into::into).collect();
        let starts = Vec::from_iter(converted.iter().map(std::ptr::from_ref));
        let (count, transfers) = (starts.len(), starts.as_ptr());
        let call = cclkit_batch { size: size_of::<cclkit_batch>(), count, transfers };
        // SAFETY: the caller's promise.
        unsafe { call_slot!(self.own => batch(&call, stream.0.raw.0)) }
    }

    pub unsafe fn barrier(&self, stream: &StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call_slot!(self.own => barrier(stream.0.raw.0)) }
    }

    /// Sets the registration's handle. Other calls may run at the same time.
    pub(crate) unsafe fn register(&self, registration: &mut cclkit_registration) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call_slot!(self.own => register_buffer(registration)) }
    }

    pub(crate) unsafe fn deregister(&self, registration: &mut cclkit_registration) -> Result<()> {
        if self.own.device.is_inherited() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { call_slot!(self.own => deregister_buffer(registration)) }
    }
}

impl Watched for CommHandle {
    fn abort(&self) -> Result<()> {
        // SAFETY: both handles are live, and this slot may be called at any time.
        let own = unsafe { call_slot!(self.own => abort()) };
        own.and(self.collective_comm.get().map_or(Ok(()), |comm| comm.abort()))
    }

    fn async_error(&self) -> Result<()> {
        // SAFETY: both handles are live, and this slot may be called at any time.
        unsafe { call_slot!(self.own => async_error()) }?;
        self.collective_comm.get().map_or(Ok(()), |comm| comm.async_error())
    }
}
