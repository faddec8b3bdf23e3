//! The adaptor `gloo`, which takes CPU tensors between hosts with nothing but PyTorch installed.
//!
//! Gloo has no C interface, so each `connection` is an object of `cclkit.torch._gloo`.

mod connection;

use std::ffi::c_void;
use std::net::IpAddr;
use std::time::Duration;

use cclkit::UniqueId;
use cclkit_adaptor::{
    Adaptor, Call, Capabilities, Collective, DType, Error, ErrorKind, Feature, Init, Library,
    Memcpy, Op, Open, Progress, ReduceLocal, Result, Scale, Transfer, tracing,
};
use pyo3::prelude::*;

use self::connection::Connection;
use crate::hook::in_python;

/// The option for the address of this host at which the other ranks reach it.
const ADDRESS: &str = "address";
const INTEGERS: [DType; 4] = [DType::I8, DType::U8, DType::I32, DType::I64];
/// Gloo's min and max of these mishandle NaN.
const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];
const FOLDS: [Op; 4] = [Op::Sum, Op::Prod, Op::Max, Op::Min];

struct Gloo;

cclkit_adaptor::register_adaptor!(Gloo);

impl Adaptor for Gloo {
    const NAME: &'static str = "gloo";
    const OPTIONS: &'static [&'static str] = &[ADDRESS];

    /// Work is over when its call returns.
    type Stream = ();
    type Comm = Connection;

    /// It does not import PyTorch, which takes seconds.
    fn probe() -> Result<Library> {
        let version = in_python(|py| {
            let ask = || py.import("importlib.metadata")?.call_method1("version", ("torch",));
            ask().map(|version| format!("PyTorch {version}")).map_err(|_| {
                Error::unavailable("the gloo adaptor needs PyTorch, but PyTorch is not installed")
                    .with_help("pip install torch")
            })
        })?;
        let mut library = Library::default();
        library.version = Some(version);
        Ok(library)
    }

    fn open(request: &Open) -> Result<Self> {
        request.options.value::<IpAddr>(ADDRESS).map(|_| Self)
    }

    fn capabilities(&self) -> Capabilities {
        let floats = Vec::from_iter(DType::KNOWN.iter().copied().filter(|dtype| dtype.is_float()));
        Capabilities::none()
            .reduces(&[Call::AllReduce], &INTEGERS, &FOLDS)
            .reduces(&[Call::AllReduce], &FLOATS, &[Op::Sum, Op::Prod])
            .moves(&[Call::Send, Call::Recv, Call::Batch], DType::KNOWN)
            .scales(&floats)
            .reduces_locally(DType::KNOWN, &FOLDS)
            .with_device_type("cpu")
            .with(Feature::HostMemory)
            .with(Feature::SharedDevice)
            .with(Feature::SpansHosts)
            .with(Feature::Threads)
            .with(Feature::IndependentTransfers)
            .with(Feature::Abort)
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        // SAFETY: it takes any size.
        let memory = unsafe { libc::malloc(bytes) };
        let lacking = || {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("cannot allocate {bytes} bytes of host memory"),
            )
        };
        if memory.is_null() { Err(lacking()) } else { Ok(memory) }
    }

    unsafe fn free(&self, memory: *mut c_void, _bytes: usize) -> Result<()> {
        // SAFETY: it came from `alloc`, and is not used again.
        unsafe { libc::free(memory) };
        Ok(())
    }

    unsafe fn scale(&self, call: Scale, _: &()) -> Result<()> {
        let (output, input) = (call.dst.cast(), call.src.cast());
        // SAFETY: the host checked both buffers against the count.
        unsafe { cclkit_reduce::scale_raw(output, input, call.count, call.dtype, call.factor) };
        Ok(())
    }

    unsafe fn copy(&self, copy: Memcpy, _: &()) -> Result<()> {
        // SAFETY: the host checked both ranges, and that they lie apart.
        unsafe { copy.dst.copy_from_nonoverlapping(copy.src, copy.bytes) };
        Ok(())
    }

    unsafe fn reduce_local(&self, call: ReduceLocal, _: &()) -> Result<()> {
        let (output, inputs) = (call.dst.cast(), [call.dst.cast_const().cast(), call.src.cast()]);
        // SAFETY: the host checked both buffers against the count.
        unsafe { cclkit_reduce::reduce_raw(output, &inputs, call.count, call.dtype, call.op, &[]) };
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn stream_sync(&self, _: &(), _limit: Duration) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn init(&self, init: &Init<'_>) -> Result<Connection> {
        let address = init.options.value(ADDRESS)?.map_or_else(UniqueId::own_ip, Ok)?;
        tracing::info!(rank = init.rank, "{} sends CPU tensors through PyTorch's Gloo", init.name);
        Connection::open(init, address)
    }

    unsafe fn all_reduce(&self, comm: &Connection, call: Collective, _: &()) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffers. Gloo works only in place.
        unsafe {
            if call.send != call.recv {
                call.recv.copy_from_nonoverlapping(call.send, call.block_bytes());
            }
            comm.all_reduce_in_place(&call)
        }
    }

    unsafe fn send(&self, comm: &Connection, call: Transfer, _: &()) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffer.
        unsafe { comm.transfer(&[call]) }
    }

    unsafe fn recv(&self, comm: &Connection, call: Transfer, _: &()) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffer.
        unsafe { comm.transfer(&[call]) }
    }

    unsafe fn batch(&self, comm: &Connection, calls: &[Transfer], _: &()) -> Result<()> {
        // SAFETY: the host checked the calls, and keeps their buffers.
        unsafe { comm.transfer(calls) }
    }

    fn abort(&self, comm: &Connection) -> Result<()> {
        comm.abort()
    }
}
