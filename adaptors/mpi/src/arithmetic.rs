//! Which of MPI's reductions meet the contract.

use std::ffi::c_int;

use cclkit_adaptor::{DType, Error, Op, Result, tracing};
use cclkit_mpi_runtime::sys::{Constants, Handle};
use cclkit_mpi_runtime::{Mpi, call};

/// Elements in a trial: several of the widest vectors, and a tail of each narrower width.
const TRIAL_COUNT: usize = 511;

/// MPI's datatype and op, where it has them.
pub(crate) fn handles(mpi: &Constants, dtype: DType, op: Op) -> Result<(Handle, Handle)> {
    let lacking = || Error::unsupported(format!("MPI has no {op} reduction of {dtype} values"));
    let datatype = match dtype {
        DType::I8 => mpi.MPI_INT8_T,
        DType::U8 => mpi.MPI_UINT8_T,
        DType::I32 => mpi.MPI_INT32_T,
        DType::U32 => mpi.MPI_UINT32_T,
        DType::I64 => mpi.MPI_INT64_T,
        DType::U64 => mpi.MPI_UINT64_T,
        DType::F32 => mpi.MPI_FLOAT,
        DType::F64 => mpi.MPI_DOUBLE,
        _ => return Err(lacking()),
    };
    let operation = match op {
        Op::Sum => mpi.MPI_SUM,
        Op::Prod => mpi.MPI_PROD,
        // MPI's are a bare comparison, so a NaN hides the values before it.
        Op::Max | Op::Min if dtype.is_float() => return Err(lacking()),
        Op::Max => mpi.MPI_MAX,
        Op::Min => mpi.MPI_MIN,
        _ => return Err(lacking()),
    };
    Ok((datatype, operation))
}

/// The reductions that this library gets right on this CPU. Releases have saturated integer sums
/// in their vector code, and compared unsigned integers as signed, so integers are tried first.
pub(crate) fn trusted(mpi: &'static Mpi) -> Result<Vec<(DType, Op)>> {
    let (work, mut trusted) = (mpi.begin()?, Vec::new());
    for (&dtype, &op) in
        DType::KNOWN.iter().flat_map(|dtype| Op::KNOWN.iter().map(move |op| (dtype, op)))
    {
        let Ok((datatype, operation)) = handles(mpi.constants(), dtype, op) else { continue };
        let fold = |input: &[u64], output: &mut [u64]| {
            let (input, output) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
            // SAFETY: both hold `TRIAL_COUNT` elements of the widest dtype.
            unsafe {
                call!(
                    work,
                    MPI_Reduce_local(input, output, TRIAL_COUNT as c_int, datatype, operation)
                )
            }
        };
        if dtype.is_float() || passes_trial(dtype, op, fold)? {
            trusted.push((dtype, op));
        } else {
            tracing::info!(
                "{} gets {op} of {dtype} wrong, so it is not used",
                mpi.library.version()
            );
        }
    }
    Ok(trusted)
}

fn passes_trial(
    dtype: DType,
    op: Op,
    fold: impl FnOnce(&[u64], &mut [u64]) -> Result<()>,
) -> Result<bool> {
    let [input, mut output] = [0x9e37_79b9_7f4a_7c15u64, 0xd1b5_4a32_d192_ed03].map(|step| {
        (1..=TRIAL_COUNT as u64).map(|index| index.wrapping_mul(step)).collect::<Vec<_>>()
    });
    let bytes = |words: &[u64]| -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).take(TRIAL_COUNT * dtype.size()).collect()
    };
    let mut expected = bytes(&output);
    cclkit_reduce::reduce(&mut expected, &[&bytes(&input), &bytes(&output)], dtype, op, &[]);
    fold(&input, &mut output)?;
    Ok(bytes(&output) == expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(dtype: DType, op: Op, combine: impl Fn(u64, u64) -> u64) -> bool {
        let fold = |input: &[u64], output: &mut [u64]| {
            input.iter().zip(output).for_each(|(input, output)| *output = combine(*input, *output));
            Ok(())
        };
        passes_trial(dtype, op, fold).unwrap()
    }

    #[test]
    fn the_trial_tells_a_saturating_sum_and_a_signed_comparison_from_the_right_ones() {
        assert!(passes(DType::U64, Op::Sum, u64::wrapping_add));
        assert!(!passes(DType::U64, Op::Sum, u64::saturating_add));
        assert!(passes(DType::U64, Op::Max, u64::max));
        assert!(!passes(DType::U64, Op::Max, |a, b| (a as i64).max(b as i64) as u64));
    }
}
