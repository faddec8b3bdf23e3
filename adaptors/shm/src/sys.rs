//! What `signal` is built on. The model checker puts its own in their place.

pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use rustix::thread::futex::{self, Flags, Timespec};

use crate::tuning::NAP;

/// Sleeps if `word` holds `expected`, until it is woken or a nap has passed.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32) {
    let nap = Timespec { tv_sec: 0, tv_nsec: NAP.subsec_nanos().into() };
    // However it ends, the caller looks again.
    let _ = futex::wait(word, Flags::empty(), expected, Some(&nap));
}

#[cold]
pub(crate) fn futex_wake_all(word: &AtomicU32) {
    // It fails only on a bad address.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
