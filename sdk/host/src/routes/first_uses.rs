//! Which calls a communicator has made, since the first of each sort may have to connect.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::step::Traffic;
use crate::{Call, Transfer};

pub(crate) struct FirstUses {
    /// By call, a bit for each power of two of bytes: the size picks the algorithm and its links.
    sizes: [AtomicU64; Call::KNOWN.len()],
    /// By peer, a bit for each direction and kind of traffic.
    peers: Box<[AtomicU8]>,
}

impl FirstUses {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { sizes: Default::default(), peers: (0..ranks).map(|_| AtomicU8::new(0)).collect() }
    }

    /// Says whether the use is the first, and notes it.
    #[inline]
    pub(super) fn collective(&self, call: Call, bytes: usize) -> bool {
        let (seen, bit) = (&self.sizes[call as usize], size_bit(bytes));
        seen.load(Relaxed) & bit == 0 && seen.fetch_or(bit, Relaxed) & bit == 0
    }

    /// Says whether any use is the first, and notes them.
    pub(super) fn transfers(&self, transfers: &[Transfer], traffic: Traffic) -> bool {
        let is_first = |transfer: &&Transfer| {
            let (seen, bit) = (&self.peers[transfer.peer], way_bit(transfer, traffic));
            seen.load(Relaxed) & bit == 0 && seen.fetch_or(bit, Relaxed) & bit == 0
        };
        transfers.iter().filter(is_first).count() > 0
    }

    #[inline]
    pub(super) fn has_made(&self, call: Call, bytes: usize) -> bool {
        self.sizes[call as usize].load(Relaxed) & size_bit(bytes) != 0
    }

    pub(super) fn has_met(&self, transfer: &Transfer) -> bool {
        let bit = way_bit(transfer, Traffic::User);
        self.peers.get(transfer.peer).is_some_and(|seen| seen.load(Relaxed) & bit != 0)
    }
}

#[inline]
fn size_bit(bytes: usize) -> u64 {
    1 << (bytes | 1).ilog2()
}

fn way_bit(transfer: &Transfer, traffic: Traffic) -> u8 {
    1 << (2 * traffic as u8 + transfer.direction as u8)
}
