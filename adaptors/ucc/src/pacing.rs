//! Keeps a sender from running far ahead of its receiver.
//!
//! UCX sends a small message at once, and the receiver stores it until it is asked for, with no
//! limit. So one in every few calls that send in only one direction also waits for the other side.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use cclkit_adaptor::{Call, DType, Direction, Transfer};

use crate::arguments;
use crate::sys::{UCC_COLL_ARGS_FIELD_TAG, ucc_coll_args};

const MOST_AHEAD: u32 = 64;

/// Counts calls, in the same way at both ends.
pub(crate) struct Pacing {
    rank: usize,
    rooted: AtomicU32,
    /// For each peer, by direction.
    messages: Vec<[AtomicU32; 2]>,
}

fn is_due(count: &AtomicU32) -> bool {
    count.fetch_add(1, Relaxed) % MOST_AHEAD == MOST_AHEAD - 1
}

impl Pacing {
    pub(crate) fn new(rank: usize, ranks: usize) -> Self {
        let messages = (0..ranks).map(|_| Default::default()).collect();
        Self { rank, rooted: AtomicU32::new(0), messages }
    }

    /// The barrier that is to run beside this collective, if any.
    pub(crate) fn beside_collective(&self, call: Call) -> Option<ucc_coll_args> {
        (call.has_root() && is_due(&self.rooted)).then(arguments::barrier)
    }

    /// The message from receiver to sender that is to run beside this transfer, if any.
    pub(crate) fn beside_transfer(&self, call: &Transfer) -> Option<ucc_coll_args> {
        /// Nothing reads it.
        static BYTE: AtomicU8 = AtomicU8::new(0);
        is_due(&self.messages[call.peer][call.direction as usize]).then(|| {
            let receipt = match call.direction {
                Direction::Send => Transfer::recv(BYTE.as_ptr().cast(), 1, DType::U8, call.peer),
                Direction::Recv => Transfer::send(BYTE.as_ptr().cast(), 1, DType::U8, call.peer),
            };
            let mut arguments = arguments::transfer(&receipt, self.rank);
            // With a tag, it matches no message of the program's.
            arguments.mask |= u64::from(UCC_COLL_ARGS_FIELD_TAG);
            arguments
        })
    }
}
