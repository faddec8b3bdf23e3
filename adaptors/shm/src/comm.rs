//! One rank's end of a communicator.

use std::sync::Arc;

use cclkit_adaptor::{AllToAllV, Result, Transfer};
use parking_lot::Mutex;

use crate::memory::{Heap, PeerHeap};
use crate::segment::{Lane, Segment};
use crate::signal::Bell;
use crate::steps::{self, Steps};
use crate::transfers::Channels;
use crate::wait::Waiter;

/// What all calls on a communicator use, on whichever thread.
pub(crate) struct Shared {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) segment: Segment,
    pub(crate) heap: &'static Heap,
    /// By rank.
    pub(crate) heaps: Vec<Arc<PeerHeap>>,
    pub(crate) waiter: Waiter,
}

impl Shared {
    pub(crate) fn block(&self, bell: &Bell, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.waiter.block(bell, self.segment.failure(), ready)
    }

    /// Fails if a peer may have taken back lent memory while this rank used it.
    pub(crate) fn confirm_borrowed(&self) -> Result<()> {
        match self.segment.failure().rank() {
            None => Ok(()),
            // It ends as any wait does after a failure, with the best cause that is known.
            Some(_) => self.block(self.segment.message_bell(self.rank), &mut || false),
        }
    }
}

/// A communicator. It owns no thread and no descriptor, only its mapping of the segment.
pub struct Comm {
    shared: Shared,
    steps: Mutex<steps::State>,
    transfers: Channels,
    all_to_all_v: Channels,
}

impl Comm {
    pub(crate) fn new(shared: Shared) -> Self {
        Self {
            steps: Mutex::new(steps::State::new(shared.ranks)),
            transfers: Channels::new(Lane::Transfers, shared.ranks),
            all_to_all_v: Channels::new(Lane::AllToAllV, shared.ranks),
            shared,
        }
    }

    #[inline]
    pub(crate) fn collective(&self, run: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<()> {
        self.call(|| run(&mut Steps::new(&self.shared, &mut self.steps.lock())))
    }

    /// # Safety
    /// The buffer is valid until this returns.
    pub(crate) unsafe fn transfer(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call(|| unsafe { self.transfers.one(&self.shared, transfer) })
    }

    /// # Safety
    /// The buffers are valid until this returns.
    pub(crate) unsafe fn batch(&self, transfers: &[Transfer]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call(|| unsafe { self.transfers.many(&self.shared, transfers.to_vec()) })
    }

    /// # Safety
    /// The buffers are valid until this returns.
    pub(crate) unsafe fn all_to_all_v(&self, call: &AllToAllV<'_>) -> Result<()> {
        // Empty blocks travel too, so that ranks which disagree on a count find out.
        let blocks =
            (0..self.shared.ranks).flat_map(|peer| [call.send_to(peer), call.recv_from(peer)]);
        // SAFETY: the caller's promise.
        self.call(|| unsafe { self.all_to_all_v.many(&self.shared, blocks.collect()) })
    }

    pub(crate) fn abort(&self) {
        let Shared { rank, ranks, segment, waiter, .. } = &self.shared;
        waiter.stop();
        segment.message_bell(*rank).ring();
        (0..*ranks).for_each(|peer| segment.progress_bell(peer).ring());
    }

    /// A call that fails leaves the ranks out of step, so it is the last.
    #[inline]
    fn call(&self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let Shared { rank, segment, waiter, heap, .. } = &self.shared;
        waiter.check().and_then(|()| run()).inspect_err(|_| {
            waiter.stop();
            segment.failure().raise(*rank);
            heap.retire_all();
        })
    }
}
