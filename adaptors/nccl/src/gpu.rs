//! NCCL's names and numbers, and one GPU.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

use cclkit_adaptor::{
    Capabilities, Collective, CopyKind, DType, Error, Feature, Memcpy, Op, Progress,
    RankEnvironment, Result,
};
use cclkit_nccl_like::{SharedLibrary, Vendor, out, text};
use cudarc::driver::sys::{
    CUcontext, CUdevice_attribute, CUevent_flags, CUstream_flags, CUstreamCaptureMode,
};
use cudarc::nccl::sys::{ncclDataType_t, ncclRedOp_t, ncclUniqueId};

use crate::driver::{Driver, cuda};
use crate::one_rank::{self, is_fp8};
use crate::{folders, sharing};

/// Earlier, a non-blocking call keeps its job in the calling thread's storage until the next call
/// on that communicator. A second thread or communicator corrupts it.
const FIRST_WITH_SAFE_NON_BLOCKING: i32 = 22700;
const FIRST_WITH_FP8: i32 = 22400;
/// sm90: older GPUs move fp8, but do not reduce it.
const FIRST_GENERATION_WITH_FP8: c_int = 9;

pub(crate) struct Gpu {
    driver: Driver,
    /// The primary context, which frameworks use too. It is never released: that would end the
    /// work that is leaked after a failure, and make each later `open` slow.
    context: usize,
    name: Option<String>,
    generation: c_int,
}

// SAFETY: the library is NCCL.
unsafe impl Vendor for Gpu {
    const NAME: &str = "nccl";
    const LIBRARY: &[&str] = &["libnccl.so.2", "libnccl.so"];
    const PREFIX: &str = "nccl";
    /// NCCL turns these into sends and receives, which would match the program's own.
    const RENAMED: &[(&str, &str)] = &[("AlltoAll", ""), ("Gather", ""), ("Scatter", "")];
    const DTYPES: &[(DType, i32)] = &[
        (DType::I8, ncclDataType_t::ncclInt8 as i32),
        (DType::U8, ncclDataType_t::ncclUint8 as i32),
        (DType::I32, ncclDataType_t::ncclInt32 as i32),
        (DType::U32, ncclDataType_t::ncclUint32 as i32),
        (DType::I64, ncclDataType_t::ncclInt64 as i32),
        (DType::U64, ncclDataType_t::ncclUint64 as i32),
        (DType::F16, ncclDataType_t::ncclFloat16 as i32),
        (DType::F32, ncclDataType_t::ncclFloat32 as i32),
        (DType::F64, ncclDataType_t::ncclFloat64 as i32),
        (DType::BF16, ncclDataType_t::ncclBfloat16 as i32),
        (DType::F8E4M3, ncclDataType_t::ncclFloat8e4m3 as i32),
        (DType::F8E5M2, ncclDataType_t::ncclFloat8e5m2 as i32),
    ];
    const OPS: &[(Op, i32)] = &[
        (Op::Sum, ncclRedOp_t::ncclSum as i32),
        (Op::Prod, ncclRedOp_t::ncclProd as i32),
        (Op::Max, ncclRedOp_t::ncclMax as i32),
        (Op::Min, ncclRedOp_t::ncclMin as i32),
        (Op::Avg, ncclRedOp_t::ncclAvg as i32),
    ];
    type Id = [u8; size_of::<ncclUniqueId>()];
    const OLDEST_VERSION: i32 = 21400;
    const NON_BLOCKING: bool = true;
    const CONNECTS_ON_FIRST_USE: bool = true;
    const SELF_SEND: bool = true;
    const EVENTS: bool = true;
    const CAPTURE: bool = true;
    const REGISTRATION: bool = true;

    fn folders() -> Vec<PathBuf> {
        folders::installations()
    }

    fn device_count(library: &SharedLibrary) -> Result<usize> {
        let driver = Driver::start(library)?;
        // SAFETY: it writes one int.
        Ok(out(|count| unsafe { cuda!(driver, cuDeviceGetCount(count)) })? as usize)
    }

    /// The runtime's `cudaSetDevice` makes the device's context current. A new thread has none.
    fn current_device(library: &SharedLibrary) -> Result<Option<usize>> {
        let driver = Driver::start(library)?;
        // SAFETY: each writes one value.
        unsafe {
            if out(|context| cuda!(driver, cuCtxGetCurrent(context)))?.is_null() {
                return Ok(None);
            }
            Ok(Some(out(|device| cuda!(driver, cuCtxGetDevice(device)))? as usize))
        }
    }

    fn select_device(library: &SharedLibrary, index: usize) -> Result<()> {
        let gpu = Self::open(library, index)?;
        // SAFETY: the context is never released.
        unsafe { cuda!(gpu.driver, cuCtxSetCurrent(gpu.context as CUcontext)) }
    }

    fn open(library: &SharedLibrary, index: usize) -> Result<Self> {
        let driver = Driver::start(library)?;
        let mut name: [c_char; 256] = [0; _];
        let major = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        // SAFETY: each writes one value, and the name's last byte stays zero.
        unsafe {
            let device = out(|device| cuda!(driver, cuDeviceGet(device, index as c_int)))?;
            cuda!(driver, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device))?;
            let context = out(|context| cuda!(driver, cuDevicePrimaryCtxRetain(context, device)))?;
            let generation = driver.attribute(device, major)?;
            Ok(Self { driver, context: context as usize, name: text(name.as_ptr()), generation })
        }
    }

    fn device_name(&self) -> Option<String> {
        self.name.clone()
    }

    fn knows(&self, version: Option<i32>, dtype: DType) -> bool {
        !is_fp8(dtype) || version >= Some(FIRST_WITH_FP8)
    }

    fn reduces(&self, _version: Option<i32>, dtype: DType, _op: Op) -> bool {
        !is_fp8(dtype) || self.generation >= FIRST_GENERATION_WITH_FP8
    }

    fn allows_non_blocking(version: Option<i32>) -> Result<bool> {
        let is_safe = version >= Some(FIRST_WITH_SAFE_NON_BLOCKING);
        let asked = std::env::var("NCCL_COMM_BLOCKING").ok().and_then(|it| it.trim().parse().ok());
        if !is_safe && asked == Some(0) {
            let cause = "NCCL_COMM_BLOCKING=0 forces non-blocking communicators, which can hang or \
                         crash before NCCL 2.27";
            return Err(
                Error::invalid_argument(cause).with_help("unset it, or install a newer NCCL")
            );
        }
        Ok(is_safe)
    }

    unsafe fn on_one_rank(
        &self,
        call: Collective,
        stream: *mut c_void,
        library: &dyn Fn(Collective) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the buffers and the stream.
        unsafe { one_rank::collective(self, call, stream, library) }
    }

    /// NCCL connects while a stream is captured, too. The relaxed mode leaves other threads free.
    fn without_running(&self, calls: &dyn Fn(*mut c_void) -> Result<()>) -> Result<()> {
        let (driver, stream) = (&self.driver, self.create_stream()?);
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is new, and the graph is the one that its capture made.
        unsafe {
            cuda!(driver, cuStreamBeginCapture_v2(stream.cast(), mode))?;
            let outcome = calls(stream);
            // NCCL's abort waits for every graph that holds one of its calls.
            let dropped = out(|graph| cuda!(driver, cuStreamEndCapture(stream.cast(), graph)))
                .and_then(|graph| cuda!(driver, cuGraphDestroy(graph)));
            // After a failure NCCL's own thread may still use the stream, so it is leaked.
            outcome.and(dropped).and_then(|()| self.destroy_stream(stream))
        }
    }

    fn capabilities(&self, found: Capabilities) -> Capabilities {
        let found = found
            .with_device_type("cuda")
            .with(Feature::SpansHosts)
            .with(Feature::BlocksOnlyOnFirstUse);
        if sharing::is_set_up() { found.with(Feature::SharedDevice) } else { found }
    }

    fn share_devices(version: Option<i32>, local_rank: usize) -> Result<RankEnvironment> {
        Ok(sharing::environment(version, local_rank))
    }

    /// Puts the thread's own context back, so that a framework's current device does not change.
    #[inline]
    fn on_device<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (driver, ours) = (&self.driver, self.context as CUcontext);
        // SAFETY: it writes one handle.
        let theirs = out(|context| unsafe { cuda!(driver, cuCtxGetCurrent(context)) })?;
        if theirs == ours {
            return work();
        }
        // SAFETY: our context is never released, and theirs is null or was current just now.
        let switch = |context| unsafe { cuda!(driver, cuCtxSetCurrent(context)) };
        switch(ours)?;
        let (outcome, restored) = (work(), switch(theirs));
        outcome.and_then(|value| restored.map(|()| value))
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        // SAFETY: it writes one address.
        let alloc = |memory| unsafe { cuda!(self.driver, cuMemAlloc_v2(memory, bytes)) };
        Ok(self.driver.beside_captures(|| out(alloc))? as _)
    }

    unsafe fn free(&self, memory: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.driver.beside_captures(|| unsafe { cuda!(self.driver, cuMemFree_v2(memory as _)) })
    }

    /// The driver reads pageable host memory during the call, before the stream's earlier work.
    /// That keeps the order, since a copy to such memory has finished when its call returns.
    unsafe fn copy(&self, copy: Memcpy, stream: *mut c_void) -> Result<()> {
        let (Memcpy { dst, src, bytes, .. }, driver, stream) = (copy, &self.driver, stream.cast());
        // SAFETY: the caller vouches for both ranges and the stream.
        unsafe {
            match copy.kind {
                CopyKind::ToDevice => {
                    cuda!(driver, cuMemcpyHtoDAsync_v2(dst as _, src, bytes, stream))
                }
                CopyKind::ToHost => {
                    cuda!(driver, cuMemcpyDtoHAsync_v2(dst, src as _, bytes, stream))
                }
                CopyKind::OnDevice => {
                    cuda!(driver, cuMemcpyDtoDAsync_v2(dst as _, src as _, bytes, stream))
                }
            }
        }
    }

    fn create_stream(&self) -> Result<*mut c_void> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
        // SAFETY: it writes one handle.
        Ok(out(|stream| unsafe { cuda!(self.driver, cuStreamCreate(stream, flags)) })?.cast())
    }

    unsafe fn destroy_stream(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { cuda!(self.driver, cuStreamDestroy_v2(stream.cast())) }
    }

    unsafe fn query_stream(&self, stream: *mut c_void) -> Result<Progress> {
        // SAFETY: the caller vouches for the stream.
        let query = || unsafe { (self.driver.cuStreamQuery)(stream.cast()) };
        self.driver.beside_captures(|| self.driver.progress("cuStreamQuery", query()))
    }

    unsafe fn record_event(&self, stream: *mut c_void) -> Result<*mut c_void> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint;
        // SAFETY: the caller vouches for the stream, and the event is new.
        unsafe {
            let event = out(|event| cuda!(self.driver, cuEventCreate(event, flags)))?;
            let recorded = cuda!(self.driver, cuEventRecord(event, stream.cast()));
            recorded.map(|()| event.cast()).inspect_err(|_| drop(self.destroy_event(event.cast())))
        }
    }

    unsafe fn query_event(&self, event: *mut c_void) -> Result<Progress> {
        // SAFETY: the caller vouches for the event.
        let query = || unsafe { (self.driver.cuEventQuery)(event.cast()) };
        self.driver.beside_captures(|| self.driver.progress("cuEventQuery", query()))
    }

    unsafe fn wait_for_event(&self, event: *mut c_void, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for both.
        unsafe { cuda!(self.driver, cuStreamWaitEvent(stream.cast(), event.cast(), 0)) }
    }

    unsafe fn destroy_event(&self, event: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the event.
        unsafe { cuda!(self.driver, cuEventDestroy_v2(event.cast())) }
    }

    #[inline]
    unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.driver.is_capturing(stream.cast()) }
    }

    /// The strictest mode, which is also PyTorch's default.
    unsafe fn begin_capture(&self, stream: *mut c_void) -> Result<()> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        // SAFETY: the caller vouches for the stream.
        unsafe { cuda!(self.driver, cuStreamBeginCapture_v2(stream.cast(), mode)) }
    }

    unsafe fn end_capture(&self, stream: *mut c_void) -> Result<*mut c_void> {
        // SAFETY: the caller vouches for the stream.
        Ok(unsafe { self.driver.end_capture(stream.cast()) }?.cast())
    }

    unsafe fn launch_graph(&self, graph: *mut c_void, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for both.
        unsafe { cuda!(self.driver, cuGraphLaunch(graph.cast(), stream.cast())) }
    }

    unsafe fn destroy_graph(&self, graph: *mut c_void) -> Result<()> {
        // SAFETY: the caller vouches for the graph.
        unsafe { cuda!(self.driver, cuGraphExecDestroy(graph.cast())) }
    }

    unsafe fn retain_in_graph(&self, stream: *mut c_void, owner: Box<dyn Send>) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.driver.retain_in_graph(stream.cast(), owner) }
    }
}
