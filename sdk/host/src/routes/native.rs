//! The adaptor's own calls: all that a route can be built from.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::emulation::HostBuffers;
use super::step::Step;
use crate::driver::CommHandle;
use crate::health::Health;
use crate::{Capabilities, Collective, Device, Feature, Result, Stream, Transfer};

/// One rank's communicator as the adaptor offers it.
pub(crate) struct Native {
    pub(crate) handle: Arc<CommHandle>,
    pub(crate) device: Device,
    pub(crate) health: Arc<Health>,
    /// What every rank's device can do.
    pub(crate) agreed: Capabilities,
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
}

/// Whose messages a schedule moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    User,
    Collective,
}

/// Every unsafe method here needs what the trait's method needs that it ends in.
impl Native {
    #[inline(always)]
    pub(super) unsafe fn collective(&self, call: &Collective, stream: &Stream) -> Result<()> {
        let _one_call = self.one_call()?;
        // SAFETY: the caller's promise.
        unsafe { self.handle.collective(call, stream.handle()) }
    }

    #[inline]
    pub(super) unsafe fn transfer(
        &self,
        call: &Transfer,
        traffic: Traffic,
        stream: &Stream,
    ) -> Result<()> {
        let is_independent =
            traffic == Traffic::User && self.agreed.has(Feature::IndependentTransfers);
        let _one_call = if is_independent { None } else { self.one_call()? };
        // SAFETY: the caller's promise.
        unsafe { self.handle_for(traffic).transfer(call, stream.handle()) }
    }

    pub(super) unsafe fn batch(
        &self,
        transfers: &[Transfer],
        traffic: Traffic,
        stream: &Stream,
    ) -> Result<()> {
        let _one_call = self.one_call()?;
        // SAFETY: the caller's promise.
        unsafe { self.handle_for(traffic).batch(transfers, stream.handle()) }
    }

    /// `host` must live until the stream has passed the step.
    pub(super) unsafe fn run(
        &self,
        step: Step<'_>,
        traffic: Traffic,
        host: &Mutex<HostBuffers>,
        stream: &Stream,
    ) -> Result<()> {
        // A failed communicator takes no more calls, in the middle of a schedule too.
        self.health.check()?;
        // SAFETY: the caller's promise.
        unsafe {
            match step {
                Step::Collective(call) => self.collective(&call, stream),
                Step::Transfer(call) => self.transfer(&call, traffic, stream),
                Step::Batch(transfers) => self.batch(transfers, traffic, stream),
                Step::AllToAllV(call) => {
                    let _one_call = self.one_call()?;
                    self.handle.all_to_all_v(&call, stream.handle())
                }
                Step::Barrier => {
                    let _one_call = self.one_call()?;
                    self.handle.barrier(stream.handle())
                }
                Step::Copy(copy) => stream.copy(copy),
                Step::Scale(call) => stream.handle().scale(&call),
                Step::ReduceLocal(call) => stream.handle().reduce_local(&call),
                Step::OnHost(step) => host.lock().run(&step, stream),
            }
        }
    }

    #[inline(always)]
    fn one_call(&self) -> Result<Option<MutexGuard<'_, ()>>> {
        let Some(guard) = self.device.one_call() else { return Ok(None) };
        // It may have failed while this call waited behind another communicator's.
        self.health.check().map(|()| Some(guard))
    }

    #[inline]
    fn handle_for(&self, traffic: Traffic) -> &CommHandle {
        match traffic {
            Traffic::User => &self.handle,
            Traffic::Collective => self.handle.twin.as_deref().unwrap_or(&self.handle),
        }
    }
}
