//! A cclkit adaptor for a library with NCCL's calls. A `CHANGE` comment marks each place to change.

use std::ffi::{c_char, c_int, c_void};

use cclkit_adaptor::{CopyKind, DType, Error, Memcpy, Op, Progress, Result, register_adaptor};
use cclkit_nccl_like::{NcclLike, SharedLibrary, Vendor, functions, out, text};

register_adaptor!(NcclLike<Device>);

type Ptr = *mut c_void;

// CHANGE: your device runtime's calls, here and where they are made.
functions! {
    struct Runtime {
        fn demoGetErrorString(code: c_int) -> *const c_char;
        fn demoGetDeviceCount(count: *mut c_int) -> c_int;
        fn demoSetDevice(index: c_int) -> c_int;
        fn demoMalloc(memory: *mut Ptr, bytes: usize) -> c_int;
        fn demoFree(memory: Ptr) -> c_int;
        fn demoMemcpyAsync(dst: Ptr, src: Ptr, bytes: usize, kind: c_int, stream: Ptr) -> c_int;
        fn demoStreamCreate(stream: *mut Ptr) -> c_int;
        fn demoStreamDestroy(stream: Ptr) -> c_int;
        fn demoStreamQuery(stream: Ptr) -> c_int;
    }
}

/// The runtime, and the device's index.
struct Device(Runtime, c_int);

// SAFETY: the library has NCCL's prototypes and those above, and the host passes live handles.
unsafe impl Vendor for Device {
    const NAME: &str = "{{name}}";
    // CHANGE: your library's file, its symbols and its numbers. `Vendor` has more settings.
    const LIBRARY: &[&str] = &["libdemo.so"];
    const PREFIX: &str = "demo";
    const DTYPES: &[(DType, i32)] = {
        use DType::*;
        &[(I8, 0), (U8, 1), (I32, 2), (U32, 3), (I64, 4), (U64, 5), (F32, 6), (F64, 7)]
    };
    const OPS: &[(Op, i32)] = &[(Op::Sum, 0), (Op::Prod, 1), (Op::Min, 2), (Op::Max, 3)];
    type Id = [u8; 128];

    // CHANGE: where it is installed, if the system's loader does not know.
    fn folders() -> Vec<std::path::PathBuf> {
        vec![env!("OUT_DIR").into()]
    }

    fn device_count(library: &SharedLibrary) -> Result<usize> {
        let device = Self::open(library, 0)?;
        Ok(out(|count| device.check(unsafe { (device.0.demoGetDeviceCount)(count) }))? as usize)
    }

    // CHANGE: for a runtime that the library is not linked to, `Search::new(&["…"]).load()?`.
    fn open(library: &SharedLibrary, index: usize) -> Result<Self> {
        Ok(Self(unsafe { Runtime::load(library) }?, index as c_int))
    }

    fn on_device<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check(unsafe { (self.0.demoSetDevice)(self.1) }).and_then(|()| work())
    }

    fn alloc(&self, bytes: usize) -> Result<Ptr> {
        out(|memory| self.check(unsafe { (self.0.demoMalloc)(memory, bytes) }))
    }

    unsafe fn free(&self, memory: Ptr) -> Result<()> {
        self.check(unsafe { (self.0.demoFree)(memory) })
    }

    unsafe fn copy(&self, Memcpy { dst, src, bytes, kind, .. }: Memcpy, stream: Ptr) -> Result<()> {
        let kind = match kind {
            CopyKind::ToDevice => 1,
            CopyKind::ToHost => 2,
            CopyKind::OnDevice => 3,
        };
        self.check(unsafe { (self.0.demoMemcpyAsync)(dst, src.cast_mut(), bytes, kind, stream) })
    }

    fn create_stream(&self) -> Result<Ptr> {
        out(|stream| self.check(unsafe { (self.0.demoStreamCreate)(stream) }))
    }

    unsafe fn destroy_stream(&self, stream: Ptr) -> Result<()> {
        self.check(unsafe { (self.0.demoStreamDestroy)(stream) })
    }

    unsafe fn query_stream(&self, stream: Ptr) -> Result<Progress> {
        match unsafe { (self.0.demoStreamQuery)(stream) } {
            7 => Ok(Progress::Pending), // CHANGE: your code for "not ready".
            code => self.check(code).map(|()| Progress::Done),
        }
    }
}

impl Device {
    fn check(&self, code: c_int) -> Result<()> {
        let meaning = || unsafe { text((self.0.demoGetErrorString)(code)) }.unwrap_or_default();
        if code == 0 { Ok(()) } else { Err(Error::vendor(code, meaning())) }
    }
}
