//! One collective on whole arrays, from Python's objects to the queue with no Python code between.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;

use cclkit::{Call, Collective, DType, Error, Op, Result};
use cclkit_bridge::Queue;
use pyo3::prelude::*;

use crate::array::{Array, tensor};
use crate::error::OrRaise;
use crate::interrupt::in_call;

type Sides<'a, 'py> = [&'a Bound<'py, PyAny>; 2];

/// A call with its arrays.
struct Arguments {
    call: Collective,
    /// Of the input and the output, on this rank.
    blocks: [usize; 2],
    /// An array that is both input and output is the output.
    arrays: [Option<Array>; 2],
}

/// For `cclkit.Communicator`.
#[inline]
pub(crate) fn any_arrays(
    queue: &Queue,
    kind: Call,
    sides: Sides<'_, '_>,
    root: i64,
    op: Op,
) -> PyResult<()> {
    let mut arguments = Arguments::new(queue, kind, root).or_raise()?;
    let is_root = kind == Call::Broadcast && arguments.blocks[0] > 0;
    arguments.describe(sides, |value, is_output| {
        let array =
            if is_root { Array::of_root(value, queue) } else { Array::of(value, is_output, queue) };
        array.map(Some)
    })?;
    let call = arguments.call(op, queue.comm.world_size());
    arguments.run(sides[0].py(), queue, &call.or_raise()?)
}

/// For the PyTorch backend. It does nothing and returns false unless the call is valid, on
/// [plain CPU tensors](tensor::on_cpu).
#[inline]
pub(crate) fn cpu_tensors(
    queue: &Queue,
    kind: Call,
    sides: Sides<'_, '_>,
    root: i64,
    op: Op,
) -> PyResult<bool> {
    let Ok(mut arguments) = Arguments::new(queue, kind, root) else { return Ok(false) };
    if !arguments.describe(sides, |value, _| tensor::on_cpu(value))? {
        return Ok(false);
    }
    let Ok(call) = arguments.call(op, queue.comm.world_size()) else { return Ok(false) };
    arguments.run(sides[0].py(), queue, &call).map(|()| true)
}

impl Arguments {
    #[inline]
    fn new(queue: &Queue, kind: Call, root: i64) -> Result<Self> {
        let (rank, ranks) = (queue.comm.rank(), queue.comm.world_size());
        let root = usize::try_from(root).ok().filter(|&root| root < ranks).ok_or_else(|| {
            Error::invalid_argument(format!("root {root} is out of range for {ranks} ranks"))
        })?;
        let call = Collective::new(kind, std::ptr::null(), std::ptr::null_mut(), 0, DType::U8)
            .with_root(root);
        let blocks = [call.send_blocks(rank, ranks), call.recv_blocks(rank, ranks)];
        Ok(Self { call, blocks, arrays: [None, None] })
    }

    /// Says whether `read` has taken each side that this rank uses.
    #[inline]
    fn describe(
        &mut self,
        [source, target]: Sides<'_, '_>,
        read: impl Fn(&Bound<'_, PyAny>, bool) -> PyResult<Option<Array>>,
    ) -> PyResult<bool> {
        let [sends, recvs] = self.blocks.map(|blocks| blocks > 0);
        for (side, value, is_read) in
            [(0, source, sends && !(recvs && source.is(target))), (1, target, recvs)]
        {
            if is_read {
                self.arrays[side] = read(value, side == 1)?;
                if self.arrays[side].is_none() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// A side that this rank does not use gets the other's array.
    #[inline]
    fn sides(&self) -> [&Array; 2] {
        let [send, recv] = self.arrays.each_ref().map(Option::as_ref);
        [send.or(recv), recv.or(send)].map(|side| side.expect("every rank has a buffer"))
    }

    #[inline]
    fn call(&self, op: Op, ranks: usize) -> Result<Collective> {
        let ([send, recv], [sends, recvs], kind) = (self.sides(), self.blocks, self.call.call);
        if send.element != recv.element {
            let text = format!("the input holds {}, and the output {}", send.element, recv.element);
            return Err(Error::invalid_argument(text));
        }
        if send.on_host != recv.on_host {
            let text = "some of the call's arrays are on the host, and some on the device";
            return Err(Error::invalid_argument(text));
        }
        let count = send.size.checked_div(sends).unwrap_or(recv.size);
        if sends > 0 && send.size != count * sends || recvs > 0 && recv.size != count * recvs {
            let text = format!(
                "{kind} at {ranks} ranks cannot take arrays of {} and {} elements",
                send.size, recv.size
            );
            return Err(Error::invalid_argument(text)
                .with_help(format!("they must hold {sends} and {recvs} blocks of equal size")));
        }
        let (dtype, width, op) = if kind.reduces() {
            send.element.as_arithmetic(op)?
        } else {
            let (dtype, width) = send.element.as_data();
            (dtype, width, Op::Sum)
        };
        let start =
            |array: &Array, blocks| pointer::<c_void>(if blocks > 0 { array.address } else { 0 });
        let call =
            Collective::new(kind, start(send, sends), start(recv, recvs), count * width, dtype);
        Ok(call.with_op(op).with_root(self.call.root))
    }

    #[inline]
    fn run(self, py: Python<'_>, queue: &Queue, call: &Collective) -> PyResult<()> {
        let on_host = self.sides()[0].on_host;
        // SAFETY: the arrays own the memory, and after an error the stream keeps them.
        in_call(py, &queue.comm, || unsafe { queue.run_one(call, on_host) }).inspect_err(|_| {
            // As Python objects, since the thread that drops them may hold locks and not the GIL.
            let held = self.arrays.map(|array| array.map(|array| Py::new(py, array)));
            // SAFETY: the stream is the queue's own.
            let _ = queue.own_stream().map(|stream| unsafe { stream.release_after_work(held) });
        })
    }
}
