//! PyTorch's CPU tensors. Their `__dlpack__` is written in Python, and takes many times as long as a
//! small collective, so this asks PyTorch's C++ directly.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{ffi, intern};

use super::description::Array;
use super::dlpack::{self, Tensor, is_negated};
use super::element::Element;

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    others: [*const c_void; 4],
    describe: Option<Describe>,
}

enum Reader {
    /// It makes no Python object.
    Exchange(Describe),
    /// `to_dlpack`, for the releases that have no such function.
    Capsule(Py<PyAny>),
}

/// Set once a tensor has been seen, since PyTorch need not be installed.
static TORCH: PyOnceLock<(Py<PyType>, Reader)> = PyOnceLock::new();

/// Whether it is a `torch.Tensor`, and of no subclass, which may have no memory of its own.
#[inline]
pub(super) fn is_tensor(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    match TORCH.get(value.py()) {
        Some((class, _)) => Ok(value.get_type_ptr().cast() == class.as_ptr()),
        None => is_first_tensor(value),
    }
}

fn is_first_tensor(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, class) = (value.py(), value.get_type());
    // SAFETY: it is a live type. One that is defined in C, such as NumPy's, is ruled out quickly.
    let flags = unsafe { ffi::PyType_GetFlags(class.as_type_ptr()) };
    if flags & ffi::Py_TPFLAGS_HEAPTYPE == 0 || class.fully_qualified_name()? != "torch.Tensor" {
        return Ok(false);
    }
    let exchange = class.getattr_opt("__dlpack_c_exchange_api__")?;
    let exchange =
        exchange.and_then(|it| dlpack::contents::<Exchange>(&it, c"dlpack_exchange_api"));
    // SAFETY: every version starts with its number, and the table lives as long as the process.
    let describe =
        exchange.and_then(|it| unsafe { (*it.cast::<u32>() == 1).then(|| (*it).describe)? });
    let reader = match describe {
        Some(describe) => Reader::Exchange(describe),
        None => Reader::Capsule(py.import("torch.utils.dlpack")?.getattr("to_dlpack")?.unbind()),
    };
    TORCH.get_or_init(py, || (class.unbind(), reader));
    Ok(true)
}

#[inline]
pub(super) fn requires_grad(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy()
}

/// The memory of a contiguous CPU tensor of one of cclkit's dtypes. For anything else, the caller
/// has a slower way that also explains what is wrong.
#[inline]
pub(crate) fn on_cpu(value: &Bound<'_, PyAny>) -> PyResult<Option<Array>> {
    let py = value.py();
    if !is_tensor(value)? || is_negated(value)? {
        return Ok(None);
    }
    let array = TORCH.get(py).and_then(|(_, reader)| match reader {
        Reader::Capsule(to_dlpack) => {
            value.getattr(intern!(py, "is_cpu")).ok()?.is_truthy().ok()?.then_some(())?;
            let capsule = to_dlpack.bind(py).call1((value,));
            capsule.and_then(|capsule| dlpack::from_capsule(capsule, true, true)).ok()
        }
        // SAFETY: it is a tensor, and this thread is attached. A call that succeeds fills the
        // description, which is read before any other Python code runs.
        Reader::Exchange(describe) => unsafe {
            let mut described = MaybeUninit::uninit();
            if describe(value.as_ptr(), described.as_mut_ptr()) != 0 {
                drop(PyErr::take(py));
                return None;
            }
            let tensor = Some(described.assume_init_ref()).filter(|tensor| tensor.is_on_cpu())?;
            tensor.to_array(true, value.clone().unbind()).ok()
        },
    });
    Ok(array.filter(|array| matches!(array.element, Element::Number(_))))
}
