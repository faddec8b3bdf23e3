//! What collectives are made of. All ranks count the same steps; in each, a rank may post one
//! payload in its mailbox and read those of its peers.
//!
//! An input reaches its readers piece by piece, a step for each. Its owner either copies each
//! piece into its mailbox, or lends the whole input in the first step by posting where it lies in
//! the heap. Each rank chooses alone, and the steps are the same either way.
//!
//! Where two ranks both post and both read, they use two swap slots in place of their mailboxes: each
//! writes to the one that it has just read. Those lines are in its own cache, so they cross between
//! the cores once per step and not twice.

use cclkit_adaptor::{Collective, Error, Result, Scalar};

use crate::copy::{CopyTuner, deliver};
use crate::memory::View;
use crate::prefetch;
use crate::segment::{Mailbox, Place};
use crate::shared::Shared;
use crate::signal::Note;
use crate::traffic;
use crate::tuning::{self, PAUSES_WHEN_FULL, PIECE, PREFETCH_STEPS};

/// What lasts from call to call.
pub(crate) struct State {
    step: u64,
    /// Every peer is known to have finished this step.
    all_finished: u64,
    pub(crate) views: Vec<View>,
    tuner: CopyTuner,
    pub(crate) draft: Vec<u8>,
    /// By rank: the input that it has lent to this call, or null.
    lent: Vec<*const u8>,
    /// By rank: a call's operands, kept here so that a call need not allocate.
    pub(crate) inputs: Vec<*const u8>,
    pub(crate) outputs: Vec<*mut u8>,
    pub(crate) factors: Vec<Scalar>,
}

// SAFETY: each call sets the pointers before it uses them.
unsafe impl Send for State {}
// SAFETY: no pointer is followed through a shared reference alone.
unsafe impl Sync for State {}

impl State {
    pub(crate) fn new(ranks: usize) -> Self {
        Self {
            step: 0,
            all_finished: 0,
            views: (0..ranks).map(|_| View::default()).collect(),
            tuner: CopyTuner::default(),
            draft: vec![0; PIECE],
            lent: vec![std::ptr::null(); ranks],
            inputs: vec![std::ptr::null(); ranks],
            outputs: vec![std::ptr::null_mut(); ranks],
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
    /// How many ranks have one, from rank 0 on.
    pub(crate) readers: usize,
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
    pub(crate) shared: &'a Shared,
    pub(crate) state: &'a mut State,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    /// What this rank's call has in common with its peers', if they agree.
    pub(crate) note: Note,
    swaps: bool,
    lending: bool,
    borrowing: bool,
}

impl<'a> Steps<'a> {
    #[inline(always)]
    pub(crate) fn new(shared: &'a Shared, state: &'a mut State) -> Self {
        let &Shared { rank, ranks, .. } = shared;
        Self {
            shared,
            state,
            rank,
            ranks,
            note: Note::default(),
            swaps: false,
            lending: false,
            borrowing: false,
        }
    }

    /// Every rank, from this one on, so that not all start with the same.
    #[inline]
    pub(crate) fn all_ranks(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank..self.ranks).chain(0..self.rank)
    }

    /// A step is `mutual` if every rank reads what each other rank posts in it. A rank must then
    /// not read its own payload back.
    #[inline]
    pub(crate) fn begin(&mut self, mutual: bool) {
        self.state.step += 1;
        self.swaps = mutual && self.ranks == 2;
    }

    /// Skips a step after one that left the swap slots untouched, so that each rank again writes
    /// to the slot that it read last. Another step must follow.
    pub(crate) fn keep_swap_order(&mut self) {
        self.state.step += u64::from(self.swaps);
    }

    /// Whether every rank has lent its input, once a piece has been taken from each.
    pub(crate) fn all_lend(&self) -> bool {
        self.lending && self.all_ranks().skip(1).all(|peer| !self.state.lent[peer].is_null())
    }

    /// Says that this rank has read all that it wants, of this step and the earlier ones.
    #[inline(always)]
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
        let step = self.state.step;
        let reused = if self.swaps { step.saturating_sub(2) } else { Mailbox::reuses(step, bytes) };
        self.await_finished(reused, PAUSES_WHEN_FULL)?;
        Ok(self.place(self.rank).payload(bytes))
    }

    /// Publishes the payload that was reserved with `bytes`.
    #[inline]
    pub(crate) fn post(&mut self, bytes: usize) {
        self.stamp(self.note);
        // The next steps are likely to be like this one.
        let later = self.state.step + PREFETCH_STEPS;
        if !self.swaps && self.state.all_finished >= Mailbox::reuses(later, bytes) {
            self.mailbox(self.rank).place(later).prefetch(bytes, prefetch::for_writing);
        }
        // A ring stalls until the stamp has left this core. Short steps leave it to `finish`.
        if bytes >= tuning::TRIAL_FROM {
            self.ring();
        }
    }

    /// Memory in this core's cache, in which to work out a payload of at most a piece.
    #[inline]
    pub(crate) fn draft(&mut self, bytes: usize) -> Result<*mut u8> {
        if self.swaps { self.reserve(bytes) } else { Ok(self.state.draft.as_mut_ptr()) }
    }

    /// Publishes the [draft](Self::draft) of `bytes`.
    #[inline]
    pub(crate) fn post_draft(&mut self, bytes: usize) -> Result<()> {
        if !self.swaps {
            let (to, from) = (self.reserve(bytes)?, self.state.draft[..bytes].as_ptr());
            // SAFETY: both hold `bytes`.
            unsafe { self.state.tuner.copy(to, from, bytes) };
        }
        self.post(bytes);
        Ok(())
    }

    /// Waits for the payload that `peer` reserved with `bytes`.
    #[inline]
    pub(crate) fn read(&mut self, peer: usize, bytes: usize) -> Result<*const u8> {
        self.await_stamp(peer)?;
        Ok(self.place(peer).payload(bytes))
    }

    #[inline]
    pub(crate) fn pieces(&self, input: &Input) -> impl Iterator<Item = Piece> + use<> {
        let (slot, block) = (self.mailbox(self.rank).slot_bytes, input.block_bytes);
        let room = if input.dealt { slot / self.parts(input) / 64 * 64 } else { slot };
        let most = room.min(tuning::piece(self.ranks, block));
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
            let (at, length) =
                input.part(piece, index + usize::from(self.skips_own(input) && index >= self.rank));
            let (to, from) =
                (payload.wrapping_add(index * piece.bytes), input.start.wrapping_add(at));
            // SAFETY: the part lies in the input, and its place in what was reserved.
            unsafe {
                if self.swaps {
                    deliver(to, from, length, false);
                } else {
                    self.state.tuner.copy(to, from, length);
                }
            }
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
            // Only a writer that is ahead has let go of the later lines.
            let step = self.state.step;
            if !self.swaps && self.place(owner).stamp().read(step).is_some() {
                let later = self.mailbox(owner).place(step + PREFETCH_STEPS);
                later.prefetch(self.parts(input) * piece.bytes, prefetch::for_reading);
            }
            let lends = self.await_stamp(owner)?.is_lent();
            self.state.lent[owner] =
                if lends { self.borrow(owner, input)? } else { std::ptr::null() };
        }
        if !self.state.lent[owner].is_null() {
            return Ok(self.state.lent[owner].wrapping_add(at));
        }
        let payload = self.place(owner).payload(self.parts(input) * piece.bytes);
        let is_shifted = self.skips_own(input) && self.rank > owner;
        let index = if input.dealt { self.rank - usize::from(is_shifted) } else { 0 };
        Ok(payload.wrapping_add(index * piece.bytes))
    }

    /// [Offers](Self::offer) and [takes](Self::take) an input of one piece between two ranks. It is
    /// the same step in a fraction of the instructions, which are half of a small call's time.
    ///
    /// # Safety
    /// As for `offer`.
    #[inline(always)]
    pub(crate) unsafe fn swap(&mut self, input: &Input) -> Result<*const u8> {
        let (peer, bytes) = (1 - self.rank, input.bytes);
        (self.state.step, self.swaps) = (self.state.step + 1, true);
        let (ours, theirs) = (self.swap_slot(self.rank), self.swap_slot(peer));
        if bytes < tuning::SHARE_FROM || !self.try_lend(input)? {
            self.await_finished(self.state.step.saturating_sub(2), PAUSES_WHEN_FULL)?;
            // SAFETY: the slot holds a piece.
            unsafe { deliver(ours.payload(bytes), input.start, bytes, false) };
            ours.stamp().post(self.state.step, self.note);
        }
        let lines = if bytes <= tuning::POLL_UP_TO { theirs.lines(bytes) } else { theirs.lines(0) };
        let note =
            self.await_stamp_at(peer, theirs, || lines.clone().for_each(prefetch::for_reading))?;
        if note.is_lent() { self.borrow(peer, input) } else { Ok(theirs.payload(bytes)) }
    }

    /// Waits until no peer reads this rank's input any more.
    #[inline(always)]
    pub(crate) fn end(&mut self) -> Result<()> {
        if self.lending { self.await_finished(self.state.step, 1) } else { Ok(()) }
    }

    /// How many parts of a piece an owner's mailbox holds.
    #[inline]
    fn parts(&self, input: &Input) -> usize {
        if input.dealt { (input.readers - usize::from(self.skips_own(input))).max(1) } else { 1 }
    }

    /// Where every rank has a block, an owner's own is not among those parts.
    #[inline]
    fn skips_own(&self, input: &Input) -> bool {
        input.readers == self.ranks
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
            self.stamp(self.note.lent());
            self.ring();
            self.lending = true;
        }
        Ok(self.lending)
    }

    fn borrow(&mut self, owner: usize, input: &Input) -> Result<*const u8> {
        let payload = self.place(owner).payload(size_of::<usize>());
        // SAFETY: the owner has posted it, and leaves it alone until this step is finished.
        let offset = unsafe { payload.cast::<usize>().read() };
        self.borrowing = true;
        Ok(self.state.views[owner].of(&self.shared.heaps[owner], offset, input.bytes)?)
    }

    #[inline]
    fn await_stamp(&mut self, peer: usize) -> Result<Note> {
        self.await_stamp_at(peer, self.place(peer), || ())
    }

    #[inline(always)]
    fn await_stamp_at(
        &mut self,
        peer: usize,
        place: Place<'_>,
        meanwhile: impl Fn(),
    ) -> Result<Note> {
        let (step, stamp, mut note) = (self.state.step, place.stamp(), None);
        traffic::note_signal(stamp);
        let is_posted = || {
            meanwhile();
            note = stamp.read(step);
            note.is_some()
        };
        if !self.shared.waiter.spin(1, is_posted) {
            note = self.block_for_stamp(peer)?;
        }
        if self.ranks == 2 {
            // A rank posts a step only when it has read all of the earlier ones.
            self.state.all_finished = self.state.all_finished.max(step - 1);
        }
        note.filter(|note| note.agrees_with(self.note)).ok_or_else(|| self.disagreement(peer))
    }

    /// Looks in both places, since a peer that makes another call may use the other.
    #[inline(never)]
    fn block_for_stamp(&self, peer: usize) -> Result<Option<Note>> {
        let (step, mut note) = (self.state.step, None);
        let places = [self.mailbox(peer).place(step), self.swap_slot(peer)];
        self.block(peer, &mut || {
            note = places.iter().find_map(|place| place.stamp().read(step));
            note.is_some()
        })?;
        Ok(note)
    }

    #[inline(always)]
    fn await_finished(&mut self, step: u64, pauses: u32) -> Result<()> {
        if self.state.all_finished < step { self.poll_finished(step, pauses) } else { Ok(()) }
    }

    fn poll_finished(&mut self, step: u64, pauses: u32) -> Result<()> {
        let mut slowest = u64::MAX;
        for peer in self.all_ranks().skip(1) {
            let finished = self.mailbox(peer).finished();
            traffic::note_signal(finished);
            let mut has_finished = || finished.get() >= step;
            if !self.shared.waiter.spin(pauses, &mut has_finished) {
                self.block(peer, &mut has_finished)?;
            }
            slowest = slowest.min(finished.get());
        }
        self.state.all_finished = slowest;
        Ok(())
    }

    fn block(&self, peer: usize, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        // The peer may be asleep, waiting for a stamp that has not been rung yet.
        self.ring();
        self.shared.block(self.shared.segment.progress_doorbell(peer), ready)
    }

    #[inline]
    fn stamp(&self, note: Note) {
        self.place(self.rank).stamp().post(self.state.step, note);
    }

    /// Where `owner` posts in this step.
    #[inline]
    fn place(&self, owner: usize) -> Place<'a> {
        if self.swaps { self.swap_slot(owner) } else { self.mailbox(owner).place(self.state.step) }
    }

    /// Returns when every rank has come here, and all that they wrote before can be read.
    pub(crate) fn barrier(&mut self) -> Result<()> {
        self.begin(true);
        self.reserve(0)?;
        self.post(0);
        let goes_through_first = self.ranks > tuning::ALL_PAIRS_UP_TO;
        if goes_through_first && self.rank > 0 {
            self.confirm_first_agrees()?;
            self.begin(false);
            self.read(0, 0)?;
            return self.finish();
        }
        for peer in self.all_ranks().skip(1) {
            self.read(peer, 0)?;
        }
        if goes_through_first {
            self.begin(false);
            self.reserve(0)?;
            self.post(0);
        }
        self.finish()
    }

    /// For a rank that reads no payload of this step. Rank 0 reads all of them, so its next post
    /// then says that every rank is in the same call.
    pub(crate) fn confirm_first_agrees(&mut self) -> Result<()> {
        self.await_stamp(0).map(drop)
    }

    /// Reduces the operands into `out`.
    ///
    /// # Safety
    /// The state's inputs and `out` are valid for `bytes`.
    #[inline(always)]
    pub(crate) unsafe fn fold(&self, call: &Collective, out: *mut u8, bytes: usize) {
        let (state, count) = (&*self.state, bytes >> call.dtype.size().trailing_zeros());
        state.inputs.iter().for_each(|&input| traffic::note_read(input, bytes));
        traffic::note_write(out, bytes);
        // SAFETY: the caller's promise.
        unsafe {
            cclkit_reduce::reduce_raw(
                out,
                &state.inputs,
                count,
                call.dtype,
                call.op,
                &state.factors,
            )
        }
    }

    #[inline(always)]
    fn swap_slot(&self, owner: usize) -> Place<'a> {
        self.shared.segment.swap_slot(self.state.step + owner as u64)
    }

    #[inline(always)]
    fn ring(&self) {
        self.shared.segment.progress_doorbell(self.rank).ring();
    }

    #[inline(always)]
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
