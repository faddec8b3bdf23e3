//! Each call, in the form that UCC takes.

use std::ffi::c_void;

use cclkit_adaptor::{AllToAllV, Call, Collective, DType, Direction, Error, Op, Result, Transfer};

use crate::sys::*;

/// UCC's datatype and op, where its reduction meets the contract.
pub(crate) fn reduction(dtype: DType, op: Op) -> Result<(u32, ucc_reduction_op_t)> {
    let lacking = || {
        Error::unsupported(format!(
            "UCC does not compute {op} of {dtype} correctly, so the adaptor refuses it"
        ))
    };
    let datatype = match dtype {
        DType::I8 => UCC_DT_INT8,
        DType::U8 => UCC_DT_UINT8,
        DType::I32 => UCC_DT_INT32,
        DType::U32 => UCC_DT_UINT32,
        DType::I64 => UCC_DT_INT64,
        DType::U64 => UCC_DT_UINT64,
        DType::F32 => UCC_DT_FLOAT32,
        DType::F64 => UCC_DT_FLOAT64,
        // On the CPU it has no f16 or fp8, and it truncates bf16 where it should round.
        _ => return Err(lacking()),
    };
    let operation = match op {
        Op::Sum => UCC_OP_SUM,
        Op::Prod => UCC_OP_PROD,
        // UCC's are a bare comparison, so a NaN hides the values before it.
        Op::Max | Op::Min if dtype.is_float() => return Err(lacking()),
        Op::Max => UCC_OP_MAX,
        Op::Min => UCC_OP_MIN,
        _ => return Err(lacking()),
    };
    Ok((datatype, operation))
}

fn empty(coll_type: ucc_coll_type_t) -> ucc_coll_args {
    // SAFETY: it is a C struct, in which zero is valid for every field.
    let zeros = unsafe { std::mem::zeroed() };
    ucc_coll_args { mask: UCC_COLL_ARGS_FIELD_FLAGS.into(), coll_type, ..zeros }
}

fn buffer(start: *const c_void, count: usize, datatype: u32) -> ucc_coll_buffer_info {
    ucc_coll_buffer_info {
        buffer: start.cast_mut(),
        count: count as u64,
        datatype: datatype.into(),
        mem_type: UCC_MEMORY_TYPE_HOST,
    }
}

pub(crate) fn barrier() -> ucc_coll_args {
    empty(UCC_COLL_TYPE_BARRIER)
}

/// UCC's broadcast has only one buffer.
pub(crate) fn broadcast(start: *mut c_void, bytes: usize, root: usize) -> ucc_coll_args {
    let mut arguments = empty(UCC_COLL_TYPE_BCAST);
    (arguments.src.info, arguments.root) = (buffer(start, bytes, UCC_DT_UINT8), root as u64);
    arguments
}

/// UCC has no send or receive. A broadcast between two ranks of the team takes their place, and
/// never matches a collective of the whole team.
pub(crate) fn transfer(call: &Transfer, rank: usize) -> ucc_coll_args {
    let (sender, receiver) = match call.direction {
        Direction::Send => (rank, call.peer),
        Direction::Recv => (call.peer, rank),
    };
    let mut arguments = broadcast(call.buffer, call.bytes(), sender);
    arguments.mask |= u64::from(UCC_COLL_ARGS_FIELD_ACTIVE_SET);
    let pair = &mut arguments.active_set;
    (pair.start, pair.stride, pair.size) = (sender as u64, receiver as i64 - sender as i64, 2);
    arguments
}

pub(crate) fn collective(
    kind: ucc_coll_type_t,
    call: &Collective,
    (rank, ranks): (usize, usize),
) -> Result<ucc_coll_args> {
    let (count, (datatype, op)) = match call.call.reduces() {
        true => (call.count, reduction(call.dtype, call.op)?),
        false => (call.block_bytes(), (UCC_DT_UINT8, UCC_OP_SUM)),
    };
    let mut arguments = ucc_coll_args { op, root: call.root as u64, ..empty(kind) };
    let input = buffer(call.send, count * call.send_blocks(rank, ranks), datatype);
    let output_blocks = call.recv_blocks(rank, ranks);
    arguments.src.info = input;
    arguments.dst.info = buffer(call.recv, count * output_blocks, datatype);
    if output_blocks > 0 && call.is_in_place(rank) {
        arguments.flags = UCC_COLL_ARGS_FLAG_IN_PLACE.into();
        // In place, UCC takes the larger buffer as the output.
        if call.call == Call::ReduceScatter {
            arguments.dst.info = input;
        }
    }
    Ok(arguments)
}

/// The result points into `in_bytes`, which holds the counts and offsets of `call`.
pub(crate) fn all_to_all_v(call: &AllToAllV<'_>, in_bytes: &mut [Vec<u64>; 4]) -> ucc_coll_args {
    let bytes = |&elements: &usize| elements.wrapping_mul(call.dtype.size()) as u64;
    *in_bytes = [call.send_counts, call.send_offsets, call.recv_counts, call.recv_offsets]
        .map(|list| list.iter().map(bytes).collect());
    let [send_counts, send_offsets, recv_counts, recv_offsets] =
        in_bytes.each_mut().map(Vec::as_mut_ptr);
    let blocks = |buffer, counts, displacements| ucc_coll_buffer_info_v {
        buffer,
        counts,
        displacements,
        datatype: UCC_DT_UINT8.into(),
        mem_type: UCC_MEMORY_TYPE_HOST,
    };
    let mut arguments = empty(UCC_COLL_TYPE_ALLTOALLV);
    arguments.flags =
        (UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT).into();
    arguments.src.info_v = blocks(call.send.cast_mut(), send_counts, send_offsets);
    arguments.dst.info_v = blocks(call.recv, recv_counts, recv_offsets);
    arguments
}
