//! The kernel, compiled once per instruction set, and the choice among them.

use std::sync::LazyLock;

use cclkit_adaptor::DType;
use cclkit_adaptor::tables::KnownDType;

use crate::kernel::Job;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Path {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// What the compiler makes of the target's baseline.
    Portable,
}

/// Declares a module whose `run` does a job with the given attribute's instructions, on `$lanes`
/// f32 accumulators at a time.
macro_rules! compiled {
    ($(#[$instructions:meta])? mod $name:ident, $lanes:literal lanes, f16 as $f16:ty) => {
        mod $name {
            use super::{DType, Job, KnownDType};
            use crate::{kernel, narrow};

            $(#[$instructions])?
            #[inline(never)]
            unsafe fn of<E: crate::element::Element, const LANES: usize>(job: &Job<'_>) {
                // SAFETY: as for `Path::run`.
                unsafe { kernel::run::<E, LANES>(job) }
            }

            pub(super) unsafe fn run(job: &Job<'_>, dtype: DType) {
                let kernel = match dtype.known() {
                    KnownDType::I8 => of::<i8, 32>,
                    KnownDType::U8 => of::<u8, 32>,
                    KnownDType::I32 => of::<i32, 32>,
                    KnownDType::U32 => of::<u32, 32>,
                    KnownDType::I64 => of::<i64, 16>,
                    KnownDType::U64 => of::<u64, 16>,
                    KnownDType::F16 => of::<$f16, $lanes>,
                    KnownDType::F32 => of::<f32, $lanes>,
                    KnownDType::F64 => of::<f64, 16>,
                    KnownDType::BF16 => of::<narrow::BF16, $lanes>,
                    KnownDType::F8E4M3 => of::<narrow::F8E4M3, 16>,
                    KnownDType::F8E5M2 => of::<narrow::F8E5M2, 16>,
                };
                // SAFETY: as for `Path::run`.
                unsafe { kernel(job) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
compiled!(#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,f16c")] mod avx512, 64 lanes, f16 as crate::hardware_f16::HardwareF16<16>);
#[cfg(target_arch = "x86_64")]
compiled!(#[target_feature(enable = "avx2,f16c")] mod avx2, 32 lanes, f16 as crate::hardware_f16::HardwareF16<8>);
#[cfg(target_arch = "aarch64")]
compiled!(mod neon, 32 lanes, f16 as crate::hardware_f16::HardwareF16<4>);
compiled!(mod portable, 32 lanes, f16 as narrow::F16);

impl Path {
    /// The paths that this CPU has, best first.
    pub(crate) fn available() -> Vec<Self> {
        let mut paths = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("f16c") {
                if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                    paths.push(Self::Avx512);
                }
                paths.push(Self::Avx2);
            }
        }
        #[cfg(target_arch = "aarch64")]
        paths.extend([Self::Neon]);
        paths.extend([Self::Portable]);
        paths
    }

    #[inline]
    pub(crate) fn best() -> Self {
        static BEST: LazyLock<Path> = LazyLock::new(|| Path::available()[0]);
        *BEST
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }

    /// # Safety
    /// The path is among the [available](Self::available), and `job` is as its type says.
    pub(crate) unsafe fn run(self, job: &Job<'_>, dtype: DType) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => avx512::run(job, dtype),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => avx2::run(job, dtype),
                #[cfg(target_arch = "aarch64")]
                Self::Neon => neon::run(job, dtype),
                Self::Portable => portable::run(job, dtype),
            }
        }
    }
}
