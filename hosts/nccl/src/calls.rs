//! Collectives, messages, and PreMulSum ops.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

use cclkit::{Call, Collective, DType, Error, Op, Result, Transfer};
use cclkit_bridge::{Operation, given, scalar};

use crate::comm::{COMMS, Comm, Factor, Value, natural};
use crate::group;

const SUM: c_int = 0;
/// Below it are the ops that cclkit numbers as NCCL does.
const FIRST_MADE_OP: c_int = 5;
const SCALAR_ON_DEVICE: c_int = 0;
const SCALAR_ON_HOST: c_int = 1;

#[inline]
fn dtype(code: c_int) -> Result<DType> {
    DType::from_code(natural(code, "dtype")? as u32)
}

fn unknown_op(op: c_int) -> Error {
    Error::invalid_argument(format!(
        "the reduction op {op} is neither built in nor an existing op of this communicator"
    ))
}

#[inline]
fn with_op(call: Collective, op: c_int, comm: &Comm) -> Result<Operation> {
    if (SUM..FIRST_MADE_OP).contains(&op) {
        return Ok(Operation::Collective(call.with_op(Op::from_code(op as u32)?)));
    }
    let factor = comm.factors.lock().get(&op).copied().ok_or_else(|| unknown_op(op))?;
    if factor.dtype != call.dtype {
        let text =
            format!("the reduction op {op} was made for {}, not for {}", factor.dtype, call.dtype);
        return Err(Error::invalid_argument(text));
    }
    Ok(match factor.value {
        Value::Known(value) => Operation::Collective(call.with_factor(value)),
        Value::OnDevice(address) => {
            Operation::ScaledFromDevice(call.with_op(Op::PreMulSum), address)
        }
    })
}

/// # Safety
/// The buffers and the stream are as NCCL requires.
#[inline]
unsafe fn submit(
    comm: usize,
    stream: usize,
    describe: impl FnOnce(&Comm) -> Result<Operation>,
) -> Result<()> {
    group::noting_failure(|| {
        let comm = COMMS.get(comm)?;
        let ready = comm.usable()?;
        // SAFETY: the caller's promise.
        unsafe { group::add_call(&ready.member, describe(&comm)?, ready.order(stream)?) }
    })
}

#[inline]
fn collective(
    call: Call,
    (send, recv, count, code): (*const c_void, *mut c_void, usize, c_int),
    op: c_int,
    root: c_int,
) -> impl FnOnce(&Comm) -> Result<Operation> {
    move |comm| {
        let call = Collective::new(call, send, recv, count, dtype(code)?);
        with_op(call.with_root(natural(root, "root")?), op, comm)
    }
}

/// Exports collectives that take NCCL's usual arguments, and an op or a root where they list one.
macro_rules! collectives {
    ($($name:ident = $call:ident $(with $op:ident)? $(at $root:ident)?;)+) => {
        exports!($(
            fn $name(
                send: *const c_void,
                recv: *mut c_void,
                count: usize,
                code: c_int,
                $($op: c_int,)?
                $($root: c_int,)?
                comm: usize,
                stream: usize,
            ) -> Result<()> {
                // The one given, or else the default.
                let (op, root) = ([$($op,)? SUM][0], [$($root,)? 0][0]);
                let call = collective(Call::$call, (send, recv, count, code), op, root);
                // SAFETY: the caller's promise.
                unsafe { submit(comm, stream, call) }
            }
        )+);
    };
}

collectives! {
    ncclAllReduce = AllReduce with op;
    ncclReduce = Reduce with op at root;
    ncclBroadcast = Broadcast at root;
    ncclAllGather = AllGather;
    ncclReduceScatter = ReduceScatter with op;
    ncclAlltoAll = AllToAll;
    ncclGather = Gather at root;
    ncclScatter = Scatter at root;
}

exports!(
    fn ncclBcast(
        buffer: *mut c_void,
        count: usize,
        dtype: c_int,
        root: c_int,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        let call = collective(Call::Broadcast, (buffer, buffer, count, dtype), SUM, root);
        // SAFETY: the caller's promise.
        unsafe { submit(comm, stream, call) }
    }

    fn ncclSend(
        buffer: *const c_void,
        count: usize,
        code: c_int,
        peer: c_int,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        let transfer = || Ok(Transfer::send(buffer, count, dtype(code)?, natural(peer, "peer")?));
        // SAFETY: the caller's promise.
        unsafe { submit(comm, stream, |_| transfer().map(Operation::Transfer)) }
    }

    fn ncclRecv(
        buffer: *mut c_void,
        count: usize,
        code: c_int,
        peer: c_int,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        let transfer = || Ok(Transfer::recv(buffer, count, dtype(code)?, natural(peer, "peer")?));
        // SAFETY: the caller's promise.
        unsafe { submit(comm, stream, |_| transfer().map(Operation::Transfer)) }
    }

    fn ncclRedOpCreatePreMulSum(
        op: Option<&mut c_int>,
        factor: *const c_void,
        code: c_int,
        residence: c_int,
        comm: usize,
    ) -> Result<()> {
        // One count for all communicators, so that each refuses the others' ops.
        static MADE: AtomicI32 = AtomicI32::new(0);
        let (op, comm, dtype) = (given(op, "op")?, COMMS.get(comm)?, dtype(code)?);
        let value = match residence {
            // SAFETY: the caller's promise.
            SCALAR_ON_HOST => Value::Known(unsafe { scalar(factor, dtype, "scalar") }?),
            SCALAR_ON_DEVICE => {
                Value::OnDevice(given((!factor.is_null()).then_some(factor as usize), "scalar")?)
            }
            _ => {
                return Err(Error::invalid_argument(format!(
                    "{residence} is not a valid ncclScalarResidence_t"
                )));
            }
        };
        *op = FIRST_MADE_OP + MADE.fetch_add(1, Ordering::Relaxed).rem_euclid(1 << 30);
        comm.factors.lock().insert(*op, Factor { dtype, value });
        Ok(())
    }

    fn ncclRedOpDestroy(op: c_int, comm: usize) -> Result<()> {
        COMMS.get(comm)?.factors.lock().remove(&op).map(drop).ok_or_else(|| {
            Error::invalid_argument(format!(
                "the reduction op {op} is not one that was made on this communicator"
            ))
        })
    }
);
