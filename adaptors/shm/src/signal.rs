//! All signalling between ranks, and with it every memory ordering. `tests/loom.rs` checks it.
//!
//! Each type lives in shared memory and starts as zeros. Steps count from one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sys::{AtomicU32, AtomicU64, fence, futex_wait, futex_wake_all};

/// Says which step's payload lies behind it, with a note from the writer.
#[derive(Default)]
pub(crate) struct Stamp(AtomicU64);

impl Stamp {
    /// Publishes all that the writer wrote before.
    pub(crate) fn post(&self, step: u64, note: u16) {
        self.0.store(step << 16 | u64::from(note), Release);
    }

    /// The note, once `step` is posted.
    pub(crate) fn read(&self, step: u64) -> Option<u16> {
        let stamp = self.0.load(Acquire);
        (stamp & !0xffff == step << 16).then_some(stamp as u16)
    }
}

/// The last step of which a reader has read all that it wants.
#[derive(Default)]
pub(crate) struct Finished(AtomicU64);

impl Finished {
    pub(crate) fn set(&self, step: u64) {
        self.0.store(step, Release);
    }

    /// The writer may overwrite the payloads up to this step.
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// Where waiters sleep. The lowest bit says that one does, and the others count the rings.
#[derive(Default)]
pub(crate) struct Bell(AtomicU32);

impl Bell {
    /// Wakes all who wait for something that the caller has stored. It makes no system call
    /// unless somebody sleeps.
    pub(crate) fn ring(&self) {
        // With the fence below: either we see the sleeper, or it sees our store.
        fence(SeqCst);
        if self.0.load(Relaxed) & 1 == 1 {
            self.0.fetch_add(1, Relaxed);
            futex_wake_all(&self.0);
        }
    }

    /// Sleeps until the next ring, unless `ready`. It may wake early.
    pub(crate) fn sleep_unless(&self, ready: impl FnOnce() -> bool) -> bool {
        let armed = self.0.fetch_or(1, Relaxed) | 1;
        fence(SeqCst);
        let ready = ready();
        if !ready {
            futex_wait(&self.0, armed);
        }
        ready
    }
}

/// The first rank that left a call unfinished, and so took back the memory that it had lent.
#[derive(Default)]
pub(crate) struct Failure(AtomicU32);

impl Failure {
    /// Comes before whatever the rank then writes to that memory.
    pub(crate) fn raise(&self, rank: usize) {
        let _ = self.0.compare_exchange(0, rank as u32 + 1, Relaxed, Relaxed);
        fence(Release);
    }

    /// With `None`, all that the caller has read so far was still lent.
    pub(crate) fn rank(&self) -> Option<usize> {
        fence(Acquire);
        (self.0.load(Relaxed) as usize).checked_sub(1)
    }
}
