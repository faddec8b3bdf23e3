//! Hints that start a cache line on its way from another core. None changes memory or can fault.

use std::arch::asm;

macro_rules! hint {
    ($(#[$doc:meta])* fn $name:ident, $x86:literal, $arm:literal) => {
        $(#[$doc])*
        #[inline]
        pub(crate) fn $name(line: *const u8) {
            // SAFETY: a prefetch has no effect that a program can see.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!(concat!($x86, " [{}]"), in(reg) line, options(nostack, readonly, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!(concat!($arm, ", [{}]"), in(reg) line, options(nostack, readonly, preserves_flags));
            }
        }
    };
}

hint! {
    /// So that a later load need not wait.
    fn for_reading, "prefetcht0", "prfm pldl1keep"
}

hint! {
    /// Takes the line back from its readers, so that a later store need not wait.
    fn for_writing, "prefetchw", "prfm pstl1keep"
}
