//! The adaptor's own calls: all that a route can be built from.

use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;

use super::emulation::HostBuffers;
use super::first_uses::FirstUses;
use super::step::{Step, Traffic};
use crate::call_lock::CallGuard;
use crate::driver::CommHandle;
use crate::stream::ENQUEUED_ALIGNMENT;
use crate::{
    AllToAllV, Call, Capabilities, Collective, Device, Error, ErrorKind, Feature, Result, Stream,
    Transfer, interruptible,
};
use cclkit_rendezvous::health::Health;

/// One rank's communicator as the adaptor offers it.
#[derive(Clone)]
pub(crate) struct Native {
    pub(super) handle: Arc<CommHandle>,
    pub(super) device: Device,
    pub(super) health: Arc<Health>,
    /// What every rank's device can do.
    pub(crate) agreed: Capabilities,
    pub(super) rank: usize,
    pub(super) world_size: usize,
    /// Present where a first use must be [`interruptible`].
    first_uses: Option<Arc<FirstUses>>,
}

/// Every unsafe method here needs what the trait's method needs that it ends in.
impl Native {
    pub(crate) fn new(
        handle: Arc<CommHandle>,
        device: &Device,
        health: &Arc<Health>,
        agreed: Capabilities,
    ) -> Self {
        let (rank, world_size) = (health.record.rank, health.record.world_size);
        let connects = world_size > 1 && interruptible::is_needed(device);
        let first_uses = connects.then(|| Arc::new(FirstUses::new(world_size)));
        let (device, health) = (device.clone(), Arc::clone(health));
        Self { handle, device, health, agreed, rank, world_size, first_uses }
    }

    pub(crate) fn handle(&self) -> &Arc<CommHandle> {
        &self.handle
    }

    pub(super) unsafe fn collective(&self, call: &Collective, stream: &Stream) -> Result<()> {
        if self.is_first(|uses| uses.collective(call.call, call.block_bytes())) {
            let call = *call;
            // SAFETY: the caller's promise.
            return self.first_use(stream, move |own, on| unsafe { own.collective(&call, on) });
        }
        // SAFETY: the caller's promise.
        unsafe { self.connected_collective(call, stream) }
    }

    /// Whether such a call has made its connections, or needs none.
    #[inline(always)]
    pub(super) fn is_connected_for(&self, call: &Collective) -> bool {
        self.first_uses.as_deref().is_none_or(|uses| uses.has_made(call.call, call.block_bytes()))
    }

    #[inline(always)]
    pub(crate) unsafe fn connected_collective(
        &self,
        call: &Collective,
        stream: &Stream,
    ) -> Result<()> {
        let _one_call = self.one_call()?;
        // SAFETY: the caller's promise.
        unsafe { self.handle.collective(call, stream.handle()) }
    }

    unsafe fn all_to_all_v(&self, call: &AllToAllV<'_>, stream: &Stream) -> Result<()> {
        if self.is_first(|uses| uses.collective(Call::AllToAllV, 0)) {
            let lists = [call.send_counts, call.send_offsets, call.recv_counts, call.recv_offsets];
            let [send_counts, send_offsets, recv_counts, recv_offsets] = lists.map(<[_]>::to_vec);
            let (send, recv, dtype) = (call.send as usize, call.recv as usize, call.dtype);
            return self.first_use(stream, move |own, on| {
                let call = AllToAllV::new(
                    (send as _, &send_counts, &send_offsets),
                    (recv as _, &recv_counts, &recv_offsets),
                    dtype,
                );
                // SAFETY: the caller's promise.
                unsafe { own.all_to_all_v(&call, on) }
            });
        }
        let _one_call = self.one_call()?;
        // SAFETY: the caller's promise.
        unsafe { self.handle.all_to_all_v(call, stream.handle()) }
    }

    unsafe fn barrier(&self, stream: &Stream) -> Result<()> {
        if self.is_first(|uses| uses.collective(Call::Barrier, 0)) {
            // SAFETY: the caller's promise.
            return self.first_use(stream, |own, on| unsafe { own.barrier(on) });
        }
        let _one_call = self.one_call()?;
        // SAFETY: the caller's promise.
        unsafe { self.handle.barrier(stream.handle()) }
    }

    #[inline]
    pub(super) unsafe fn transfer(
        &self,
        call: &Transfer,
        traffic: Traffic,
        stream: &Stream,
    ) -> Result<()> {
        if self.is_first(|uses| uses.transfers(&[*call], traffic)) {
            let call = *call;
            // SAFETY: the caller's promise.
            return self
                .first_use(stream, move |own, on| unsafe { own.transfer(&call, traffic, on) });
        }
        let is_independent =
            traffic == Traffic::User && self.agreed.has(Feature::IndependentTransfers);
        let _one_call = if is_independent { None } else { self.one_call()? };
        // SAFETY: the caller's promise.
        unsafe { self.handle_for(traffic)?.transfer(call, stream.handle()) }
    }

    pub(super) unsafe fn batch(
        &self,
        transfers: &[Transfer],
        traffic: Traffic,
        stream: &Stream,
    ) -> Result<()> {
        if self.is_first(|uses| uses.transfers(transfers, traffic)) {
            let all = transfers.to_vec();
            // SAFETY: the caller's promise.
            return self.first_use(stream, move |own, on| unsafe { own.batch(&all, traffic, on) });
        }
        let _one_call = self.one_call()?;
        // SAFETY: the caller's promise.
        unsafe { self.handle_for(traffic)?.batch(transfers, stream.handle()) }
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
                Step::AllToAllV(call) => self.all_to_all_v(&call, stream),
                Step::Barrier => self.barrier(stream),
                Step::Copy(copy) => stream.copy(copy),
                Step::Scale(call) => stream.handle().scale(&call),
                Step::ReduceLocal(call) => stream.handle().reduce_local(&call),
                Step::OnHost(step) => host.lock().run(&step, stream),
            }
        }
    }

    /// Whether the adaptor has promised to only enqueue a call on `buffers` that `is_repeat`.
    pub(super) fn enqueues_repeat(
        &self,
        buffers: &[*const c_void],
        is_repeat: impl FnOnce(&FirstUses) -> bool,
    ) -> bool {
        self.device.capabilities().has(Feature::BlocksOnlyOnFirstUse)
            && buffers.iter().all(|buffer| buffer.addr().is_multiple_of(ENQUEUED_ALIGNMENT))
            && self.first_uses.as_deref().map_or(self.world_size == 1, is_repeat)
    }

    #[inline(always)]
    fn is_first(&self, note: impl FnOnce(&FirstUses) -> bool) -> bool {
        self.first_uses.as_deref().is_some_and(note)
    }

    #[cold]
    #[inline(never)]
    fn first_use(
        &self,
        stream: &Stream,
        call: impl FnOnce(&Self, &Stream) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (own, stream) = (self.clone(), stream.clone());
        interruptible::run(std::slice::from_ref(&self.health), move || call(&own, &stream))
    }

    #[inline(always)]
    fn one_call(&self) -> Result<Option<CallGuard<'_, ()>>> {
        match self.device.one_call() {
            Some(lock) => self.health.lock(lock).map(Some),
            None => Ok(None),
        }
    }

    #[inline]
    fn handle_for(&self, traffic: Traffic) -> Result<&CommHandle> {
        match traffic {
            Traffic::User => Ok(&self.handle),
            Traffic::Collective => {
                self.handle.collective_comm.get().map(|comm| &**comm).ok_or_else(|| {
                    Error::new(
                        ErrorKind::Internal,
                        "a bug in cclkit: a call built from send and recv has no communicator for its messages",
                    )
                })
            }
        }
    }
}
