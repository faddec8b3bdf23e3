//! A cclkit adaptor: the ten required methods over the C library in `vendor/`.
//!
//! Each place to change for your own library says `CHANGE`.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, Call, Capabilities, Collective, CopyKind, DType, Error, Feature, Init, Memcpy, Op,
    Open, Progress, Result, Transfer, register_adaptor,
};

#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

register_adaptor!(Device);

struct Device(c_int);
struct Stream(sys::demoStream_t);
struct Comm(sys::demoComm_t);

// CHANGE: replace each `sys::demo…` call with your library's call.
impl Adaptor for Device {
    const NAME: &'static str = "{{name}}";
    // If a thread runs a stream's work, start it with `cclkit_adaptor::thread_builder`.
    type Stream = Stream;
    type Comm = Comm;

    fn open(request: &Open) -> Result<Self> {
        let device = Self(request.index as c_int);
        device.bind()?;
        Ok(device)
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        self.bind()?;
        let mut memory = null_mut();
        // SAFETY: it only writes `memory`.
        check(unsafe { sys::demoMalloc(&mut memory, bytes) })?;
        Ok(memory)
    }

    unsafe fn free(&self, memory: *mut c_void, _bytes: usize) -> Result<()> {
        // SAFETY: it came from `alloc`, and the host has finished with it.
        check(unsafe { sys::demoFree(memory) })
    }

    unsafe fn copy(&self, copy: Memcpy, stream: &Stream) -> Result<()> {
        let kind = match copy.kind {
            CopyKind::ToDevice => sys::demoMemcpyHostToDevice,
            CopyKind::ToHost => sys::demoMemcpyDeviceToHost,
            CopyKind::OnDevice => sys::demoMemcpyDeviceToDevice,
        };
        // SAFETY: the host keeps both ranges until the copy has finished.
        check(unsafe { sys::demoMemcpyAsync(copy.dst, copy.src, copy.bytes, kind, stream.0) })
    }

    fn create_stream(&self) -> Result<Stream> {
        self.bind()?;
        let mut stream = null_mut();
        // SAFETY: it only writes `stream`.
        check(unsafe { sys::demoStreamCreate(&mut stream) })?;
        Ok(Stream(stream))
    }

    fn stream_sync(&self, stream: &Stream, limit: Duration) -> Result<Progress> {
        let milliseconds = limit.as_micros().div_ceil(1000).try_into().unwrap_or(u32::MAX);
        // SAFETY: the handle lives until `Drop`.
        match unsafe { sys::demoStreamWait(stream.0, milliseconds) } {
            sys::demoNotReady => Ok(Progress::Pending),
            result => check(result).map(|()| Progress::Done),
        }
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm> {
        self.bind()?;
        // Rank 0 makes the library's id, and the bootstrap sends it to the other ranks.
        let mut bytes = [0_u8; size_of::<sys::demoUniqueId>()];
        if init.rank == 0 {
            // SAFETY: `bytes` has an id's size and alignment.
            check(unsafe { sys::demoGetUniqueId(bytes.as_mut_ptr().cast()) })?;
        }
        init.bootstrap.broadcast(0, &mut bytes)?;
        let id = sys::demoUniqueId { internal: bytes.map(|byte| byte as _) };
        let (ranks, rank, mut comm) = (init.world_size as c_int, init.rank as c_int, null_mut());
        // SAFETY: it only writes `comm`.
        check(unsafe { sys::demoCommInitRank(&mut comm, ranks, id, rank) })?;
        Ok(Comm(comm))
    }

    unsafe fn all_reduce(&self, comm: &Comm, call: Collective, stream: &Stream) -> Result<()> {
        let Collective { send, recv, count, .. } = call;
        let (dtype, op) = (vendor_dtype(call.dtype)?, vendor_op(call.op)?);
        // SAFETY: the host checked the buffers, and keeps them until the call has finished.
        check(unsafe { sys::demoAllReduce(send, recv, count, dtype, op, comm.0, stream.0) })
    }

    unsafe fn send(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        let (bytes, peer) = (call.bytes(), call.peer as c_int);
        // SAFETY: as in `all_reduce`.
        check(unsafe { sys::demoSend(call.buffer, bytes, sys::demoUint8, peer, comm.0, stream.0) })
    }

    unsafe fn recv(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        let (bytes, peer) = (call.bytes(), call.peer as c_int);
        // SAFETY: as in `all_reduce`.
        check(unsafe { sys::demoRecv(call.buffer, bytes, sys::demoUint8, peer, comm.0, stream.0) })
    }

    // CHANGE: your library's limits and features. cclkit supplies what is not declared here.
    fn capabilities(&self) -> Capabilities {
        let dtypes = DType::KNOWN.iter().copied().filter(|&dtype| vendor_dtype(dtype).is_ok());
        let ops = Op::KNOWN.iter().copied().filter(|&op| vendor_op(op).is_ok());
        Capabilities::default()
            .reduces(&[Call::AllReduce], &Vec::from_iter(dtypes), &Vec::from_iter(ops))
            .with_max_world_size(sys::DEMO_MAX_RANKS)
            .with(Feature::NeverBlocks)
    }
}

impl Device {
    /// Any thread may call an adaptor, and the library keeps a current device for each.
    fn bind(&self) -> Result<()> {
        // SAFETY: it takes no pointer.
        check(unsafe { sys::demoSetDevice(self.0) })
    }
}

// CHANGE: the dtypes that your library reduces.
fn vendor_dtype(dtype: DType) -> Result<sys::demoDataType_t> {
    match dtype {
        DType::I8 => Ok(sys::demoInt8),
        DType::U8 => Ok(sys::demoUint8),
        DType::I32 => Ok(sys::demoInt32),
        DType::U32 => Ok(sys::demoUint32),
        DType::I64 => Ok(sys::demoInt64),
        DType::U64 => Ok(sys::demoUint64),
        DType::F32 => Ok(sys::demoFloat32),
        DType::F64 => Ok(sys::demoFloat64),
        _ => Err(Error::unsupported(format!("the library has no {dtype}"))),
    }
}

// CHANGE: the ops that it reduces with.
fn vendor_op(op: Op) -> Result<sys::demoRedOp_t> {
    match op {
        Op::Sum => Ok(sys::demoSum),
        Op::Prod => Ok(sys::demoProd),
        Op::Max => Ok(sys::demoMax),
        Op::Min => Ok(sys::demoMin),
        _ => Err(Error::unsupported(format!("the library has no {op}"))),
    }
}

// CHANGE: your result codes. The code and its text reach the user as they are.
fn check(result: sys::demoResult_t) -> Result<()> {
    if result == sys::demoSuccess {
        return Ok(());
    }
    // SAFETY: it returns a static string for any code.
    let text = unsafe { CStr::from_ptr(sys::demoGetErrorString(result)) };
    Err(Error::vendor(result, text.to_string_lossy()))
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::demoStreamDestroy(self.0) };
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { sys::demoCommDestroy(self.0) };
    }
}

// SAFETY: the library's handles may be used from any thread. CHANGE: check that yours may.
unsafe impl Send for Stream {}
unsafe impl Sync for Stream {}
unsafe impl Send for Comm {}
unsafe impl Sync for Comm {}
