//! DLPack, by which frameworks share arrays on any device.

use std::ffi::{CStr, c_void};

use cclkit::{DType, Error, Result};
use cclkit_bridge::Queue;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};

use super::description::{Array, Owner, check_layout};
use super::element::{Element, Family};
use crate::error::OrRaise;

const READ_ONLY: u64 = 1;
const IS_COPY: u64 = 2;

/// `DLTensor`.
#[repr(C)]
pub(super) struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

impl Tensor {
    #[inline]
    pub(super) fn is_on_cpu(&self) -> bool {
        self.device[0] == 1
    }

    /// # Safety
    /// Its producer has filled it, and `owner` keeps it and its memory alive.
    #[inline]
    pub(super) unsafe fn to_array(&self, on_host: bool, owner: Py<PyAny>) -> Result<Array> {
        let (mut size, mut is_dense) = (1, true);
        for axis in (0..self.dimensions as usize).rev() {
            // SAFETY: the shape has that many entries, and so have the strides, if there are any.
            unsafe {
                let length = *self.shape.add(axis);
                is_dense &=
                    length == 1 || self.strides.is_null() || *self.strides.add(axis) == size;
                size = size.saturating_mul(length);
            }
        }
        check_layout(is_dense || size == 0, true, false)?;
        let address = self.data.expose_provenance() + self.byte_offset as usize;
        let (element, owner) = (self.element()?, Owner::Object(owner));
        Ok(Array { address, size: size as usize, element, on_host, owner })
    }

    #[inline]
    fn element(&self) -> Result<Element> {
        let Self { code, bits, lanes, .. } = *self;
        if lanes != 1 || bits % 8 != 0 {
            let text = "the array's elements are vectors, or smaller than a byte";
            return Err(Error::unsupported(text));
        }
        let bytes = usize::from(bits / 8);
        Ok(match (code, bytes) {
            (0, _) => Element::new(Family::Signed, bytes),
            (1, _) => Element::new(Family::Unsigned, bytes),
            (2, _) => Element::new(Family::Float, bytes),
            (4, 2) => Element::Number(DType::BF16),
            (5, _) => Element::new(Family::Complex, bytes),
            (6, _) => Element::new(Family::Bool, bytes),
            (10, 1) => Element::Number(DType::F8E4M3),
            (12, 1) => Element::Number(DType::F8E5M2),
            _ => Element::Other(format!("DLPack type {code} of {bits} bits"), bytes),
        })
    }
}

/// Through `__dlpack__`.
pub(super) fn read(value: &Bound<'_, PyAny>, is_output: bool, queue: &Queue) -> PyResult<Array> {
    let py = value.py();
    let (device, index) = value.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let stream = stream_for(device, index, queue).or_raise()?;
    match refuse_negated(value).and_then(|()| export(value, stream)) {
        Ok(capsule) => from_capsule(capsule, stream.is_none(), is_output),
        Err(cause) if cause.is_instance_of::<PyBufferError>(py) => {
            let (name, cause) = (value.get_type().name()?, cause.value(py));
            let text = format!("this {name} does not share its memory: {cause}");
            Err(Error::unsupported(text)).or_raise()
        }
        Err(other) => Err(other),
    }
}

#[inline]
pub(super) fn is_negated(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    tensor.call_method0(intern!(tensor.py(), "is_neg"))?.is_truthy()
}

/// PyTorch exports a lazily negated tensor without its sign.
fn refuse_negated(value: &Bound<'_, PyAny>) -> PyResult<()> {
    if value.hasattr(intern!(value.py(), "resolve_neg"))? && is_negated(value)? {
        return Err(PyBufferError::new_err("it is a negated view; use resolve_neg()"));
    }
    Ok(())
}

/// The stream that will use memory of this DLPack device, or none for the host's.
fn stream_for(device: i32, index: i64, queue: &Queue) -> Result<Option<usize>> {
    let device_type = match device {
        1 | 3 | 11 => return Ok(None),
        2 | 10 | 13 => Some("cuda"),
        14 => Some("xpu"),
        // A framework's extension, which has no number of its own.
        12 => None,
        _ => {
            return Err(Error::unsupported(format!(
                "the array is on DLPack's device type {device}"
            ))
            .with_help("copy it to the host"));
        }
    };
    let ours = queue.comm.device();
    let is_ours = match ours.capabilities().device_type().as_deref() {
        known @ Some("cpu" | "cuda" | "xpu") => known == device_type,
        _ => device_type.is_none(),
    };
    if !is_ours || usize::try_from(index) != Ok(ours.index()) {
        return Err(Error::invalid_argument(format!(
            "the array is on {}:{index}, and the communicator on device {} of '{}'",
            device_type.unwrap_or("device"),
            ours.index(),
            ours.adaptor().name()
        )));
    }
    queue.own_stream()?.native_handle().map(Some)
}

fn export<'py>(value: &Bound<'py, PyAny>, stream: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
    let (py, keywords) = (value.py(), PyDict::new(value.py()));
    let call = || value.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
    keywords.set_item(intern!(py, "stream"), stream)?;
    keywords.set_item(intern!(py, "max_version"), (1, 0))?;
    match call() {
        // A producer from before DLPack 1.0.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item("max_version").and_then(|()| call())
        }
        outcome => outcome,
    }
}

/// The capsule stays unconsumed, so that it owns the memory until it is dropped.
pub(super) fn from_capsule(
    capsule: Bound<'_, PyAny>,
    on_host: bool,
    is_output: bool,
) -> PyResult<Array> {
    // SAFETY: a capsule of either name holds that struct, and every version starts with its number.
    unsafe {
        let tensor = if let Some(managed) = contents::<Versioned>(&capsule, c"dltensor_versioned") {
            if let major @ (0 | 2..) = *managed.cast::<u32>() {
                let text = format!("the array uses DLPack {major}; cclkit supports only version 1");
                return Err(Error::unsupported(text)).or_raise();
            }
            let is_writable = (*managed).flags & (READ_ONLY | IS_COPY) == 0;
            check_layout(true, is_writable, is_output).map(|()| &raw const (*managed).tensor)
        } else {
            contents::<Tensor>(&capsule, c"dltensor").ok_or_else(|| {
                Error::invalid_argument("__dlpack__ did not return a DLPack capsule")
            })
        };
        tensor.and_then(|tensor| (*tensor).to_array(on_host, capsule.unbind())).or_raise()
    }
}

/// What `capsule` points to, if it is a capsule of that name.
pub(super) fn contents<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<*const T> {
    // SAFETY: this thread is attached, and the first call takes any object.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()).cast_const().cast())
    }
}
