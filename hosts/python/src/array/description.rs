//! What a call needs to know of an array.

use cclkit::Error;
use pyo3::prelude::*;

use super::buffer::Export;
use super::element::Element;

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
    pub(super) owner: Owner,
}

pub(super) enum Owner {
    Object(#[expect(dead_code, reason = "it is only held")] Py<PyAny>),
    Buffer(Export),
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
    #[inline]
    pub(super) fn from_export(export: Export, is_output: bool) -> cclkit::Result<Self> {
        check_layout(export.is_contiguous(), !export.is_read_only(), is_output)?;
        let (address, size, element) = (export.address(), export.size(), export.element()?);
        Ok(Self { address, size, element, on_host: true, owner: Owner::Buffer(export) })
    }
}

#[inline]
pub(super) fn check_layout(
    is_contiguous: bool,
    is_writable: bool,
    is_output: bool,
) -> cclkit::Result<()> {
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
