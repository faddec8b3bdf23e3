//! The adaptor's methods.

use std::{ffi::c_void, sync::Arc, time::Duration};

use cclkit_adaptor::{CopyKind::OnDevice, Progress::*, *};
use cclkit_nccl_like::{out, text};

use crate::{cann::Cann, chip, joining::InitLock, runtime::*, sys::*, time_limits};

/// Data moves as bytes, which every chip takes.
const BYTE: HcclDataType = HCCL_DATA_TYPE_INT8;

/// A communicator, and this rank in it.
type Comm = (Handle, usize);

pub(crate) struct Ascend {
    npu: Arc<Npu>,
    /// With one stream that stops at a failure, the whole context does: adopted streams too.
    _stopping: Handle,
    index: usize,
    soc: String,
    capabilities: Capabilities,
}

impl Adaptor for Ascend {
    const NAME: &str = "hccl";
    type Stream = Handle;
    type Comm = Comm;

    fn probe() -> Result<Library> {
        let (cann, [mut major, mut minor, mut patch]) = (Cann::load()?, [0; 3]);
        // SAFETY: it writes three numbers.
        let known = unsafe { (cann.acl.aclrtGetVersion)(&mut major, &mut minor, &mut patch) } == 0;
        Ok(cann.file.describe(known.then(|| format!("ACL {major}.{minor}.{patch}"))))
    }

    fn device_count() -> Result<Option<usize>> {
        Cann::load()?.device_count().map(Some)
    }

    fn current_device() -> Result<Option<usize>> {
        Ok(current_device(&Cann::load()?))
    }

    fn select_device(index: usize) -> Result<()> {
        select_device(&Cann::load()?, index)
    }

    fn rank_environment(_local_rank: usize, ranks: usize) -> Result<RankEnvironment> {
        let npus = Cann::load()?.device_count()?;
        let too_many = || {
            Error::unsupported(format!("{ranks} ranks cannot share {npus} NPUs"))
                .with_help("HCCL needs one NPU for each rank; start fewer ranks on this machine")
        };
        (ranks <= npus).then(RankEnvironment::default).ok_or_else(too_many)
    }

    fn open(request: &Open) -> Result<Self> {
        let npu = Arc::new(Npu::open(Cann::load()?, request.index)?);
        // SAFETY: it returns null or a static string.
        let soc = unsafe { text((npu.cann.acl.aclrtGetSocName)()) }.unwrap_or_default();
        let (capabilities, _stopping) = (chip::capabilities(&soc)?, npu.create_stream()?);
        Ok(Self { npu, _stopping, index: request.index, capabilities, soc })
    }

    fn capabilities(&self) -> Capabilities {
        let detects = self.npu.cann.capture.as_ref().map(|_| Feature::CaptureStatus);
        detects.into_iter().fold(self.capabilities.clone(), Capabilities::with)
    }

    fn device_name(&self) -> Option<String> {
        Some(self.soc.clone())
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        out(|memory| call!(self.npu, acl.aclrtMalloc(memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST)))
    }

    unsafe fn free(&self, memory: *mut c_void, _bytes: usize) -> Result<()> {
        call!(self.npu, acl.aclrtFree(memory))
    }

    unsafe fn copy(&self, copy: Memcpy, stream: &Handle) -> Result<()> {
        let (Memcpy { dst, src, bytes, .. }, stream) = (copy, stream.raw);
        let kind = match copy.kind {
            CopyKind::ToDevice => ACL_MEMCPY_HOST_TO_DEVICE,
            CopyKind::ToHost => ACL_MEMCPY_DEVICE_TO_HOST,
            CopyKind::OnDevice => ACL_MEMCPY_DEVICE_TO_DEVICE,
        };
        // The asynchronous copy takes neither pageable memory nor other alignments.
        if copy.kind == OnDevice && (dst.addr() | src.addr()).is_multiple_of(64) {
            return call!(self.npu, acl.aclrtMemcpyAsync(dst, bytes, src, bytes, kind, stream));
        }
        call!(self.npu, acl.aclrtSynchronizeStream(stream))?;
        call!(self.npu, acl.aclrtMemcpy(dst, bytes, src, bytes, kind))
    }

    fn create_stream(&self) -> Result<Handle> {
        self.npu.create_stream()
    }

    unsafe fn adopt_stream(&self, handle: usize) -> Result<Handle> {
        // HCCL refuses a null stream.
        let default = |to| call!(self.npu, acl.aclrtCtxGetCurrentDefaultStream(to));
        Ok(self.npu.own(if handle == 0 { out(default)? } else { handle as _ }, |_, _| Ok(())))
    }

    fn stream_handle(&self, stream: &Handle) -> Result<usize> {
        Ok(stream.raw as usize)
    }

    fn stream_sync(&self, stream: &Handle, limit: Duration) -> Result<Progress> {
        let ask = |status| call!(self.npu, acl.aclrtStreamQuery(stream.raw, status));
        let Done = wait(limit, ACL_STREAM_STATUS_COMPLETE, &ask)? else { return Ok(Pending) };
        // Only this reports a task that failed.
        call!(self.npu, acl.aclrtSynchronizeStream(stream.raw)).map(|()| Done)
    }

    fn record_event(&self, stream: &Handle) -> Result<Box<dyn Event<Handle>>> {
        let raw = out(|to| call!(self.npu, acl.aclrtCreateEventExWithFlag(to, ACL_EVENT_SYNC)))?;
        let event = self.npu.own(raw, |npu, raw| call!(npu, acl.aclrtDestroyEvent(raw)));
        call!(self.npu, acl.aclrtRecordEvent(raw, stream.raw)).map(|()| Box::new(event) as _)
    }

    fn is_capturing(&self, stream: &Handle) -> Result<bool> {
        let Some(capture) = &self.npu.cann.capture else { return Ok(false) };
        let (mut status, mut model) = (ACL_MODEL_RI_CAPTURE_STATUS_NONE, std::ptr::null_mut());
        // SAFETY: the stream is alive, and it writes the two values.
        let ask = |_: &Cann| unsafe {
            (capture.aclmdlRICaptureGetInfo)(stream.raw, &mut status, &mut model)
        };
        self.npu.enter("aclmdlRICaptureGetInfo", ask)?;
        Ok(status != ACL_MODEL_RI_CAPTURE_STATUS_NONE)
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm> {
        let (npu, ranks, rank) = (&self.npu, init.world_size as u32, init.rank as u32);
        time_limits::raise(init.timeout);
        let _lock = InitLock::take(self.index, init)?;
        let mut info = HcclRootInfo { internal: [0; _] };
        if rank == 0 {
            call!(npu, hccl.HcclGetRootInfo(&mut info))?;
        }
        init.bootstrap.broadcast(0, &mut info.internal)?;
        let raw = out(|comm| call!(npu, hccl.HcclCommInitRootInfo(ranks, &info, rank, comm)))?;
        Ok((npu.own(raw, |npu, raw| call!(npu, hccl.HcclCommDestroy(raw))), init.rank))
    }

    unsafe fn all_reduce(&self, comm: &Comm, call: Collective, stream: &Handle) -> Result<()> {
        let ((dtype, op), count) = (chip::reduction(call)?, call.count as u64);
        call!(HcclAllReduce(call.send as _, call.recv, count, dtype, op), comm.0, stream)
    }

    unsafe fn reduce_scatter(&self, comm: &Comm, call: Collective, stream: &Handle) -> Result<()> {
        let ((dtype, op), count) = (chip::reduction(call)?, call.count as u64);
        call!(HcclReduceScatter(call.send as _, call.recv, count, dtype, op), comm.0, stream)
    }

    unsafe fn broadcast(&self, comm: &Comm, call: Collective, stream: &Handle) -> Result<()> {
        let ((_, rank), bytes, root) = (comm, call.block_bytes(), call.root);
        if *rank == root && call.send != call.recv {
            // SAFETY: the host vouches for its buffers.
            unsafe { self.copy(Memcpy::new(OnDevice, call.recv, call.send, bytes), stream) }?;
        }
        call!(HcclBroadcast(call.recv, bytes as u64, BYTE, root as u32), comm.0, stream)
    }

    unsafe fn all_gather(&self, comm: &Comm, call: Collective, stream: &Handle) -> Result<()> {
        let bytes = call.block_bytes() as u64;
        call!(HcclAllGather(call.send as _, call.recv, bytes, BYTE), comm.0, stream)
    }

    unsafe fn all_to_all(&self, comm: &Comm, call: Collective, stream: &Handle) -> Result<()> {
        let bytes = call.block_bytes() as u64;
        call!(HcclAlltoAll(call.send, bytes, BYTE, call.recv, bytes, BYTE), comm.0, stream)
    }

    /// A batch of one, since `HcclSend` may not match a peer's batch.
    unsafe fn send(&self, comm: &Comm, call: Transfer, stream: &Handle) -> Result<()> {
        // SAFETY: the host vouches for its buffers.
        unsafe { self.batch(comm, &[call], stream) }
    }

    unsafe fn recv(&self, comm: &Comm, call: Transfer, stream: &Handle) -> Result<()> {
        // SAFETY: the host vouches for its buffers.
        unsafe { self.batch(comm, &[call], stream) }
    }

    unsafe fn batch(&self, comm: &Comm, calls: &[Transfer], stream: &Handle) -> Result<()> {
        let item = |call: &Transfer| HcclSendRecvItem {
            sendRecvType: if call.direction == Direction::Send { HCCL_SEND } else { HCCL_RECV },
            buf: call.buffer,
            count: call.bytes() as u64,
            dataType: BYTE,
            remoteRank: call.peer as u32,
        };
        let mut items: Vec<_> = calls.iter().map(item).collect();
        call!(HcclBatchSendRecv(items.as_mut_ptr(), items.len() as u32), comm.0, stream)
    }

    fn async_error(&self, comm: &Comm) -> Result<()> {
        let code = out(|to| call!(self.npu, hccl.HcclGetCommAsyncError(comm.0.raw, to)))?;
        self.npu.cann.check("HcclGetCommAsyncError", code)
    }
}
