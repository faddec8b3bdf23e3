//! Copies into a call's output and into a peer's reach, each by the faster kind of store.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::traffic;
use crate::tuning::{SLOTS, TRIAL_EVERY, TRIAL_FROM};

/// Copies into a slot that a peer has read before.
///
/// Plain stores first take each line back from that peer's cache. That is quick where the two
/// share a cache, and three times as slow as writing to memory where they do not. Ranks and
/// virtual CPUs move, so this times both ways now and then.
#[derive(Default)]
pub(crate) struct CopyTuner {
    copies: usize,
    /// Seconds per byte, in the last trial.
    plain_cost: f64,
    streams: bool,
}

impl CopyTuner {
    /// # Safety
    /// Both ranges are valid, and lie apart.
    #[inline]
    pub(crate) unsafe fn copy(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        let copy = |streams| unsafe { deliver(to, from, bytes, streams) };
        if bytes < TRIAL_FROM {
            return copy(false);
        }
        let cost = |streams| {
            let start = Instant::now();
            copy(streams);
            fence(Ordering::SeqCst);
            start.elapsed().as_secs_f64() / bytes as f64
        };
        self.copies = (self.copies + 1) % TRIAL_EVERY;
        // The first trial comes when every slot has been used.
        match self.copies.checked_sub(SLOTS + 1) {
            Some(0) => self.plain_cost = cost(false),
            // The reader pays for streaming too, so it must win clearly.
            Some(1) => self.streams = cost(true) < 0.75 * self.plain_cost,
            _ => copy(self.streams),
        }
    }
}

/// Copies `bytes` to an output, unless they are in place already. With `streams`, they go past the
/// cache.
///
/// # Safety
/// Both ranges are valid, and are the same or lie apart.
#[inline]
pub(crate) unsafe fn deliver(to: *mut u8, from: *const u8, bytes: usize, streams: bool) {
    if to.cast_const() == from || bytes == 0 {
        return;
    }
    traffic::note_read(from, bytes);
    traffic::note_write(to, bytes);
    // SAFETY: the caller's promise, and the CPU has AVX2 where that is used.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if bytes >= crate::tuning::VECTORS_FROM && !streams && *PREFERS_VECTORS {
            return copy_by_vectors(to, from, bytes);
        }
        if streams { stream(to, from, bytes) } else { to.copy_from_nonoverlapping(from, bytes) }
    }
}

/// glibc's `memcpy` uses `rep movsb`. For lines that another core has used, that takes up to 60%
/// longer than a loop on Zen 3, but as little as half as long on Zen 5.
#[cfg(target_arch = "x86_64")]
static PREFERS_VECTORS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    const ZEN_1_TO_4: std::ops::RangeInclusive<u32> = 0x17..=0x19;
    let signature = std::arch::x86_64::__cpuid(1).eax;
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    ZEN_1_TO_4.contains(&family) && is_x86_feature_detected!("avx2")
});

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn copy_by_vectors(to: *mut u8, from: *const u8, bytes: usize) {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_store_si256};
    let start = to.align_offset(64).min(bytes);
    let end = bytes - (bytes - start) % 128;
    // SAFETY: all three parts lie within the ranges, and the middle one is aligned in `to`.
    unsafe {
        to.copy_from_nonoverlapping(from, start);
        for run in 0..(end - start) / 128 {
            for part in 0..4 {
                let at = start + run * 128 + part * 32;
                _mm256_store_si256(to.add(at).cast(), _mm256_loadu_si256(from.add(at).cast()));
            }
            // Without this, the compiler turns the loop into `memcpy`.
            std::sync::atomic::compiler_fence(Ordering::SeqCst);
        }
        to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_vector_loop_copies_exactly_its_bytes_whichever_copy_this_cpu_prefers() {
        let from: Vec<u8> = (0..700).map(|index| (index % 251) as u8 + 1).collect();
        for at in (0..70).filter(|_| is_x86_feature_detected!("avx2")) {
            let (mut to, bytes) = (vec![0; 800], 9 * at);
            // SAFETY: both hold that range, and the CPU has AVX2.
            unsafe { copy_by_vectors(to[at..].as_mut_ptr(), from.as_ptr(), bytes) };
            assert_eq!(to[at..][..bytes], from[..bytes]);
            assert_eq!(to.iter().filter(|&&byte| byte != 0).count(), bytes);
        }
    }

    #[test]
    fn a_tuner_copies_exactly_its_bytes_in_trials_and_between_them() {
        let from: Vec<u8> = (0..5 * TRIAL_FROM).map(|index| (index % 251) as u8 + 1).collect();
        for streams in [false, true] {
            let mut tuner = CopyTuner { streams, ..CopyTuner::default() };
            for at in 0..=TRIAL_EVERY {
                let (mut to, bytes) = (vec![0; 6 * TRIAL_FROM], TRIAL_FROM + 23 * at);
                // SAFETY: both hold that range.
                unsafe { tuner.copy(to[at..].as_mut_ptr(), from.as_ptr(), bytes) };
                assert_eq!(to[at..][..bytes], from[..bytes]);
                assert_eq!(to.iter().filter(|&&byte| byte != 0).count(), bytes);
            }
        }
    }
}
