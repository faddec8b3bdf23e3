//! The collectives of `cclkit.Communicator`. A method in Python would take longer than a small call.

use cclkit::{Call, Error, Op};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::communicator::Communicator;
use crate::error::OrRaise;
use crate::on_arrays::any_arrays;

const OPS: [Op; 5] = [Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];

type Value<'a, 'py> = &'a Bound<'py, PyAny>;

/// The base class, which holds the communicator.
#[pyclass(frozen, subclass, module = "cclkit._native")]
pub(crate) struct Collectives(PyOnceLock<Py<Communicator>>);

impl Collectives {
    #[inline]
    fn run(
        &self,
        call: Call,
        sides: [Value<'_, '_>; 2],
        root: i64,
        op: Option<&str>,
    ) -> PyResult<()> {
        let op = op.map_or(Ok(Op::Sum), parse_op).or_raise()?;
        any_arrays(&*self._comm(sides[0].py())?.get().open()?, call, sides, root, op)
    }
}

fn parse_op(given: &str) -> cclkit::Result<Op> {
    OPS.into_iter().find(|op| op.name().eq_ignore_ascii_case(given.trim())).ok_or_else(|| {
        Error::invalid_argument(format!("unknown op '{given}'"))
            .with_help(format!("use one of: {}", OPS.map(Op::name).join(", ")))
    })
}

#[pymethods]
impl Collectives {
    /// The arguments are for the subclass's `__init__`.
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self(PyOnceLock::new())
    }

    #[getter(_comm)]
    fn _comm(&self, py: Python<'_>) -> PyResult<&Py<Communicator>> {
        self.0
            .get(py)
            .ok_or_else(|| {
                Error::invalid_argument("the communicator has not joined the other ranks yet")
            })
            .or_raise()
    }

    fn _hold(&self, py: Python<'_>, comm: Py<Communicator>) -> PyResult<()> {
        self.0
            .set(py, comm)
            .map_err(|_| {
                Error::invalid_argument(
                    "the communicator has joined already, and cannot join twice",
                )
            })
            .or_raise()
    }

    /// Every rank gets the reduction of all arrays, in `out` or else in place.
    #[pyo3(signature = (array, out=None, *, op=None), text_signature = "($self, array, out=None, *, op='sum')")]
    fn all_reduce(
        &self,
        array: Value<'_, '_>,
        out: Option<Value<'_, '_>>,
        op: Option<&str>,
    ) -> PyResult<()> {
        self.run(Call::AllReduce, [array, out.unwrap_or(array)], 0, op)
    }

    /// The root gets the reduction of all arrays, in `out` or else in place.
    #[pyo3(signature = (array, out=None, *, root, op="sum"))]
    fn reduce(
        &self,
        array: Value<'_, '_>,
        out: Option<Value<'_, '_>>,
        root: i64,
        op: &str,
    ) -> PyResult<()> {
        self.run(Call::Reduce, [array, out.unwrap_or(array)], root, Some(op))
    }

    /// Every rank's array becomes the root's.
    #[pyo3(signature = (array, *, root))]
    fn broadcast(&self, array: Value<'_, '_>, root: i64) -> PyResult<()> {
        self.run(Call::Broadcast, [array, array], root, None)
    }

    /// Every rank's `out` gets all arrays, in rank order.
    fn all_gather(&self, array: Value<'_, '_>, out: Value<'_, '_>) -> PyResult<()> {
        self.run(Call::AllGather, [array, out], 0, None)
    }

    /// Rank r's `out` gets block r of the reduction of all arrays.
    #[pyo3(signature = (array, out, *, op="sum"))]
    fn reduce_scatter(&self, array: Value<'_, '_>, out: Value<'_, '_>, op: &str) -> PyResult<()> {
        self.run(Call::ReduceScatter, [array, out], 0, Some(op))
    }

    /// The root's `out` gets all arrays, in rank order.
    #[pyo3(signature = (array, out=None, *, root))]
    fn gather(&self, array: Value<'_, '_>, out: Option<Value<'_, '_>>, root: i64) -> PyResult<()> {
        self.run(
            Call::Gather,
            [array, out.unwrap_or(&array.py().None().into_bound(array.py()))],
            root,
            None,
        )
    }

    /// Rank r's `out` gets block r of the root's array. Other ranks may pass None for it.
    #[pyo3(signature = (array, out, *, root))]
    fn scatter(&self, array: Value<'_, '_>, out: Value<'_, '_>, root: i64) -> PyResult<()> {
        self.run(Call::Scatter, [array, out], root, None)
    }

    /// Rank r's `out` gets block r of each array, in rank order.
    fn all_to_all(&self, array: Value<'_, '_>, out: Value<'_, '_>) -> PyResult<()> {
        self.run(Call::AllToAll, [array, out], 0, None)
    }
}
