//! The part of Paddle's kernel C API that the kernels use.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use cclkit::{Error, Result};

/// One of Paddle's objects.
pub(super) type Object = *mut c_void;

/// Where a function would put its `PD_Status`; each takes null, and fails only on a null object.
pub(super) const NO_STATUS: Object = std::ptr::null_mut();

macro_rules! functions {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        #[expect(non_snake_case, reason = "these are Paddle's names")]
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
        }

        impl Api {
            fn load() -> Result<Self> {
                Ok(Self {$(
                    // SAFETY: Paddle's headers declare the function so.
                    $name: unsafe {
                        std::mem::transmute::<Object, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                            symbol(concat!(stringify!($name), "\0"))?,
                        )
                    },
                )+})
            }
        }
    };
}

functions! {
    fn PD_RegisterPhiKernel(
        *const c_char, *const c_char, c_int, c_int,
        usize, *const c_int, usize, *const c_int, usize, *const c_int,
        extern "C" fn(Object, Object), unsafe extern "C" fn(Object), *const ()
    );
    fn PD_KernelContextGetDeviceContext(Object) -> Object;
    fn PD_KernelContextInputAt(Object, usize) -> Object;
    fn PD_KernelContextOutputAt(Object, usize) -> Object;
    fn PD_KernelContextScalarAttrAt(Object, usize) -> Object;
    fn PD_KernelContextIntArrayAttrAt(Object, usize) -> Object;
    fn PD_DeviceContextGetStream(Object, Object) -> usize;
    fn PD_DeviceContextAllocateTensor(Object, Object, usize, c_int, Object) -> *mut c_void;
    fn PD_TensorGetPDDataType(Object, Object) -> c_int;
    fn PD_TensorGetDataPointer(Object, Object) -> *mut c_void;
    fn PD_TensorGetNumDims(Object, Object) -> i64;
    fn PD_TensorGetDim(Object, usize, Object) -> i64;
    fn PD_TensorGetStride(Object, usize, Object) -> i64;
    fn PD_TensorSetDims(Object, i64, *const i64, Object);
    fn PD_IntArrayGetDataPointer(Object) -> List;
    fn PD_ScalarGetInt64Data(Object) -> i64;
    fn PD_ScalarGetFloat64Data(Object) -> f64;
}

/// `PD_List`.
#[repr(C)]
pub(super) struct List {
    pub(super) len: usize,
    pub(super) items: *const i64,
}

pub(super) fn api() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(Api::load);
    API.as_ref().map_err(Error::clone)
}

/// Paddle does not load its symbols globally. `name` ends in a zero byte.
fn symbol(name: &str) -> Result<Object> {
    const LIBRARY: &CStr = c"libphi_core.so";
    // SAFETY: this loads nothing new.
    let found = unsafe {
        let library = libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr().cast()))
    };
    found.filter(|found| !found.is_null()).ok_or_else(|| {
        let name = name.trim_end_matches('\0');
        Error::unavailable(format!("this process has no {LIBRARY:?} that exports {name}"))
    })
}
