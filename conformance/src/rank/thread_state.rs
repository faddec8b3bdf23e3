//! What a program has set for its thread and process, and expects to find again after a call.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGSEGV};
use signal_hook::low_level::signal_name;

/// MPI and UCX take these once, as they start, to print a backtrace or their state.
const DIAGNOSTIC_SIGNALS: [c_int; 6] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGHUP];

fn signals() -> impl Iterator<Item = c_int> {
    // Libraries that take a real-time signal take one of the first few, or the last.
    let real_time = (libc::SIGRTMIN()..libc::SIGRTMIN() + 4).chain([libc::SIGRTMAX()]);
    (1..32).chain(real_time).filter(|&signal| signal != libc::SIGKILL && signal != libc::SIGSTOP)
}

/// The control bits for rounding, subnormals and traps, where this knows the processor's.
pub(super) fn float_mode() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    {
        const STATUS_FLAGS: u32 = 0x3f;
        let (mut vector, mut x87) = (0_u32, 0_u16);
        // SAFETY: each instruction only writes the variable that it is given.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut vector, in(reg) &raw mut x87, options(nostack));
        }
        Some(u64::from(x87) << 32 | u64::from(vector & !STATUS_FLAGS))
    }
    #[cfg(target_arch = "aarch64")]
    {
        let control: u64;
        // SAFETY: it only reads a register.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) control, options(nomem, nostack)) };
        Some(control)
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    None
}

/// Turns flushing to zero on or off, where this knows how.
fn set_flushing(is_on: bool) {
    let Some(mode) = float_mode() else { return };
    #[cfg(target_arch = "x86_64")]
    {
        let vector = mode as u32 & !0x8040 | if is_on { 0x8040 } else { 0 };
        // SAFETY: it only reads the variable, and the caller's code does not depend on the mode.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const vector, options(nostack)) };
    }
    #[cfg(target_arch = "aarch64")]
    {
        let control = mode & !(1 << 24) | u64::from(is_on) << 24;
        // SAFETY: it touches no memory, and the caller's code does not depend on the mode.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) control, options(nomem, nostack)) };
    }
}

/// Turns the x87's trap for a division by zero on or off. Hardly any code can set that one off.
#[cfg(target_arch = "x86_64")]
fn set_x87_trap(is_on: bool) {
    let control = (float_mode().unwrap_or_default() >> 32) as u16 & !4 | if is_on { 0 } else { 4 };
    // SAFETY: it only reads the variable, and Rust's code does not use the x87.
    unsafe {
        std::arch::asm!("fnclex", "fldcw [{}]", in(reg) &raw const control, options(nostack))
    };
}

#[cfg(not(target_arch = "x86_64"))]
fn set_x87_trap(_: bool) {}

/// Runs `body` while the thread rounds toward zero, flushes subnormal numbers and has a trap on.
/// No verdict may rest on its arithmetic.
pub(super) fn in_another_float_mode(body: impl FnOnce()) {
    unsafe extern "C" {
        safe fn fegetround() -> c_int;
        fn fesetround(mode: c_int) -> c_int;
    }
    let toward_zero = if cfg!(target_arch = "aarch64") { 0xc0_0000 } else { 0xc00 };
    let before = fegetround();
    // SAFETY: it touches no memory, and `body` does not depend on the mode.
    let set = |mode| unsafe { fesetround(mode) };
    set(toward_zero);
    set_flushing(true);
    set_x87_trap(true);
    body();
    set_x87_trap(false);
    set_flushing(false);
    set(before);
}

extern "C" fn ignore(_: c_int) {}

/// Each signal's action, and whether this thread blocks it.
pub(super) struct Signals(Vec<(c_int, libc::sigaction, bool)>);

impl Signals {
    pub(super) fn now() -> Self {
        // SAFETY: zeros are a valid set and a valid action, and with null these calls only read.
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, null(), &raw mut blocked);
            let read = |signal| {
                let mut action = std::mem::zeroed();
                libc::sigaction(signal, null(), &raw mut action);
                (signal, action, libc::sigismember(&raw const blocked, signal) == 1)
            };
            Self(signals().map(read).collect())
        }
    }

    /// What has changed since. A library's start may take the diagnostic signals.
    pub(super) fn change(&self, spans_start: bool) -> Option<String> {
        self.0.iter().zip(Self::now().0).find_map(|(&(signal, before, was_blocked), now)| {
            let name =
                || signal_name(signal).map_or_else(|| format!("signal {signal}"), Into::into);
            let may_be_taken = spans_start && DIAGNOSTIC_SIGNALS.contains(&signal);
            if before.sa_sigaction != now.1.sa_sigaction && !may_be_taken {
                return Some(format!("{} has another handler", name()));
            }
            let flags = |it: libc::sigaction| it.sa_flags & (libc::SA_RESTART | libc::SA_SIGINFO);
            if flags(before) != flags(now.1) && !may_be_taken {
                return Some(format!("the handler of {} has other flags", name()));
            }
            let state = if now.2 { "blocked" } else { "no longer blocked" };
            (was_blocked != now.2).then(|| format!("{} is {state}", name()))
        })
    }

    /// As a C program does. Rust's own start has SIGPIPE ignored.
    pub(super) fn die_of_broken_pipes() {
        // SAFETY: it touches no memory.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }

    /// Runs `body` while signals keep ending its system calls early, as those of a profiler do.
    pub(super) fn interrupt(body: impl FnOnce()) {
        let is_done = AtomicBool::new(false);
        // SAFETY: zeros are a valid action, and its handler does nothing. The thread that gets the
        // signals outlives the one that sends them.
        unsafe {
            let [mut action, mut before]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = ignore as extern "C" fn(c_int) as usize;
            // One that is still on its way afterwards does no harm: SIGURG is ignored by default.
            libc::sigaction(libc::SIGURG, &raw const action, &raw mut before);
            let caller = libc::pthread_self() as usize;
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        libc::pthread_kill(caller as libc::pthread_t, libc::SIGURG);
                        std::thread::sleep(Duration::from_micros(300));
                    }
                });
                body();
                is_done.store(true, Ordering::Relaxed);
            });
            libc::sigaction(libc::SIGURG, &raw const before, std::ptr::null_mut());
        }
    }

    /// Runs `body` while the thread blocks every signal that a crash does not raise.
    pub(super) fn while_blocked(body: impl FnOnce(&Self)) {
        // SAFETY: zeros are a valid set, and these calls touch only the two sets.
        unsafe {
            let [mut blocked, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
            for signal in signals().filter(|signal| !DIAGNOSTIC_SIGNALS.contains(signal)) {
                libc::sigaddset(&raw mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
            body(&Self::now());
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        }
    }

    /// Runs `body` while every signal has a handler of the program's own.
    pub(super) fn with_own_handlers(body: impl FnOnce(&Self)) {
        let set = |signal, action: &libc::sigaction| {
            // SAFETY: the action is one that was in force, or has a handler that does nothing.
            unsafe { libc::sigaction(signal, action, std::ptr::null_mut()) };
        };
        let before = Self::now();
        for &(signal, mut action, _) in &before.0 {
            // A crash then repeats itself with no handler, and so ends the rank.
            let once = if DIAGNOSTIC_SIGNALS.contains(&signal) { libc::SA_RESETHAND } else { 0 };
            action.sa_sigaction = ignore as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESTART | libc::SA_SIGINFO | once;
            set(signal, &action);
        }
        body(&Self::now());
        before.0.iter().for_each(|(signal, action, _)| set(*signal, action));
    }
}
