//! avg and PreMulSum on a communicator of one rank.
//!
//! NCCL has a kernel of its own for them. It refuses fp8, and from 2.19 to 2.29.3 it can leave the
//! last elements unwritten (NVIDIA/nccl#1950).

use std::ffi::c_void;

use cclkit_adaptor::{Collective, CopyKind, DType, Error, Memcpy, Op, Result, tracing};
use cclkit_nccl_like::Vendor;

/// The kernel has a block for each of these, and 32 at most. It loses nothing of a whole number of
/// them, or of less than one.
const BLOCK_BYTES: usize = 16 << 10;

const MOST_STAGED: usize = 4 << 20;

/// # Safety
/// As for `Vendor::on_one_rank`.
pub(crate) unsafe fn collective(
    gpu: &impl Vendor,
    call: Collective,
    stream: *mut c_void,
    library: &dyn Fn(Collective) -> Result<()>,
) -> Result<()> {
    match call.op {
        _ if !call.call.reduces() => library(call),
        Op::Avg => library(call.with_op(Op::Sum)),
        // SAFETY: the caller's promise.
        Op::PreMulSum if is_fp8(call.dtype) => unsafe { scale_on_host(gpu, call, stream) },
        Op::PreMulSum => {
            let body = call.count - call.count % (BLOCK_BYTES / call.dtype.size());
            let parts = [part(call, 0, body), part(call, body, call.count - body)];
            parts.into_iter().filter(|part| part.count > 0).try_for_each(library)
        }
        _ => library(call),
    }
}

fn part(mut call: Collective, first: usize, count: usize) -> Collective {
    let skipped = first * call.dtype.size();
    call.send = call.send.wrapping_byte_add(skipped);
    call.recv = call.recv.wrapping_byte_add(skipped);
    call.count = count;
    call
}

/// # Safety
/// As above, and an element is one byte.
unsafe fn scale_on_host(gpu: &impl Vendor, call: Collective, stream: *mut c_void) -> Result<()> {
    // SAFETY: the caller vouches for the stream.
    if unsafe { gpu.is_capturing(stream) }? {
        let cause =
            format!("NCCL cannot scale {} on one rank, so this cannot be captured", call.dtype);
        return Err(Error::unsupported(cause).with_help("make this call outside the capture"));
    }
    tracing::debug!(
        "NCCL cannot scale {} on one rank, so the data is copied through host memory",
        call.dtype
    );
    let factor = call.factor.to_f64(call.dtype);
    for first in (0..call.count).step_by(MOST_STAGED) {
        let Collective { send, recv, count, dtype, .. } =
            part(call, first, MOST_STAGED.min(call.count - first));
        let (mut input, mut output) = (vec![0u8; count], vec![0u8; count]);
        // SAFETY: the driver is done with pageable memory when a copy returns.
        unsafe {
            gpu.copy(
                Memcpy::new(CopyKind::ToHost, input.as_mut_ptr().cast(), send, count),
                stream,
            )?;
            cclkit_reduce::scale(&mut output, &input, dtype, factor);
            gpu.copy(Memcpy::new(CopyKind::ToDevice, recv, output.as_ptr().cast(), count), stream)?;
        }
    }
    Ok(())
}

pub(crate) fn is_fp8(dtype: DType) -> bool {
    matches!(dtype, DType::F8E4M3 | DType::F8E5M2)
}
