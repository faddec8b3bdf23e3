//! The memory that a communicator's ranks share. Only the pages that get used take up room.
//!
//! It holds the failure flag, each rank's doorbells and count of writers, a mailbox per rank and two
//! swap slots for collectives, and a mailbox per lane and ordered pair of ranks for messages.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use cclkit_adaptor::{Call, Result};

use crate::memory::{self, Mapping};
use crate::signal::{Doorbell, Failure, Finished, Note, Stamp, Writers};
use crate::tuning::{self, CELLS, SLOTS};

/// The bytes that share a cache line with their stamp.
pub(crate) const INLINE: usize = 64 - size_of::<Stamp>();

/// A stamp's note holds all that the writer and the reader must agree on, with no bit lost.
impl Note {
    /// The bit which says that the payload is an offset in the writer's heap.
    const LENT: u16 = 1;

    /// The fields are as wide as the ABI's tables, and `bytes` as an address.
    #[inline]
    pub(crate) fn of_call(call: Call, op: u32, dtype: u32, root: usize, bytes: usize) -> Self {
        const _: () = assert!(tuning::MAX_WORLD_SIZE <= 1 << 7);
        let kind = call.code() << 1 | op << 6 | dtype << 9;
        Self { kind: kind as u16, size: (bytes as u64) << 7 | root as u64 }
    }

    #[inline]
    pub(crate) fn of_message(bytes: usize) -> Self {
        Self { kind: 0, size: bytes as u64 }
    }

    #[inline]
    pub(crate) fn lent(self) -> Self {
        Self { kind: self.kind | Self::LENT, ..self }
    }

    #[inline]
    pub(crate) fn is_lent(self) -> bool {
        self.kind & Self::LENT != 0
    }

    #[inline]
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        self.lent() == other.lent()
    }
}

/// Keeps a value off its neighbours' cache lines, which CPUs fetch in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Signals {
    progress: Apart<Doorbell>,
    messages: Apart<Doorbell>,
    writers: Apart<Writers>,
}

#[repr(C, align(64))]
struct Cell {
    stamp: Stamp,
    payload: UnsafeCell<[u8; INLINE]>,
}

/// The start of a mailbox. Its slots follow.
#[repr(C)]
struct Head {
    finished: Apart<Finished>,
    reply: Apart<Cell>,
    cells: [Cell; CELLS],
}

/// Where one rank posts a payload per step: in a cell if it fits, else in a slot. Both rotate.
#[derive(Clone, Copy)]
pub(crate) struct Mailbox<'a> {
    head: &'a Head,
    slots: *mut u8,
    pub(crate) slot_bytes: usize,
}

impl<'a> Mailbox<'a> {
    /// The step that all readers must have finished before `bytes` are written for `step`.
    pub(crate) fn reuses(step: u64, bytes: usize) -> u64 {
        step.saturating_sub(if bytes <= INLINE { CELLS } else { SLOTS } as u64)
    }

    #[inline]
    pub(crate) fn place(self, step: u64) -> Place<'a> {
        let slot = self.slots.wrapping_add(step as usize % SLOTS * self.slot_bytes);
        Place { cell: &self.head.cells[step as usize % CELLS], slot }
    }

    /// Where the receiver of a message answers its sender, within a cell.
    pub(crate) fn reply(self) -> Place<'a> {
        Place { cell: &self.head.reply.0, slot: std::ptr::null_mut() }
    }

    /// For collectives, how far the owner has read its peers'. For messages, how far the
    /// receiver has read this one.
    pub(crate) fn finished(self) -> &'a Finished {
        &self.head.finished.0
    }
}

/// Where one step's stamp and payload lie.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    cell: &'a Cell,
    slot: *mut u8,
}

impl<'a> Place<'a> {
    #[inline]
    pub(crate) fn stamp(self) -> &'a Stamp {
        &self.cell.stamp
    }

    /// Where a payload of `bytes`, at most a slot, lies. It is aligned to 8 bytes.
    #[inline]
    pub(crate) fn payload(self, bytes: usize) -> *mut u8 {
        if bytes <= INLINE { self.cell.payload.get().cast() } else { self.slot }
    }

    /// Gives `hint` the lines of the stamp and of a short payload.
    #[inline]
    pub(crate) fn prefetch(self, bytes: usize, hint: impl Fn(*const u8)) {
        hint(std::ptr::from_ref(self.cell).cast());
        if bytes < tuning::TRIAL_FROM {
            self.lines(bytes).for_each(hint);
        }
    }

    /// Those of a payload of `bytes`, unless it shares the stamp's.
    #[inline(always)]
    pub(crate) fn lines(self, bytes: usize) -> impl Iterator<Item = *const u8> + Clone {
        let count = if bytes <= INLINE { 0 } else { bytes.div_ceil(64) };
        (0..count).map(move |line| self.slot.wrapping_add(line * 64).cast_const())
    }
}

/// Messages match in order within a lane, and never across lanes.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Transfers,
    AllToAllV,
}

/// A run of mailboxes.
#[derive(Clone, Copy)]
struct Row {
    start: usize,
    count: usize,
    slot_bytes: usize,
    stride: usize,
}

impl Row {
    /// Each mailbox starts at a multiple of `alignment`.
    fn new(after: usize, count: usize, slot_bytes: usize, alignment: usize) -> Self {
        let stride = (size_of::<Head>() + SLOTS * slot_bytes).next_multiple_of(alignment);
        Self { start: after.next_multiple_of(alignment), count, slot_bytes, stride }
    }

    fn offset(self, index: usize) -> usize {
        self.start + index * self.stride
    }

    fn end(self) -> usize {
        self.offset(self.count)
    }
}

pub(crate) struct Segment {
    mapping: Mapping,
    ranks: usize,
    collectives: Row,
    channels: Row,
}

impl Segment {
    const SIGNALS: usize = size_of::<Apart<Failure>>();

    fn rows(ranks: usize) -> (Row, Row) {
        let start = Self::SIGNALS + ranks * size_of::<Signals>();
        let page = rustix::param::page_size();
        let collectives = Row::new(start, ranks + 2, tuning::collective_slot(ranks), page);
        let (slot_bytes, alignment) = (tuning::channel_slot(ranks), align_of::<Head>());
        (collectives, Row::new(collectives.end(), 2 * ranks * ranks, slot_bytes, alignment))
    }

    pub(crate) fn create(ranks: usize) -> Result<OwnedFd> {
        let file = memory::create_file("cclkit-shm-communicator")?;
        memory::grow_file(&file, Self::rows(ranks).1.end())?;
        Ok(file)
    }

    /// `file` is what some rank [created](Self::create) for as many `ranks`.
    pub(crate) fn map(file: BorrowedFd<'_>, rank: usize, ranks: usize) -> Result<Self> {
        let (collectives, channels) = Self::rows(ranks);
        let mapping = Mapping::new(file, 0, channels.end())?.undumped();
        let segment = Self { mapping, ranks, collectives, channels };
        // A peer may be the first to touch it. The policy stays with the file, so a mapping of its
        // own spares the segment's from being split.
        let own = segment.mailbox_range(rank);
        memory::prefer_own_node(&Mapping::new(file, own.start, own.len())?);
        Ok(segment)
    }

    pub(crate) fn failure(&self) -> &Failure {
        // SAFETY: the flag comes first.
        unsafe { self.at(0) }
    }

    /// What `rank` rings when it has posted or finished a step of a collective.
    pub(crate) fn progress_doorbell(&self, rank: usize) -> &Doorbell {
        &self.signals(rank).progress.0
    }

    /// What its peers ring when a message to or from `rank` can move on.
    pub(crate) fn message_doorbell(&self, rank: usize) -> &Doorbell {
        &self.signals(rank).messages.0
    }

    pub(crate) fn writers(&self, rank: usize) -> &Writers {
        &self.signals(rank).writers.0
    }

    /// One of the two places that a pair of ranks hand back and forth.
    #[inline]
    pub(crate) fn swap_slot(&self, turn: u64) -> Place<'_> {
        self.mailbox_in(self.collectives, self.ranks + turn as usize % 2).place(0)
    }

    #[inline]
    pub(crate) fn mailbox(&self, rank: usize) -> Mailbox<'_> {
        self.mailbox_in(self.collectives, rank)
    }

    pub(crate) fn channel(&self, lane: Lane, from: usize, to: usize) -> Mailbox<'_> {
        self.mailbox_in(self.channels, (lane as usize * self.ranks + from) * self.ranks + to)
    }

    /// Where the mailbox of `rank` for collectives lies in the file.
    pub(crate) fn mailbox_range(&self, rank: usize) -> Range<usize> {
        self.collectives.offset(rank)..self.collectives.offset(rank + 1)
    }

    #[cfg(test)]
    pub(crate) fn address(&self) -> usize {
        self.mapping.start().addr()
    }

    fn signals(&self, rank: usize) -> &Signals {
        assert!(rank < self.ranks);
        // SAFETY: each rank's signals follow the flag.
        unsafe { self.at(Self::SIGNALS + rank * size_of::<Signals>()) }
    }

    #[inline]
    fn mailbox_in(&self, row: Row, index: usize) -> Mailbox<'_> {
        assert!(index < row.count);
        let slots = self.mapping.start().wrapping_add(row.offset(index) + size_of::<Head>());
        // SAFETY: each mailbox of a row starts with its head.
        Mailbox { head: unsafe { self.at(row.offset(index)) }, slots, slot_bytes: row.slot_bytes }
    }

    /// # Safety
    /// The layout has a `T` at `offset`. All its types are valid as zeros, and change only inside.
    unsafe fn at<T>(&self, offset: usize) -> &T {
        // SAFETY: the caller's promise.
        unsafe { &*self.mapping.start().add(offset).cast() }
    }
}
