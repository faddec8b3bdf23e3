//! The public functions, and their checks.

use cclkit_adaptor::{DType, Op, Scalar};

use crate::kernel::{Job, Work};
use crate::path::Path;

/// The instructions that this CPU gets: `avx512`, `avx2`, `neon` or `portable`.
#[doc(hidden)]
pub fn path_name() -> &'static str {
    Path::best().name()
}

/// Combines `inputs`, which are in rank order, into `out`.
///
/// [`Op::PreMulSum`] takes one of `factors` per input, and the other ops ignore them.
/// [`Op::Avg`] divides by the number of inputs.
///
/// # Panics
/// If there is no input, a factor is missing, or the buffers are not all of one length in whole
/// elements.
pub fn reduce(out: &mut [u8], inputs: &[&[u8]], dtype: DType, op: Op, factors: &[Scalar]) {
    let count = shared_count(out, inputs, dtype);
    let inputs: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
    // SAFETY: every slice holds `count` elements, and `out` is borrowed alone.
    unsafe { reduce_raw(out.as_mut_ptr(), &inputs, count, dtype, op, factors) }
}

/// [`reduce`] on `count` elements, where `out` may be one of the inputs. It does not allocate.
///
/// # Safety
/// Every pointer is valid for `count` elements. Each input is `out` itself or lies apart from it.
///
/// # Panics
/// If there is no input, or a factor is missing.
#[inline]
pub unsafe fn reduce_raw(
    out: *mut u8,
    inputs: &[*const u8],
    count: usize,
    dtype: DType,
    op: Op,
    factors: &[Scalar],
) {
    assert!(!inputs.is_empty(), "a reduction needs an input");
    assert!(op != Op::PreMulSum || factors.len() == inputs.len(), "each input needs one factor");
    let job = Job { out, inputs, count, work: Work::Reduce(op, factors) };
    // SAFETY: the CPU has the best path, and the caller vouches for the buffers.
    unsafe { Path::best().run(&job, dtype) }
}

/// Multiplies `input` by `factor` into `out`. For all dtypes but f64, the factor is rounded to f32.
///
/// # Panics
/// If `dtype` is an integer, or the buffers are not of one length in whole elements.
pub fn scale(out: &mut [u8], input: &[u8], dtype: DType, factor: f64) {
    let count = shared_count(out, &[input], dtype);
    // SAFETY: both slices hold `count` elements, and `out` is borrowed alone.
    unsafe { scale_raw(out.as_mut_ptr(), input.as_ptr(), count, dtype, factor) }
}

/// [`scale`] on `count` elements, where `out` may be the input.
///
/// # Safety
/// Both pointers are valid for `count` elements, and are equal or lie apart.
///
/// # Panics
/// If `dtype` is an integer.
pub unsafe fn scale_raw(out: *mut u8, input: *const u8, count: usize, dtype: DType, factor: f64) {
    assert!(dtype.is_float(), "only floats can be scaled, not {dtype}");
    // Rounding to bf16 relies on NaNs having no bits in their lower half.
    let factor = if factor.is_nan() { f64::NAN } else { factor };
    let job = Job { out, inputs: &[input], count, work: Work::Scale(factor) };
    // SAFETY: the CPU has the best path, and the caller vouches for the buffers.
    unsafe { Path::best().run(&job, dtype) }
}

/// Divides `input` into `out`. Floats are [scaled](scale) by the reciprocal, and integers truncate.
#[doc(hidden)]
pub fn divide(out: &mut [u8], input: &[u8], dtype: DType, divisor: usize) {
    let count = shared_count(out, &[input], dtype);
    let work =
        if dtype.is_float() { Work::Scale(1.0 / divisor as f64) } else { Work::Divide(divisor) };
    let job = Job { out: out.as_mut_ptr(), inputs: &[input.as_ptr()], count, work };
    // SAFETY: the CPU has the best path, and both slices hold `count` elements.
    unsafe { Path::best().run(&job, dtype) }
}

fn shared_count(out: &[u8], inputs: &[&[u8]], dtype: DType) -> usize {
    let bytes = out.len();
    assert!(
        bytes.is_multiple_of(dtype.size()),
        "{bytes} bytes are not a whole number of {dtype} elements"
    );
    assert!(inputs.iter().all(|input| input.len() == bytes), "the buffers differ in length");
    bytes / dtype.size()
}
