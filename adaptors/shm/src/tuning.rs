//! Every size and threshold. Ranks must agree on those that shape the segment or the steps, so
//! raise [`PROTOCOL`] with any change to them.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Ranks compare this at init.
pub(crate) const PROTOCOL: u32 = 1;

pub(crate) const MAX_WORLD_SIZE: u32 = 128;

/// How many steps a writer may be ahead of its readers, with payloads that fit in a cell.
pub(crate) const CELLS: usize = 64;
/// The same with larger payloads, which take a slot.
pub(crate) const SLOTS: usize = 8;
/// The most bytes of one block that a step moves, so that they stay in the cache.
pub(crate) const PIECE: usize = 128 * KIB;

/// The size of a slot for collectives, which may hold a piece for each peer.
pub(crate) fn collective_slot(ranks: usize) -> usize {
    ((ranks - 1) * 64 * KIB).clamp(PIECE, 512 * KIB)
}

/// The size of a slot between one pair of ranks. A rank has two sets of them per peer.
pub(crate) fn channel_slot(ranks: usize) -> usize {
    (512 * KIB / ranks.next_power_of_two()).min(64 * KIB)
}

/// From this size on, all_reduce and reduce share out the arithmetic, at the cost of a second step.
pub(crate) fn slice_from(ranks: usize) -> usize {
    match ranks {
        1 => usize::MAX,
        2 => 4 * MIB,
        _ => 16 * KIB,
    }
}

/// Smaller allocations are private memory.
pub(crate) const SHARE_FROM: usize = 4 * KIB;

/// From this block size on, peers read `alloc` memory where it lies. That saves a copy, but its
/// owner must wait for them, which takes a context switch where ranks outnumber cores.
pub(crate) fn lend_from(oversubscribed: bool) -> usize {
    if oversubscribed { 32 * KIB } else { SHARE_FROM }
}

/// The same for a message.
pub(crate) const LEND_MESSAGE_FROM: usize = 64 * KIB;

/// An output of this size would only flush the cache, so it is written past it.
pub(crate) const STREAM_FROM: usize = 16 * MIB;

/// A wait first polls this often, if each rank has a core.
pub(crate) const SPINS: u32 = 256;
/// Then it yields for this long, and then it sleeps.
pub(crate) const YIELD_FOR: Duration = Duration::from_millis(1);
/// A yield that takes this long gave a whole time slice to other work.
pub(crate) const SLOW_YIELD: Duration = Duration::from_micros(750);
/// After a slow yield, a thread goes straight to sleep for this long: sleepers are woken at once.
pub(crate) const SHUN_YIELD_FOR: Duration = Duration::from_millis(100);
/// A sleeper looks at the cancel flag this often.
pub(crate) const NAP: Duration = Duration::from_millis(20);
/// After a peer's call has failed, the host has this long to cancel ours with the first cause.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
