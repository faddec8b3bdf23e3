//! One rank's end of a communicator.

use atomic_refcell::AtomicRefCell;
use cclkit_adaptor::{AllToAllV, Error, Result, Transfer};

use crate::segment::Lane;
use crate::shared::Shared;
use crate::steps::{self, Steps};
use crate::transfers::Channels;

/// A communicator. It owns no thread and no descriptor, only its mapping of the segment.
pub struct Comm {
    pub(crate) shared: Shared,
    /// The host makes one collective at a time. A mutex would cost a tenth of a small one.
    steps: AtomicRefCell<steps::State>,
    transfers: Channels,
    all_to_all_v: Channels,
}

impl Comm {
    pub(crate) fn new(shared: Shared) -> Self {
        Self {
            steps: AtomicRefCell::new(steps::State::new(shared.ranks)),
            transfers: Channels::new(Lane::Transfers, shared.ranks),
            all_to_all_v: Channels::new(Lane::AllToAllV, shared.ranks),
            shared,
        }
    }

    #[inline]
    pub(crate) fn collective(&self, run: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<()> {
        let busy = |_| Error::invalid_argument("two collectives run on one communicator at once");
        self.call(|| {
            run(&mut Steps::new(&self.shared, &mut *self.steps.try_borrow_mut().map_err(busy)?))
        })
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
        segment.message_doorbell(*rank).ring();
        (0..*ranks).for_each(|peer| segment.progress_doorbell(peer).ring());
    }

    /// The addresses that are this rank's own, besides a call's buffers.
    #[cfg(test)]
    pub(crate) fn own_memory(&self) -> [std::ops::Range<usize>; 2] {
        let Shared { rank, segment, .. } = &self.shared;
        let (mailbox, base) = (segment.mailbox_range(*rank), segment.address());
        let draft = self.steps.borrow().draft.as_ptr_range();
        [base + mailbox.start..base + mailbox.end, draft.start.addr()..draft.end.addr()]
    }

    /// A call that fails leaves the ranks out of step, so it is the last.
    #[inline]
    fn call(&self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let Shared { rank, segment, waiter, .. } = &self.shared;
        waiter.check().and_then(|()| run()).inspect_err(|_| {
            waiter.stop();
            segment.failure().raise(*rank);
        })
    }
}
