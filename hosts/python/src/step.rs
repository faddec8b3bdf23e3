//! Makes the queue's steps from Python's numbers.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;

use cclkit::{Call, Collective, DType, Op, Result, Scalar, Transfer};
use cclkit_bridge::{Blocks, Operation, View};
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::hook::hook;

#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct Step(pub(crate) cclkit_bridge::Step);

/// A tensor's address, the bytes of an element, each dimension's count and stride in bytes, and
/// whether it is written.
type Strided = (usize, usize, Vec<(usize, usize)>, bool);

#[pymethods]
impl Step {
    #[getter]
    fn name(&self) -> &'static str {
        self.0.operation.signature().0.name()
    }

    /// The same step, with what the framework does for it right before and right after.
    fn with_hooks(
        &self,
        before: Option<Py<PyAny>>,
        after: Option<Py<PyAny>>,
        kernels: Option<usize>,
        touched: Vec<Strided>,
    ) -> Self {
        let view = |(start, bytes, dimensions, writes)| View::new(start, bytes, dimensions, writes);
        let (before, after) = (before.map(hook), after.map(hook));
        let views = touched.into_iter().map(view).collect();
        Self(cclkit_bridge::Step {
            operation: self.0.operation.clone(),
            before,
            after,
            kernels,
            views,
        })
    }
}

/// `factor` holds the bits of one element.
#[pyfunction]
#[pyo3(signature = (call, send, recv, count, dtype, op=0, root=0, factor=0))]
#[expect(clippy::too_many_arguments, reason = "plain numbers are the cheapest to pass from Python")]
pub(crate) fn collective(
    call: u32,
    send: usize,
    recv: usize,
    count: usize,
    dtype: u32,
    op: u32,
    root: usize,
    factor: u64,
) -> PyResult<Step> {
    let (call, dtype) = (Call::from_code(call).or_raise()?, DType::from_code(dtype).or_raise()?);
    let call = Collective::new(call, pointer::<c_void>(send), pointer(recv), count, dtype)
        .with_factor(Scalar::from_bits(factor))
        .with_op(Op::from_code(op).or_raise()?)
        .with_root(root);
    Ok(Step(Operation::Collective(call).into()))
}

#[pyfunction]
pub(crate) fn all_to_all_v(
    send: usize,
    send_counts: Vec<usize>,
    recv: usize,
    recv_counts: Vec<usize>,
    dtype: u32,
) -> PyResult<Step> {
    let operation = Operation::AllToAllV {
        send: Blocks { start: send, counts: send_counts },
        recv: Blocks { start: recv, counts: recv_counts },
        dtype: DType::from_code(dtype).or_raise()?,
    };
    Ok(Step(operation.into()))
}

/// Each message is: whether it is sent, its address, count, dtype and peer.
#[pyfunction]
pub(crate) fn transfers(messages: Vec<(bool, usize, usize, u32, usize)>) -> PyResult<Step> {
    let transfer = |(is_send, start, count, dtype, peer)| {
        let (start, dtype) = (pointer::<c_void>(start), DType::from_code(dtype)?);
        Ok(if is_send {
            Transfer::send(start, count, dtype, peer)
        } else {
            Transfer::recv(start, count, dtype, peer)
        })
    };
    let transfers = messages.into_iter().map(transfer).collect::<Result<_>>();
    Ok(Step(Operation::of_transfers(transfers.or_raise()?).into()))
}

#[pyfunction]
pub(crate) fn barrier() -> Step {
    Step(Operation::Barrier.into())
}
