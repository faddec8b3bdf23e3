//! Every size and threshold. Ranks must agree on those that shape the segment or the steps, so
//! raise [`PROTOCOL`] with any change to them.

use std::time::Duration;

use cclkit_adaptor::backoff::Backoff;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Ranks compare this at init.
pub(crate) const PROTOCOL: u32 = 5;

pub(crate) const MAX_WORLD_SIZE: u32 = 128;

/// How many steps a writer may be ahead of its readers, with payloads that fit in a cell.
pub(crate) const CELLS: usize = 64;
/// The same with larger payloads, which take a slot.
pub(crate) const SLOTS: usize = 8;
/// The most bytes of one block that a step moves, so that they stay in the cache.
pub(crate) const PIECE: usize = 128 * KIB;

/// The size of the pieces of a block. Two ranks cut a short one finer, to overlap their copies.
pub(crate) fn piece(ranks: usize, block_bytes: usize) -> usize {
    if ranks == 2 && block_bytes <= 2 * MIB { PIECE / 2 } else { PIECE }
}

/// The size of a slot for collectives, which may hold a piece for each peer.
pub(crate) fn collective_slot(ranks: usize) -> usize {
    ((ranks - 1) * 64 * KIB).clamp(PIECE, 512 * KIB)
}

/// The size of a slot between one pair of ranks. A rank has two sets of them per peer.
pub(crate) fn channel_slot(ranks: usize) -> usize {
    (512 * KIB / ranks.next_power_of_two()).min(64 * KIB)
}

/// Up to this many ranks, each may read a cache line of every other in a small reduction or a
/// barrier. With more, the square of their number would set the time.
pub(crate) const ALL_PAIRS_UP_TO: usize = 16;

/// From this size on, all_reduce and reduce share out the arithmetic, at the cost of a second step.
pub(crate) fn slice_from(ranks: usize) -> usize {
    match ranks {
        1 => usize::MAX,
        2 => 4 * MIB,
        3..=8 => 16 * KIB,
        9..=ALL_PAIRS_UP_TO => 4 * KIB,
        _ => 0,
    }
}

/// From this size on, all_reduce, reduce and broadcast write to the peers' `alloc` memory.
pub(crate) fn write_to_peers_from(ranks: usize) -> usize {
    match ranks {
        1 => usize::MAX,
        2 => 128 * KIB,
        _ => 512 * KIB,
    }
}
/// The same for a lone send, which writes half of its message, but may first need a core.
pub(crate) fn help_from(oversubscribed: bool) -> usize {
    if oversubscribed { 2 * MIB } else { 256 * KIB }
}
/// What a rank works out at a time for the peers' outputs, so that it stays in its own cache.
pub(crate) const HOT_PIECE: usize = 64 * KIB;

/// Smaller allocations are private memory.
pub(crate) const SHARE_FROM: usize = 4 * KIB;

/// Allocations of this size or more are made of such pages, where the kernel has them.
pub(crate) const HUGE_PAGE: usize = 2 * MIB;

/// From this block size on, peers read `alloc` memory where it lies. That saves a copy, but its
/// owner must wait for them, which takes a context switch where ranks outnumber cores.
pub(crate) fn lend_from(oversubscribed: bool) -> usize {
    if oversubscribed { 32 * KIB } else { SHARE_FROM }
}

/// The same for a message.
pub(crate) const LEND_MESSAGE_FROM: usize = 64 * KIB;

/// An output of this size would only flush the cache, so it is written past it.
pub(crate) const STREAM_FROM: usize = 8 * MIB;
/// The same where each rank writes only its own slice, straight to the outputs.
pub(crate) const STREAM_SLICES_FROM: usize = 16 * MIB;
/// The same for a message, which among more ranks is mostly passed on, or one block of many.
pub(crate) fn stream_message_from(ranks: usize) -> usize {
    if ranks <= 2 { STREAM_FROM } else { MIB }
}

/// From this size on, `memcpy` changes to an instruction that some CPUs run slowly between cores.
#[cfg(target_arch = "x86_64")]
pub(crate) const VECTORS_FROM: usize = 2 * KIB;

/// Copies into a slot of this size or more use the kind of store that won the last trial.
pub(crate) const TRIAL_FROM: usize = KIB;
/// How many of them go from one trial to the next.
pub(crate) const TRIAL_EVERY: usize = 128;

/// Where a writer runs ahead of its readers, each prefetches short payloads this many steps early.
pub(crate) const PREFETCH_STEPS: u64 = 2;
/// Two ranks fetch a payload of up to this size while they wait for its stamp. A longer one would
/// be taken from its writer too early.
pub(crate) const POLL_UP_TO: usize = 256;
/// A writer that has run out of room pauses this often between two looks, since each look costs
/// the reader a cache miss.
pub(crate) const PAUSES_WHEN_FULL: u32 = 42;

/// A wait first polls this often, if each rank has a core.
pub(crate) const SPINS: u32 = 256;
/// Then it yields, and then it sleeps until a peer wakes it.
pub(crate) fn backoff(over_quota: bool) -> Backoff {
    const SLOW_YIELD: Duration = Duration::from_micros(750);
    const LONGEST: Duration = Duration::from_millis(100);
    Backoff {
        // Under a CPU quota that the ranks could use up, yielding spends what a peer needs.
        yield_for: Duration::from_micros(if over_quota { 20 } else { 1000 }),
        slow_yield: SLOW_YIELD,
        // One slow yield may be a peer's own work. Only cores that stay busy earn a long pause.
        no_yield_for: |_, recent| recent.map_or(SLOW_YIELD, |span| (4 * span).min(LONGEST)),
        ..Backoff::sleeping(1, NAP, NAP)
    }
}
/// A sleeper looks at the cancel flag this often.
pub(crate) const NAP: Duration = Duration::from_millis(20);
/// After a peer's call has failed, the host has this long to cancel ours with the first cause.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// How long a failed call waits for peers to finish the piece that they are writing to its output.
pub(crate) const WRITERS_LEAVE_WITHIN: Duration = Duration::from_millis(200);
