//! Copies into a call's output.

use crate::tuning::STREAM_FROM;

/// Copies `bytes` to a part of an output of `output_bytes`, unless they are in place already.
///
/// # Safety
/// Both ranges are valid, and are the same or lie apart.
#[inline]
pub(crate) unsafe fn deliver(to: *mut u8, from: *const u8, bytes: usize, output_bytes: usize) {
    if to.cast_const() == from || bytes == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if output_bytes >= STREAM_FROM {
            stream(to, from, bytes);
        } else {
            to.copy_from_nonoverlapping(from, bytes);
        }
    }
}

/// Writes whole cache lines without reading them first. `memcpy` does so only for one long copy,
/// and cannot know that a piece is part of one.
#[cfg(target_arch = "x86_64")]
unsafe fn stream(to: *mut u8, from: *const u8, bytes: usize) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    let start = to.align_offset(64).min(bytes);
    let end = bytes - (bytes - start) % 64;
    // SAFETY: all three parts lie within the ranges, and the middle one is aligned in `to`.
    unsafe {
        to.copy_from_nonoverlapping(from, start);
        for line in 0..(end - start) / 64 {
            for part in 0..4 {
                let at = start + line * 64 + part * 16;
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        _mm_sfence();
        to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
    }
}

/// Arm's cores notice a run of whole lines by themselves.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: as for `deliver`.
    unsafe { to.copy_from_nonoverlapping(from, bytes) }
}
