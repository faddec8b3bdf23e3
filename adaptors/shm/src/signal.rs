//! All signalling between ranks, and with it every memory ordering. `tests/loom.rs` checks it.
//!
//! Each type lives in shared memory and starts as zeros. Steps count from one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sys::{AtomicU32, AtomicU64, fence, futex_wait, futex_wake_all};

/// What a writer says about its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Note {
    pub(crate) kind: u16,
    pub(crate) size: u64,
}

/// Says which step's payload lies behind it, with a note from the writer.
#[derive(Default)]
pub(crate) struct Stamp {
    step_and_kind: AtomicU64,
    size: AtomicU64,
}

impl Stamp {
    /// Publishes all that the writer wrote before.
    #[inline(always)]
    pub(crate) fn post(&self, step: u64, note: Note) {
        self.size.store(note.size, Relaxed);
        self.step_and_kind.store(step << 16 | u64::from(note.kind), Release);
    }

    /// The note, once `step` is posted.
    #[inline(always)]
    pub(crate) fn read(&self, step: u64) -> Option<Note> {
        let word = self.step_and_kind.load(Acquire);
        let note = || Note { kind: word as u16, size: self.size.load(Relaxed) };
        (word & !0xffff == step << 16).then(note)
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
pub(crate) struct Doorbell(AtomicU32);

impl Doorbell {
    /// Wakes all who wait for something that the caller has stored. It makes no system call
    /// unless somebody sleeps.
    #[inline(always)]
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

/// How many of a rank's threads may be writing to their peers' outputs.
#[derive(Default)]
pub(crate) struct Writers(AtomicU32);

impl Writers {
    /// Counts the caller while it runs `write`, which must stop when it sees a [`Failure`].
    pub(crate) fn during(&self, write: impl FnOnce()) {
        self.0.fetch_add(1, Relaxed);
        // With the fence below: either a rank that fails sees this writer, or it sees the failure.
        fence(SeqCst);
        write();
        self.0.fetch_sub(1, Release);
    }

    /// For a caller that has raised a failure: whether the last write is over.
    pub(crate) fn have_left(&self) -> bool {
        fence(SeqCst);
        self.0.load(Acquire) == 0
    }
}
