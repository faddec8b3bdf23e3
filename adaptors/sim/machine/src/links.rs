//! Moves messages between ranks through shared memory.
//!
//! Each ordered pair of ranks has one slot per lane, which carries a message piece by piece. A rank
//! that can move nothing sleeps on its doorbell.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use cclkit_adaptor::{Direction, Error, Result};
use rustix::thread::futex::{self, Flags};

use crate::mapping::Mapping;
use crate::{Id, Span, join};

const EMPTY: u32 = 0;
const FULL: u32 = 1;
/// Full, and the sender wants to be woken once it is empty.
const WATCHED: u32 = 2;

/// Messages in different lanes never meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// A send ends only when its receive has taken all of it.
    Transfers,
    /// A send ends when its last piece is in the slot. Both ends must give this signature.
    Collectives(u64),
}

pub(crate) struct Message {
    pub(crate) direction: Direction,
    pub(crate) peer: usize,
    pub(crate) span: Span,
}

#[repr(C, align(64))]
struct Doorbell {
    rings: AtomicU32,
    sleepers: AtomicU32,
    taken: AtomicU32,
}

#[repr(C, align(64))]
struct Slot {
    state: AtomicU32,
    message_bytes: AtomicU64,
    signature: AtomicU64,
}

/// One rank's view of the shared file: all doorbells, then all slots, then the slots' contents.
pub(crate) struct Links {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    memory: Mapping,
}

/// The messages of one group that share a slot, in order.
#[derive(Default)]
struct MessageQueue<'a> {
    spans: VecDeque<&'a Span>,
    /// Bytes of the first that have moved; `None` until a piece has, be it empty.
    moved: Option<usize>,
}

fn slot_bytes(ranks: usize) -> usize {
    ((2 << 20) / ranks.next_power_of_two()).clamp(16 << 10, 256 << 10)
}

fn slots_offset(ranks: usize) -> usize {
    ranks * size_of::<Doorbell>()
}

fn contents_offset(ranks: usize) -> usize {
    (slots_offset(ranks) + 2 * ranks * ranks * size_of::<Slot>()).next_multiple_of(4096)
}

impl Links {
    pub(crate) fn join(
        id: Id,
        rank: usize,
        ranks: usize,
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let bytes = contents_offset(ranks) + 2 * ranks * ranks * slot_bytes(ranks);
        let file = join::shared_file(id, ranks, bytes, keep_waiting)?;
        let failed = |cause| Error::system("mapping the ranks' shared memory", cause);
        if rustix::fs::fstat(&file).map_err(failed)?.st_size as usize != bytes {
            return Err(Error::invalid_argument("the ranks disagree on the world size"));
        }
        let links =
            Self { rank, ranks, memory: Mapping::shared(file.as_fd(), bytes).map_err(failed)? };
        if links.doorbell(rank).taken.swap(1, SeqCst) != 0 {
            return Err(Error::invalid_argument(format!("two members joined as rank {rank}"))
                .with_help("give each member of a communicator a different rank"));
        }
        Ok(links)
    }

    /// Moves all `messages` side by side; those with one peer and direction go in order.
    pub(crate) fn run(
        &self,
        lane: Lane,
        messages: &[Message],
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut lines = BTreeMap::<_, MessageQueue<'_>>::new();
        for message in messages {
            let line = lines.entry((message.direction, message.peer)).or_default();
            line.spans.push_back(&message.span);
        }
        let doorbell = self.doorbell(self.rank);
        loop {
            let rings = doorbell.rings.load(SeqCst);
            keep_waiting()?;
            for (&(direction, peer), line) in &mut lines {
                match direction {
                    Direction::Send => self.push(lane, peer, line),
                    Direction::Recv => self.pull(lane, peer, line)?,
                }
            }
            lines.retain(|_, line| !line.spans.is_empty());
            if lines.is_empty() {
                return Ok(());
            }
            doorbell.sleepers.fetch_add(1, SeqCst);
            // Whatever ends the sleep, the next round finds out what has changed.
            let _ = futex::wait(&doorbell.rings, Flags::empty(), rings, Some(&join::POLL_INTERVAL));
            doorbell.sleepers.fetch_sub(1, SeqCst);
        }
    }

    /// Sends until the line is done, or the receiver is sure to ring.
    fn push(&self, lane: Lane, peer: usize, line: &mut MessageQueue<'_>) {
        let (slot, contents) = self.slot(lane, self.rank, peer);
        while let Some(span) = line.spans.front() {
            let is_written = line.moved == Some(span.bytes());
            let needs_empty_slot = !is_written || lane == Lane::Transfers;
            if needs_empty_slot
                && slot.state.compare_exchange(FULL, WATCHED, SeqCst, SeqCst) != Err(EMPTY)
            {
                return;
            }
            if is_written {
                line.spans.pop_front();
                line.moved = None;
                continue;
            }
            let moved = line.moved.unwrap_or(0);
            let piece = slot_bytes(self.ranks).min(span.bytes() - moved);
            // SAFETY: an empty slot is the sender's, and the piece fits both it and the span.
            unsafe { contents.copy_from_nonoverlapping(span.as_ptr().add(moved), piece) };
            slot.message_bytes.store(span.bytes() as u64, SeqCst);
            slot.signature.store(lane.signature(), SeqCst);
            slot.state.store(FULL, SeqCst);
            line.moved = Some(moved + piece);
            self.ring(peer);
        }
    }

    /// Receives until the line is done, or the slot is empty.
    fn pull(&self, lane: Lane, peer: usize, line: &mut MessageQueue<'_>) -> Result<()> {
        let (slot, contents) = self.slot(lane, peer, self.rank);
        while let Some(span) = line.spans.front().filter(|_| slot.state.load(SeqCst) != EMPTY) {
            let (rank, sent, expected) = (self.rank, slot.message_bytes.load(SeqCst), span.bytes());
            if slot.signature.load(SeqCst) != lane.signature() {
                return Err(Error::invalid_argument(format!(
                    "ranks {peer} and {rank} disagree on a collective's kind, count, dtype, op or root"
                )));
            }
            if sent != expected as u64 {
                return Err(Error::invalid_argument(format!(
                    "rank {peer} sent {sent} bytes, but rank {rank} expects {expected}"
                )));
            }
            let moved = line.moved.unwrap_or(0);
            let piece = slot_bytes(self.ranks).min(expected - moved);
            // SAFETY: a full slot is the receiver's, and the piece fits both it and the span.
            unsafe { span.as_ptr().add(moved).copy_from_nonoverlapping(contents, piece) };
            line.moved = Some(moved + piece).filter(|&moved| moved < expected);
            if line.moved.is_none() {
                line.spans.pop_front();
            }
            if slot.state.swap(EMPTY, SeqCst) == WATCHED {
                self.ring(peer);
            }
        }
        Ok(())
    }

    pub(crate) fn ring(&self, rank: usize) {
        let doorbell = self.doorbell(rank);
        doorbell.rings.fetch_add(1, SeqCst);
        if doorbell.sleepers.load(SeqCst) != 0 {
            let _ = futex::wake(&doorbell.rings, Flags::empty(), i32::MAX as u32);
        }
    }

    fn doorbell(&self, rank: usize) -> &Doorbell {
        assert!(rank < self.ranks);
        // SAFETY: it lies in the mapping, is aligned, and holds only atomics.
        unsafe { &*self.memory.start().cast::<Doorbell>().add(rank) }
    }

    fn slot(&self, lane: Lane, from: usize, to: usize) -> (&Slot, *mut u8) {
        let (ranks, start) = (self.ranks, self.memory.start());
        assert!(from < ranks && to < ranks);
        let index = (usize::from(lane == Lane::Transfers) * ranks + from) * ranks + to;
        // SAFETY: it lies in the mapping, is aligned, and holds only atomics.
        let slot = unsafe { &*start.add(slots_offset(ranks)).cast::<Slot>().add(index) };
        (slot, start.wrapping_add(contents_offset(ranks) + index * slot_bytes(ranks)))
    }
}

impl Lane {
    fn signature(self) -> u64 {
        match self {
            Self::Transfers => 0,
            Self::Collectives(signature) => signature,
        }
    }
}
