//! The address, length and dtype of a Python array.

mod buffer;
mod dlpack;
mod element;
pub(crate) mod tensor;

use cclkit::Error;
use cclkit_bridge::Queue;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

pub(crate) use self::element::Element;
use crate::error::OrRaise;

/// It keeps the memory alive.
#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct Array {
    #[pyo3(get)]
    pub(crate) address: usize,
    /// In elements.
    #[pyo3(get)]
    pub(crate) size: usize,
    pub(crate) element: Element,
    #[pyo3(get)]
    pub(crate) on_host: bool,
    owner: Owner,
}

enum Owner {
    Object(#[expect(dead_code, reason = "it is only held")] Py<PyAny>),
    Buffer(buffer::Export),
}

#[pymethods]
impl Array {
    #[getter]
    fn dtype(&self) -> String {
        self.element.to_string()
    }

    /// The code of a dtype that moves it, and how many of those make one element.
    fn as_data(&self) -> (u32, usize) {
        let (dtype, width) = self.element.as_data();
        (dtype.code(), width)
    }
}

impl Array {
    /// Device memory must be of the queue's device, and is ordered on the queue's own stream.
    #[inline]
    pub(crate) fn of(value: &Bound<'_, PyAny>, is_output: bool, queue: &Queue) -> PyResult<Self> {
        if tensor::is_tensor(value)? {
            let plain = if tensor::requires_grad(value)? { None } else { tensor::on_cpu(value)? };
            return plain.map_or_else(|| dlpack::read(value, is_output, queue), Ok);
        }
        match buffer::Export::of(value) {
            Ok(export) => export.into_array(is_output).or_raise(),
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

#[inline]
fn check_layout(is_contiguous: bool, is_writable: bool, is_output: bool) -> cclkit::Result<()> {
    if !is_contiguous {
        return Err(Error::invalid_argument("the array is not contiguous in C order")
            .with_help("pass a contiguous copy"));
    }
    if is_output && !is_writable {
        return Err(
            Error::invalid_argument("the output is read-only").with_help("pass a writable array")
        );
    }
    Ok(())
}
