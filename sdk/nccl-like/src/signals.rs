//! Keeps a program's signals from ending a library's system calls early.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

/// These come from the thread's own instructions, and cannot wait.
const FAULTS: [c_int; 7] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS];

/// Until it is dropped, this thread blocks the signals that have a handler. The others interrupt
/// nothing, and can still end the process.
pub(crate) struct BlockedSignals {
    before: libc::sigset_t,
}

impl BlockedSignals {
    pub(crate) fn new() -> Self {
        // SAFETY: zeros are a valid set and a valid action, and these calls write only those.
        unsafe {
            let [mut handled, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
            for signal in (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal)) {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, null(), &raw mut action);
                if ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
                    libc::sigaddset(&raw mut handled, signal);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const handled, &raw mut before);
            Self { before }
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: it only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.before, null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    static DELIVERED: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn count(_: c_int) {
        DELIVERED.fetch_add(1, Ordering::Relaxed);
    }

    #[test]
    fn a_handled_signal_waits_and_a_fatal_one_does_not() {
        // SAFETY: the handler only counts, and zeros are a valid set.
        unsafe {
            libc::signal(libc::SIGURG, count as extern "C" fn(c_int) as usize);
            let blocked = BlockedSignals::new();
            libc::raise(libc::SIGURG);
            assert_eq!(DELIVERED.load(Ordering::Relaxed), 0);

            let mut mask = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, null(), &raw mut mask);
            assert_eq!(libc::sigismember(&raw const mask, libc::SIGTERM), 0);
            assert_eq!(libc::sigismember(&raw const mask, SIGSEGV), 0);

            drop(blocked);
            assert_eq!(DELIVERED.load(Ordering::Relaxed), 1);
        }
    }
}
