//! Vectorised reductions on host memory, for every dtype and op, at any alignment.
//!
//! Hosts, adaptors and benchmarks share them, so it may depend only on `cclkit-adaptor`.
//!
//! Inputs are folded in the order given, so a result never depends on timing.
//!
//! - Integers wrap, and their avg truncates toward zero.
//! - f16, bf16 and fp8 accumulate in f32 and round once, to nearest even. A finite result that is
//!   too large for fp8 saturates, as CUDA's conversions do.
//! - min and max pass over a NaN, unless every input is one.
//!
//! ```
//! use cclkit_adaptor::{DType, Op};
//!
//! let mut out = [0; 3];
//! cclkit_reduce::reduce(&mut out, &[&[1, 2, 200], &[10, 20, 100]], DType::U8, Op::Sum, &[]);
//! assert_eq!(out, [11, 22, 44]);
//! ```

mod api;
mod element;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod hardware_f16;
mod kernel;
mod narrow;
mod path;
#[cfg(test)]
mod tests;

pub use api::{divide, path_name, reduce, reduce_raw, scale, scale_raw};
