//! The lock that every call takes, and that is nearly always free.
//!
//! An ordinary mutex unlocks with an atomic instruction, which waits for all of the call's stores.
//! This one unlocks with a plain store.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::lock_api::{self, RawMutex, RawMutexTimed};
use rustix::thread::futex::{self, Flags, Timespec};

pub(crate) type CallLock<T> = lock_api::Mutex<RawCallLock, T>;
pub(crate) type CallGuard<'a, T> = lock_api::MutexGuard<'a, RawCallLock, T>;

/// A holder may overlook a waiter that arrives just as it unlocks, so a first sleep is this short.
const FIRST_SLEEP: Duration = Duration::from_micros(100);

pub(crate) struct RawCallLock {
    is_held: AtomicU32,
    waiters: AtomicU32,
    /// Held by the waiter that is next, so that a thread which calls in a loop starves no other.
    next: parking_lot::Mutex<()>,
}

impl RawCallLock {
    #[inline]
    fn take(&self) -> bool {
        self.is_held.swap(1, Acquire) == 0
    }

    fn sleep_until_taken(&self, deadline: Instant) -> bool {
        let mut longest = FIRST_SLEEP;
        while !self.take() {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return false };
            let sleep = Timespec::try_from(left.min(longest)).ok();
            // It also ends early if the lock is free already, or for a signal.
            let _ = futex::wait(&self.is_held, Flags::PRIVATE, 1, sleep.as_ref());
            longest = longest.saturating_mul(16);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        let _ = futex::wake(&self.is_held, Flags::PRIVATE, 1);
    }
}

// SAFETY: only `take` gives the lock, to the one thread that finds it free.
unsafe impl RawMutex for RawCallLock {
    const INIT: Self = Self {
        is_held: AtomicU32::new(0),
        waiters: AtomicU32::new(0),
        next: parking_lot::Mutex::new(()),
    };
    type Guard = ();

    fn lock(&self) {
        while self.try_lock_for(Duration::from_secs(1)).is_none() {}
    }

    #[inline]
    fn try_lock(&self) -> Option<()> {
        (self.waiters.load(Relaxed) == 0 && self.take()).then_some(())
    }

    fn is_locked(&self) -> bool {
        self.is_held.load(Relaxed) != 0
    }

    #[inline]
    unsafe fn unlock(&self, (): ()) {
        self.is_held.store(0, Release);
        if self.waiters.load(Relaxed) != 0 {
            self.wake();
        }
    }
}

// SAFETY: as above.
unsafe impl RawMutexTimed for RawCallLock {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, limit: Duration) -> Option<()> {
        self.try_lock_until(Instant::now() + limit)
    }

    fn try_lock_until(&self, deadline: Instant) -> Option<()> {
        self.waiters.fetch_add(1, SeqCst);
        let next = self.next.try_lock_until(deadline);
        let is_taken = next.is_some_and(|_next| self.sleep_until_taken(deadline));
        self.waiters.fetch_sub(1, Relaxed);
        is_taken.then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_hold_it_one_at_a_time() {
        let count = CallLock::new(0);
        let raise = || {
            for turn in 0..2000 {
                let mut count = count.try_lock().unwrap_or_else(|| count.lock());
                let before = *count;
                if turn % 64 == 0 {
                    std::thread::yield_now();
                }
                *count = before + 1;
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(raise))));
        assert_eq!(count.into_inner(), 8000);
    }

    #[test]
    fn a_waiter_gives_up_in_time_and_gets_its_turn_beside_a_thread_that_never_pauses() {
        let is_served = CallLock::new(false);
        let held = is_served.lock();
        assert!(is_served.try_lock_for(Duration::from_millis(1)).is_none());
        std::thread::scope(|scope| {
            scope.spawn(|| *is_served.lock() = true);
            drop(held);
            while !*is_served.try_lock().unwrap_or_else(|| is_served.lock()) {}
        });
    }
}
