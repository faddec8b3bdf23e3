//! Finds the address, length and dtype of a Python array, by the quickest way that it offers.

mod buffer;
mod description;
mod dlpack;
mod element;
pub(crate) mod tensor;

use cclkit::Error;
use cclkit_bridge::Queue;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

pub(crate) use self::description::Array;
use self::description::Owner;
use crate::error::OrRaise;

impl Array {
    /// Device memory must be of the queue's device, and is ordered on the queue's own stream.
    #[inline]
    pub(crate) fn of(value: &Bound<'_, PyAny>, is_output: bool, queue: &Queue) -> PyResult<Self> {
        if tensor::is_tensor(value)? {
            let plain = if tensor::requires_grad(value)? { None } else { tensor::on_cpu(value)? };
            return plain.map_or_else(|| dlpack::read(value, is_output, queue), Ok);
        }
        match buffer::Export::of(value) {
            Ok(export) => Self::from_export(export, is_output).or_raise(),
            Err(_) if value.hasattr("__dlpack__")? => dlpack::read(value, is_output, queue),
            Err(cause) => {
                let (name, cause) = (value.get_type().name()?, cause.value(value.py()));
                let text = format!("this {name} has neither a buffer nor __dlpack__: {cause}");
                Err(Error::invalid_argument(text).with_help("pass an array, such as NumPy's"))
                    .or_raise()
            }
        }
    }

    /// For the root of a broadcast, whose adaptor may write the same values back. So a read-only
    /// buffer is copied.
    pub(crate) fn of_root(value: &Bound<'_, PyAny>, queue: &Queue) -> PyResult<Self> {
        let array = Self::of(value, false, queue)?;
        if !matches!(&array.owner, Owner::Buffer(export) if export.is_read_only()) {
            return Ok(array);
        }
        let copy = Self::of(PyByteArray::from(value)?.as_any(), true, queue)?;
        Ok(Self { size: array.size, element: array.element, ..copy })
    }
}
