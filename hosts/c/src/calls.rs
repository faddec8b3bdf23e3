//! Collectives and messages. Their arguments mean what NCCL's do.

use std::ffi::{c_char, c_void};

use cclkit::{AllToAllV, Call, Collective, DType, Direction, Error, Op, Result, Transfer};
use cclkit_adaptor::abi::cclkit_status;
use cclkit_bridge::{array, given, scalar};

use crate::comm::cclkit_comm;
use crate::status::answer;
use crate::stream::cclkit_stream;

/// One send or receive of a batch. It is passed in arrays, so it never grows.
#[repr(C)]
pub struct cclkit_message {
    /// Device memory, which a send only reads.
    pub buffer: *mut c_void,
    /// Elements in the message.
    pub count: usize,
    /// A CCLKIT_DTYPE_*.
    pub dtype: u32,
    /// A CCLKIT_DIRECTION_*.
    pub direction: u32,
    /// The other rank.
    pub peer: u32,
}

impl cclkit_message {
    fn read(&self) -> Result<Transfer> {
        let (dtype, peer) = (DType::from_code(self.dtype)?, self.peer as usize);
        Ok(match Direction::from_code(self.direction)? {
            Direction::Send => Transfer::send(self.buffer, self.count, dtype, peer),
            Direction::Recv => Transfer::recv(self.buffer, self.count, dtype, peer),
        })
    }
}

#[inline]
fn describe(
    call: Call,
    (send, recv, count, dtype): (*const c_void, *mut c_void, usize, u32),
    op: u32,
    root: u32,
) -> Result<Collective> {
    let call = Collective::new(call, send, recv, count, DType::from_code(dtype)?);
    match Op::from_code(op)? {
        Op::PreMulSum => Err(Error::invalid_argument("premulsum needs a factor")
            .with_help("make this call through cclkit_comm_premulsum, which takes the factor")),
        op => Ok(call.with_op(op).with_root(root as usize)),
    }
}

/// # Safety
/// The buffers are as the header's opening says.
#[inline]
unsafe fn collective(
    comm: Option<&cclkit_comm>,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
    call: impl FnOnce() -> Result<Collective>,
) -> cclkit_status {
    answer(error, || {
        let (comm, stream) = (&given(comm, "comm")?.0, &given(stream, "stream")?.0);
        // SAFETY: the caller's promise.
        unsafe { comm.raw().collective(&call()?, stream) }
    })
}

/// Every rank gets the reduction of all inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_all_reduce(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    op: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::AllReduce, (send, recv, count, dtype), op, 0);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// The root gets the reduction of all inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_reduce(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    op: u32,
    root: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::Reduce, (send, recv, count, dtype), op, root);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// Every rank gets the root's input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_broadcast(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    root: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::Broadcast, (send, recv, count, dtype), 0, root);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// Every rank gets each rank's `count` elements, in rank order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_all_gather(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::AllGather, (send, recv, count, dtype), 0, 0);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// Rank r gets block r, of `count` elements, of the reduction of all inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_reduce_scatter(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    op: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::ReduceScatter, (send, recv, count, dtype), op, 0);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// Rank r gets block r, of `count` elements, of each input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_all_to_all(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::AllToAll, (send, recv, count, dtype), 0, 0);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// The root gets each rank's `count` elements, in rank order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_gather(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    root: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::Gather, (send, recv, count, dtype), 0, root);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// Rank r gets block r, of `count` elements, of the root's input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_scatter(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    root: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || describe(Call::Scatter, (send, recv, count, dtype), 0, root);
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// A CCLKIT_CALL_ALL_REDUCE, _REDUCE or _REDUCE_SCATTER that sums, after each rank has multiplied
/// its input by its own `factor`: one element of `dtype`, in host memory, which is read at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_premulsum(
    comm: Option<&cclkit_comm>,
    call: u32,
    send: *const c_void,
    recv: *mut c_void,
    count: usize,
    dtype: u32,
    factor: *const c_void,
    root: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    let call = || {
        let call = describe(Call::from_code(call)?, (send, recv, count, dtype), 0, root)?;
        if !call.call.reduces() {
            return Err(Error::invalid_argument(format!(
                "{} does not reduce, so it takes no reduction op or factor",
                call.call
            )));
        }
        // SAFETY: the caller's promise.
        let factor = unsafe { scalar(factor, call.dtype, "factor") }?;
        Ok(call.with_factor(factor))
    };
    // SAFETY: the caller's promise.
    unsafe { collective(comm, stream, error, call) }
}

/// An all-to-all whose blocks differ in size. Each list has one entry per rank, in elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_all_to_all_v(
    comm: Option<&cclkit_comm>,
    send: *const c_void,
    send_counts: *const usize,
    send_offsets: *const usize,
    recv: *mut c_void,
    recv_counts: *const usize,
    recv_offsets: *const usize,
    dtype: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, stream) = (&given(comm, "comm")?.0, &given(stream, "stream")?.0);
        // SAFETY: the caller's promise.
        let list = |first, name| unsafe { array(first, comm.world_size(), name) };
        let call = AllToAllV::new(
            (send, list(send_counts, "send_counts")?, list(send_offsets, "send_offsets")?),
            (recv, list(recv_counts, "recv_counts")?, list(recv_offsets, "recv_offsets")?),
            DType::from_code(dtype)?,
        );
        // SAFETY: the caller's promise.
        unsafe { comm.raw().all_to_all_v(&call, stream) }
    })
}

/// Sends to another rank. It may wait for the receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_send(
    comm: Option<&cclkit_comm>,
    buffer: *const c_void,
    count: usize,
    dtype: u32,
    peer: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, stream) = (&given(comm, "comm")?.0, &given(stream, "stream")?.0);
        let transfer = Transfer::send(buffer, count, DType::from_code(dtype)?, peer as usize);
        // SAFETY: the caller's promise.
        unsafe { comm.raw().transfer(&transfer, stream) }
    })
}

/// Receives from another rank. Messages between two ranks match in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_recv(
    comm: Option<&cclkit_comm>,
    buffer: *mut c_void,
    count: usize,
    dtype: u32,
    peer: u32,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, stream) = (&given(comm, "comm")?.0, &given(stream, "stream")?.0);
        let transfer = Transfer::recv(buffer, count, DType::from_code(dtype)?, peer as usize);
        // SAFETY: the caller's promise.
        unsafe { comm.raw().transfer(&transfer, stream) }
    })
}

/// Sends and receives that progress together. A message to this rank needs its receive among them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_batch(
    comm: Option<&cclkit_comm>,
    messages: *const cclkit_message,
    count: usize,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, stream) = (&given(comm, "comm")?.0, &given(stream, "stream")?.0);
        // SAFETY: the caller's promise.
        let messages = unsafe { array(messages, count, "messages") }?;
        let transfers = messages.iter().map(cclkit_message::read).collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller's promise.
        unsafe { comm.raw().batch(&transfers, stream) }
    })
}

/// Holds back the stream until every rank's has got here. Sync it to hold back the caller too.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_barrier(
    comm: Option<&cclkit_comm>,
    stream: Option<&cclkit_stream>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || given(comm, "comm")?.0.barrier(&given(stream, "stream")?.0))
}
