//! The trait, implemented.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, AllToAllV, Call, Capabilities, Collective, CopyKind, DType, Error, Event, Feature,
    Init, Memcpy, Op, Open, Options, Progress, ReduceLocal, Result, Scale, Transfer,
};

use crate::comm::Comm;
use crate::copy::deliver;
use crate::tuning::{MAX_WORLD_SIZE, STREAM_FROM};
use crate::{collectives, join, memory};

/// The CPU, as a device. Every index opens the same one.
#[derive(Debug)]
pub struct Shm {
    methods: Methods,
}

/// Work runs on the caller's thread and is over when its call returns, so a stream is only a name.
#[derive(Debug)]
pub struct Stream {
    handle: usize,
}

impl Adaptor for Shm {
    const NAME: &'static str = "shm";
    const OPTIONS: &'static [&'static str] = &["methods"];

    type Stream = Stream;
    type Comm = Comm;

    fn open(request: &Open) -> Result<Self> {
        Ok(Self { methods: Methods::read(&request.options)?.unwrap_or(Methods::All) })
    }

    fn capabilities(&self) -> Capabilities {
        let required = Capabilities::none()
            .reduces(&[Call::AllReduce], DType::KNOWN, Op::KNOWN)
            .moves(&[Call::Send, Call::Recv], DType::KNOWN)
            .with_device_type("cpu")
            .with_max_world_size(MAX_WORLD_SIZE)
            .with(Feature::HostMemory)
            .with(Feature::Deterministic)
            .with(Feature::Threads)
            .with(Feature::IndependentTransfers)
            .with(Feature::SharedDevice);
        if self.methods == Methods::Required {
            return required;
        }
        let floats: Vec<_> =
            DType::KNOWN.iter().copied().filter(|dtype| dtype.is_float()).collect();
        required
            .reduces(&[Call::Reduce, Call::ReduceScatter], DType::KNOWN, Op::KNOWN)
            .moves(&[Call::Broadcast, Call::AllGather, Call::Gather, Call::Scatter], DType::KNOWN)
            .moves(&[Call::AllToAll, Call::AllToAllV, Call::Batch, Call::Barrier], DType::KNOWN)
            .scales(&floats)
            .reduces_locally(DType::KNOWN, &[Op::Sum, Op::Prod, Op::Max, Op::Min])
            .with(Feature::SelfSend)
            .with(Feature::Events)
            .with(Feature::AdoptStream)
            .with(Feature::Abort)
    }

    fn device_name(&self) -> Option<String> {
        Some(format!("CPU ({})", cclkit_reduce::path_name()))
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        Ok(memory::alloc(bytes)?.cast())
    }

    unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()> {
        // SAFETY: it came from `alloc` with these bytes, and is not used again.
        unsafe { memory::free(memory.cast(), bytes) }
    }

    unsafe fn copy(&self, copy: Memcpy, _: &Stream) -> Result<()> {
        let streams = copy.kind == CopyKind::OnDevice && copy.bytes >= STREAM_FROM;
        // SAFETY: the host checked both ranges, and that they lie apart.
        unsafe { deliver(copy.dst.cast(), copy.src.cast(), copy.bytes, streams) };
        Ok(())
    }

    unsafe fn scale(&self, call: Scale, _: &Stream) -> Result<()> {
        let Scale { dst, src, count, dtype, factor, .. } = call;
        // SAFETY: the host checked both buffers against `count`.
        unsafe { cclkit_reduce::scale_raw(dst.cast(), src.cast(), count, dtype, factor) };
        Ok(())
    }

    unsafe fn reduce_local(&self, call: ReduceLocal, _: &Stream) -> Result<()> {
        let ReduceLocal { dst, src, count, dtype, op, .. } = call;
        let inputs = [dst.cast_const().cast(), src.cast()];
        // SAFETY: the host checked both buffers against `count`.
        unsafe { cclkit_reduce::reduce_raw(dst.cast(), &inputs, count, dtype, op, &[]) };
        Ok(())
    }

    fn create_stream(&self) -> Result<Stream> {
        // Zero is the default stream.
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        Ok(Stream { handle: NEXT.fetch_add(1, Ordering::Relaxed) })
    }

    unsafe fn adopt_stream(&self, handle: usize) -> Result<Stream> {
        Ok(Stream { handle })
    }

    fn stream_handle(&self, stream: &Stream) -> Result<usize> {
        Ok(stream.handle)
    }

    fn stream_sync(&self, _: &Stream, _limit: Duration) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn record_event(&self, _: &Stream) -> Result<Box<dyn Event<Stream>>> {
        Ok(Box::new(Reached))
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm> {
        if Methods::read(init.options)?.is_some_and(|methods| methods != self.methods) {
            return Err(Error::invalid_argument(
                "shm's option `methods` differs from the value that the device was opened with",
            )
            .with_help("give it when the device is opened"));
        }
        join::join(init.rank, init.world_size, init.cancel, init.bootstrap)
    }

    fn abort(&self, comm: &Comm) -> Result<()> {
        comm.abort();
        Ok(())
    }

    unsafe fn all_reduce(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffers until this returns.
        comm.collective(|steps| unsafe { collectives::all_reduce(steps, &call) })
    }

    unsafe fn reduce(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::reduce(steps, &call) })
    }

    unsafe fn reduce_scatter(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::reduce(steps, &call) })
    }

    unsafe fn broadcast(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::distribute(steps, &call) })
    }

    unsafe fn scatter(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::distribute(steps, &call) })
    }

    unsafe fn gather(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::collect(steps, &call) })
    }

    unsafe fn all_gather(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::collect(steps, &call) })
    }

    unsafe fn all_to_all(&self, comm: &Comm, call: Collective, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        comm.collective(|steps| unsafe { collectives::collect(steps, &call) })
    }

    unsafe fn all_to_all_v(&self, comm: &Comm, call: AllToAllV<'_>, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        unsafe { comm.all_to_all_v(&call) }
    }

    fn barrier(&self, comm: &Comm, _: &Stream) -> Result<()> {
        comm.collective(collectives::barrier)
    }

    unsafe fn send(&self, comm: &Comm, call: Transfer, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        unsafe { comm.transfer(&call) }
    }

    unsafe fn recv(&self, comm: &Comm, call: Transfer, _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        unsafe { comm.transfer(&call) }
    }

    unsafe fn batch(&self, comm: &Comm, call: &[Transfer], _: &Stream) -> Result<()> {
        // SAFETY: as for `all_reduce`.
        unsafe { comm.batch(call) }
    }
}

/// Every event: the work before it is always over.
struct Reached;

impl Event<Stream> for Reached {
    fn sync(&self, _limit: Duration) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn hold(&self, _: &Stream) -> Result<()> {
        Ok(())
    }
}

/// The option `methods`: which of them the device declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Methods {
    All,
    Required,
}

impl Methods {
    fn read(options: &Options) -> Result<Option<Self>> {
        let Some(text) = options.get("methods") else { return Ok(None) };
        match text.to_lowercase().as_str() {
            "all" => Ok(Some(Self::All)),
            "required" => Ok(Some(Self::Required)),
            _ => Err(Error::invalid_argument(format!("option methods={text} is not known"))
                .with_help("use methods=all or methods=required")),
        }
    }
}
