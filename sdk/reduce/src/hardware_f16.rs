//! f16 by the CPU's own conversions, which round to nearest even and keep subnormals.

use crate::element::Element;

/// Converts `WIDTH` elements at a time. Only a path whose CPU can do that may use it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct HardwareF16<const WIDTH: usize>(u16);

impl<const WIDTH: usize> Element for HardwareF16<WIDTH> {
    type Wide = f32;

    #[inline(always)]
    fn widen<const N: usize>(run: [Self; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        for at in (0..N).step_by(WIDTH) {
            // SAFETY: the CPU has the width, and each group lies within both runs.
            unsafe {
                cpu::widen(wide.as_mut_ptr().add(at), run.as_ptr().add(at).cast(), WIDTH.min(N))
            };
        }
        wide
    }

    #[inline(always)]
    fn narrow<const N: usize>(run: [f32; N]) -> [Self; N] {
        let mut narrow = [Self(0); N];
        for at in (0..N).step_by(WIDTH) {
            // SAFETY: the CPU has the width, and each group lies within both runs.
            unsafe {
                cpu::narrow(narrow.as_mut_ptr().add(at).cast(), run.as_ptr().add(at), WIDTH.min(N))
            };
        }
        narrow
    }
}

/// `count` is 1, 8 with F16C, or 16 with AVX-512.
#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::x86_64::*;

    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;

    #[inline(always)]
    pub(super) unsafe fn widen(to: *mut f32, from: *const u16, count: usize) {
        // SAFETY: both hold `count` elements.
        unsafe {
            match count {
                16 => _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))),
                8 => _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
                _ => *to = _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128((*from).into()))),
            }
        }
    }

    #[inline(always)]
    pub(super) unsafe fn narrow(to: *mut u16, from: *const f32, count: usize) {
        // SAFETY: both hold `count` elements.
        unsafe {
            match count {
                16 => _mm256_storeu_si256(
                    to.cast(),
                    _mm512_cvtps_ph::<NEAREST>(_mm512_loadu_ps(from)),
                ),
                8 => _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<NEAREST>(_mm256_loadu_ps(from))),
                _ => *to = _mm_cvtsi128_si32(_mm_cvtps_ph::<NEAREST>(_mm_set_ss(*from))) as u16,
            }
        }
    }
}

/// `count` is 1 or 4.
#[cfg(target_arch = "aarch64")]
mod cpu {
    use std::arch::aarch64::*;

    #[inline(always)]
    pub(super) unsafe fn widen(to: *mut f32, from: *const u16, count: usize) {
        // SAFETY: both hold `count` elements.
        unsafe {
            let widened = |bits| vcvt_f32_f16(vreinterpret_f16_u16(bits));
            match count {
                4 => vst1q_f32(to, widened(vld1_u16(from))),
                _ => *to = vgetq_lane_f32::<0>(widened(vdup_n_u16(*from))),
            }
        }
    }

    #[inline(always)]
    pub(super) unsafe fn narrow(to: *mut u16, from: *const f32, count: usize) {
        // SAFETY: both hold `count` elements.
        unsafe {
            let narrowed = |values| vreinterpret_u16_f16(vcvt_f16_f32(values));
            match count {
                4 => vst1_u16(to, narrowed(vld1q_f32(from))),
                _ => *to = vget_lane_u16::<0>(narrowed(vdupq_n_f32(*from))),
            }
        }
    }
}
