//! Python's buffer protocol.
//!
//! The stable ABI has it from Python 3.11, so PyO3 leaves it out of a wheel for 3.10. That release
//! has the same functions and the same struct.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use cclkit::{Error, Result};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::element::{Element, Family};

/// Any layout with its format, writable or not.
const FULL_RO: c_int = 0x11c;

/// `Py_buffer`.
#[repr(C)]
struct View {
    start: *mut c_void,
    owner: *mut PyObject,
    bytes: isize,
    item_bytes: isize,
    is_read_only: c_int,
    dimensions: c_int,
    format: *const c_char,
    layout: [*mut c_void; 4],
}

unsafe extern "C" {
    fn PyObject_GetBuffer(object: *mut PyObject, view: *mut View, flags: c_int) -> c_int;
    fn PyBuffer_IsContiguous(view: *const View, order: c_char) -> c_int;
    fn PyBuffer_Release(view: *mut View);
}

/// While it lives, its object cannot move or free the memory. It is boxed, since a view may point
/// into itself.
pub(super) struct Export(Box<View>);

// SAFETY: it never changes, and is released only while attached to the interpreter.
unsafe impl Send for Export {}
// SAFETY: as above.
unsafe impl Sync for Export {}

impl Export {
    #[inline]
    pub(super) fn of(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut view = Box::new(MaybeUninit::uninit());
        // SAFETY: this thread is attached, and a call that succeeds fills the view.
        unsafe {
            match PyObject_GetBuffer(value.as_ptr(), view.as_mut_ptr(), FULL_RO) {
                0 => Ok(Self(view.assume_init())),
                _ => Err(PyErr::fetch(value.py())),
            }
        }
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.0.is_read_only != 0
    }

    pub(super) fn is_contiguous(&self) -> bool {
        // SAFETY: the view is filled.
        unsafe { PyBuffer_IsContiguous(&raw const *self.0, b'C' as c_char) != 0 }
    }

    pub(super) fn address(&self) -> usize {
        self.0.start.expose_provenance()
    }

    pub(super) fn size(&self) -> usize {
        self.0.bytes.checked_div(self.0.item_bytes).unwrap_or(0).cast_unsigned()
    }

    #[inline]
    pub(super) fn element(&self) -> Result<Element> {
        let View { format, item_bytes, .. } = *self.0;
        // SAFETY: the view is filled, so its format is null or a C string.
        let format = if format.is_null() { c"B" } else { unsafe { CStr::from_ptr(format) } };
        element_of(format, item_bytes.cast_unsigned())
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: the view is filled, and this is its last use.
        Python::try_attach(|_| unsafe { PyBuffer_Release(&raw mut *self.0) });
    }
}

/// `format` is as the module `struct` writes it.
#[inline]
fn element_of(format: &CStr, bytes: usize) -> Result<Element> {
    let native_orders: &[u8] = if cfg!(target_endian = "little") { b"@=<" } else { b"@=>!" };
    let code = match format.to_bytes() {
        [order, code @ ..] if native_orders.contains(order) => code,
        code => code,
    };
    let family = match code {
        [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Family::Signed,
        [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => Family::Unsigned,
        [b'e' | b'f' | b'd'] => Family::Float,
        [b'Z', b'f' | b'd'] => Family::Complex,
        [b'?'] => Family::Bool,
        // The names of a struct's fields stand between colons.
        _ if code.split(|&byte| byte == b':').step_by(2).any(|types| types.contains(&b'O')) => {
            let text = "the array holds Python objects, which cannot be sent to another process";
            return Err(Error::unsupported(text));
        }
        _ => return Ok(Element::Other(format!("format '{}'", format.to_string_lossy()), bytes)),
    };
    Ok(Element::new(family, bytes))
}
