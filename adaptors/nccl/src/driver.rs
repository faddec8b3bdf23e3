//! The CUDA driver's functions.
//!
//! The types are cudarc's, and the compiler holds each prototype to cudarc's. The calls do not go
//! through cudarc: it panics on a missing library or symbol, and returns Rust enums, in which a
//! newer driver's result code would be undefined behaviour.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cclkit_adaptor::{Error, ErrorKind, Progress, Result};
use cclkit_nccl_like::{Search, SharedLibrary, functions, out, text};
use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUgraph, CUgraphExec,
    CUgraphNode, CUhostFn, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
    CUuserObject,
};

macro_rules! driver {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)+) => {
        functions! {
            pub(crate) struct Driver {
                fn cuGetErrorString(code: c_int, text: *mut *const c_char) -> c_int;
                $(fn $name($($argument: $type),*) -> c_int;)+
            }
        }
        $(const _: unsafe fn($($type),*) -> CUresult = sys::$name;)+
    };
}

driver! {
    fn cuInit(flags: c_uint);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, index: c_int);
    fn cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxGetDevice(device: *mut CUdevice);
    fn cuMemAlloc_v2(memory: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2(memory: CUdeviceptr);
    fn cuMemcpyHtoDAsync_v2(dst: CUdeviceptr, src: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(dst: *mut c_void, src: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoDAsync_v2(dst: CUdeviceptr, src: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamQuery(stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    fn cuGraphDestroy(graph: CUgraph);
    fn cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    fn cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        dependencies: *mut *const CUgraphNode, count: *mut usize
    );
    fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    fn cuGraphExecDestroy(executable: CUgraphExec);
    fn cuUserObjectCreate(
        object: *mut CUuserObject, data: *mut c_void, destroy: CUhostFn, references: c_uint, flags: c_uint
    );
    fn cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, references: c_uint, flags: c_uint);
    fn cuUserObjectRelease(object: CUuserObject, references: c_uint);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventQuery(event: CUevent);
    fn cuEventDestroy_v2(event: CUevent);
}

/// Calls a function of a [`Driver`], and checks its result.
macro_rules! cuda {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}
pub(crate) use cuda;

impl Driver {
    /// The initialised driver that `nccl` runs on. Only a stand-in brings its own.
    pub(crate) fn start(nccl: &SharedLibrary) -> Result<Self> {
        if nccl.exports("cclkit_nccl_set_device") {
            let path = nccl.path().display();
            return Err(Error::unavailable(format!(
                "{path} is cclkit's NCCL bridge, not NVIDIA's"
            ))
            .with_help("run the program on NVIDIA's NCCL directly, or pick another adaptor"));
        }
        let library = if nccl.exports("cuInit") {
            nccl.clone()
        } else {
            Search::new(&["libcuda.so.1"]).load().map_err(|error| {
                error.context("no NVIDIA driver").with_help(
                    "install NVIDIA's driver; in a container, pass the GPUs in (docker run --gpus all)",
                )
            })?
        };
        // SAFETY: the prototypes are the driver's.
        let driver = unsafe { Self::load(&library) }?;
        // SAFETY: it may be called any number of times.
        unsafe { cuda!(driver, cuInit(0)) }.map_err(|error| {
            Error::unavailable(format!("{}: {}", library.path().display(), error.message()))
                .with_vendor_code(error.vendor_code().unwrap_or(0))
                .with_help(
                    "check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES shows it",
                )
        })?;
        Ok(driver)
    }

    #[inline]
    pub(crate) fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(code).context(name)) }
    }

    /// Reads the result of a query.
    pub(crate) fn progress(&self, name: &str, code: c_int) -> Result<Progress> {
        if code == CUresult::CUDA_ERROR_NOT_READY as c_int {
            return Ok(Progress::Pending);
        }
        self.check(name, code).map(|()| Progress::Done)
    }

    #[cold]
    fn error(&self, code: c_int) -> Error {
        let mut meaning = std::ptr::null();
        // SAFETY: it writes a static string, or null for a code that it does not know.
        let meaning = unsafe {
            (self.cuGetErrorString)(code, &raw mut meaning);
            text(meaning)
        };
        let exhausted = code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as c_int;
        let kind = if exhausted { ErrorKind::OutOfMemory } else { ErrorKind::Vendor };
        Error::new(kind, meaning.as_deref().unwrap_or("unknown error of the CUDA driver"))
            .with_vendor_code(code)
    }

    pub(crate) fn attribute(&self, device: CUdevice, which: CUdevice_attribute) -> Result<c_int> {
        // SAFETY: it writes one int.
        out(|value| unsafe { cuda!(self, cuDeviceGetAttribute(value, which, device)) })
    }
}
