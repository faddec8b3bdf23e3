//! What collectives are made of. All ranks count the same steps; in each, a rank may post one
//! payload in its mailbox and read those of its peers.
//!
//! An input reaches its readers piece by piece, a step for each. Its owner either copies each
//! piece into its mailbox, or lends the whole input in the first step by posting where it lies in
//! the heap. Each rank chooses alone, and the steps are the same either way.

use cclkit_adaptor::{Error, Result, Scalar};

use crate::comm::Shared;
use crate::memory::View;
use crate::segment::{INLINE, LENT, Mailbox};
use crate::tuning::{self, PIECE};

/// What lasts from call to call.
pub(crate) struct State {
    step: u64,
    /// Every peer is known to have finished this step.
    all_finished: u64,
    views: Vec<View>,
    /// By rank: the input that it has lent to this call, or null.
    lent: Vec<*const u8>,
    /// By rank: the operands of a reduction, kept here so that a call need not allocate.
    pub(crate) inputs: Vec<*const u8>,
    pub(crate) factors: Vec<Scalar>,
}

// SAFETY: each call sets the pointers before it uses them.
unsafe impl Send for State {}

impl State {
    pub(crate) fn new(ranks: usize) -> Self {
        Self {
            step: 0,
            all_finished: 0,
            views: (0..ranks).map(|_| View::default()).collect(),
            lent: vec![std::ptr::null(); ranks],
            inputs: vec![std::ptr::null(); ranks],
            factors: vec![Scalar::default(); ranks],
        }
    }
}

/// This rank's input, and the shape that all inputs of the call have.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    pub(crate) start: *const u8,
    pub(crate) bytes: usize,
    /// Whether each reader has a block of its own. If not, all read the one block.
    pub(crate) dealt: bool,
    /// The last blocks are shorter, or empty, where `bytes` runs out.
    pub(crate) block_bytes: usize,
    /// False where the call overwrites what peers may still be reading.
    pub(crate) lendable: bool,
}

/// The same range of every block.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(crate) at: usize,
    pub(crate) bytes: usize,
}

impl Input {
    /// Where the part of `piece` that is for `reader` starts in an input, and its length.
    #[inline]
    pub(crate) fn part(&self, piece: Piece, reader: usize) -> (usize, usize) {
        let at = if self.dealt { reader * self.block_bytes + piece.at } else { piece.at };
        (at, piece.bytes.min(self.bytes.saturating_sub(at)))
    }
}

/// One call's way through its steps.
pub(crate) struct Steps<'a> {
    shared: &'a Shared,
    pub(crate) state: &'a mut State,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    /// What this rank's call has in common with its peers', if they agree.
    pub(crate) digest: u16,
    lending: bool,
    borrowing: bool,
}

impl<'a> Steps<'a> {
    pub(crate) fn new(shared: &'a Shared, state: &'a mut State) -> Self {
        let &Shared { rank, ranks, .. } = shared;
        Self { shared, state, rank, ranks, digest: 0, lending: false, borrowing: false }
    }

    /// Every rank, from this one on, so that not all start with the same.
    #[inline]
    pub(crate) fn all_ranks(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank..self.ranks).chain(0..self.rank)
    }

    #[inline]
    pub(crate) fn begin(&mut self) {
        self.state.step += 1;
    }

    /// Says that this rank has read all that it wants, of this step and the earlier ones.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<()> {
        if self.borrowing {
            self.shared.confirm_borrowed()?;
        }
        self.mailbox(self.rank).finished().set(self.state.step);
        self.ring();
        Ok(())
    }

    /// Room for this step's payload, of at most a slot.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<*mut u8> {
        self.await_finished(Mailbox::reuses(self.state.step, bytes))?;
        Ok(self.mailbox(self.rank).payload(self.state.step, bytes))
    }

    /// Publishes the payload that was reserved with `bytes`.
    #[inline]
    pub(crate) fn post(&mut self, bytes: usize) {
        self.stamp(self.digest);
        // A ring stalls until the stamp has left this core. Short steps leave it to `finish`.
        if bytes > INLINE {
            self.ring();
        }
    }

    /// Waits for the payload that `peer` reserved with `bytes`.
    #[inline]
    pub(crate) fn read(&mut self, peer: usize, bytes: usize) -> Result<*const u8> {
        self.await_stamp(peer)?;
        Ok(self.mailbox(peer).payload(self.state.step, bytes))
    }

    #[inline]
    pub(crate) fn pieces(&self, input: &Input) -> impl Iterator<Item = Piece> + use<> {
        let (slot, block) = (self.mailbox(self.rank).slot_bytes, input.block_bytes);
        let most =
            if input.dealt { (slot / self.parts(input) / 64 * 64).min(PIECE) } else { PIECE };
        let piece = move |at| (at < block).then(|| Piece { at, bytes: most.min(block - at) });
        std::iter::successors(piece(0), move |last| piece(last.at + most))
    }

    /// Makes a piece of this rank's input readable in this step.
    ///
    /// # Safety
    /// `input` is valid until the call has [ended](Self::end) or failed.
    #[inline]
    pub(crate) unsafe fn offer(&mut self, input: &Input, piece: Piece) -> Result<()> {
        if self.ranks == 1 || self.lending || (piece.at == 0 && self.try_lend(input)?) {
            return Ok(());
        }
        let bytes = self.parts(input) * piece.bytes;
        let payload = self.reserve(bytes)?;
        for index in 0..self.parts(input) {
            let (at, length) = input.part(piece, index + usize::from(index >= self.rank));
            let from = input.start.wrapping_add(at);
            // SAFETY: the part lies in the input, and its place in what was reserved.
            unsafe { payload.add(index * piece.bytes).copy_from_nonoverlapping(from, length) };
        }
        self.post(bytes);
        Ok(())
    }

    /// Waits for this rank's part of the piece that `owner` offers. It is valid until the step is
    /// finished. A rank that takes one piece from an owner takes them all.
    #[inline]
    pub(crate) fn take(&mut self, owner: usize, input: &Input, piece: Piece) -> Result<*const u8> {
        let (at, _) = input.part(piece, self.rank);
        if owner == self.rank {
            return Ok(input.start.wrapping_add(at));
        }
        if piece.at == 0 || self.state.lent[owner].is_null() {
            let lends = self.await_stamp(owner)? & LENT != 0;
            self.state.lent[owner] =
                if lends { self.borrow(owner, input)? } else { std::ptr::null() };
        }
        if !self.state.lent[owner].is_null() {
            return Ok(self.state.lent[owner].wrapping_add(at));
        }
        let payload = self.mailbox(owner).payload(self.state.step, self.parts(input) * piece.bytes);
        let index = if input.dealt { self.rank - usize::from(self.rank > owner) } else { 0 };
        Ok(payload.wrapping_add(index * piece.bytes))
    }

    /// Waits until no peer reads this rank's input any more.
    #[inline]
    pub(crate) fn end(&mut self) -> Result<()> {
        if self.lending { self.await_finished(self.state.step) } else { Ok(()) }
    }

    /// How many parts of a piece an owner's mailbox holds: its own block is never among them.
    #[inline]
    fn parts(&self, input: &Input) -> usize {
        if input.dealt { (self.ranks - 1).max(1) } else { 1 }
    }

    #[inline]
    fn try_lend(&mut self, input: &Input) -> Result<bool> {
        if input.lendable
            && input.block_bytes >= tuning::lend_from(self.shared.waiter.oversubscribed)
            && let Some(offset) = self.shared.heap.offset_of(input.start, input.bytes)
        {
            let payload = self.reserve(size_of::<usize>())?;
            // SAFETY: the payload is reserved, and aligned.
            unsafe { payload.cast::<usize>().write(offset) };
            self.stamp(self.digest | LENT);
            self.ring();
            self.lending = true;
        }
        Ok(self.lending)
    }

    fn borrow(&mut self, owner: usize, input: &Input) -> Result<*const u8> {
        let payload = self.mailbox(owner).payload(self.state.step, size_of::<usize>());
        // SAFETY: the owner has posted it, and leaves it alone until this step is finished.
        let offset = unsafe { payload.cast::<usize>().read() };
        self.borrowing = true;
        self.state.views[owner].of(&self.shared.heaps[owner], offset, input.bytes)
    }

    #[inline]
    fn await_stamp(&self, peer: usize) -> Result<u16> {
        let (step, mut note) = (self.state.step, None);
        let stamp = self.mailbox(peer).stamp(step);
        self.wait(peer, || {
            note = stamp.read(step);
            note.is_some()
        })?;
        note.filter(|note| note & !LENT == self.digest).ok_or_else(|| self.disagreement(peer))
    }

    #[inline]
    fn await_finished(&mut self, step: u64) -> Result<()> {
        if self.state.all_finished < step {
            let mut slowest = u64::MAX;
            for peer in self.all_ranks().skip(1) {
                let finished = self.mailbox(peer).finished();
                self.wait(peer, || finished.get() >= step)?;
                slowest = slowest.min(finished.get());
            }
            self.state.all_finished = slowest;
        }
        Ok(())
    }

    #[inline]
    fn wait(&self, peer: usize, mut ready: impl FnMut() -> bool) -> Result<()> {
        if self.shared.waiter.spin(&mut ready) {
            return Ok(());
        }
        // The peer may be asleep, waiting for a stamp that has not been rung yet.
        self.ring();
        self.shared.block(self.shared.segment.progress_bell(peer), &mut ready)
    }

    #[inline]
    fn stamp(&self, note: u16) {
        self.mailbox(self.rank).stamp(self.state.step).post(self.state.step, note);
    }

    #[inline]
    fn ring(&self) {
        self.shared.segment.progress_bell(self.rank).ring();
    }

    #[inline]
    fn mailbox(&self, rank: usize) -> Mailbox<'a> {
        self.shared.segment.mailbox(rank)
    }

    #[cold]
    fn disagreement(&self, peer: usize) -> Error {
        Error::invalid_argument(format!(
            "ranks {} and {peer} disagree on the collective, or on its count, dtype, op or root",
            self.rank
        ))
        .with_help("every rank must make the same calls in the same order; CCLKIT_CHECK=1 shows the difference")
    }
}
