//! The trait, implemented.

use std::alloc::Layout;
use std::ffi::c_void;
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, AllToAllV, Call, Capabilities, Collective, DType, Error, ErrorKind, Feature, Init,
    Library, Memcpy, Open, Progress, Result, Transfer,
};
use cclkit_mpi_runtime::Mpi;

use crate::arithmetic;
use crate::comm::{self, Comm};

/// How long the job's other processes get to open a device too.
const START_TIME: Duration = Duration::from_secs(600);

/// The CPU, as a device. Every index opens the same one.
pub(crate) struct Cpu {
    mpi: &'static Mpi,
    capabilities: Capabilities,
}

fn layout(bytes: usize) -> Result<Layout> {
    Layout::from_size_align(bytes, 64).map_err(|_| no_memory(bytes))
}

fn no_memory(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes of host memory"))
}

/// Each method hands its call to the communicator's method of that name.
macro_rules! calls {
    ($($method:ident($arguments:ty);)+) => {$(
        unsafe fn $method(&self, comm: &Comm, call: $arguments, _: &()) -> Result<()> {
            // SAFETY: the host checked the call, and keeps its buffers: for good, if it fails.
            unsafe { comm.$method(&mut self.mpi.begin()?, call) }
        }
    )+};
}

impl Adaptor for Cpu {
    const NAME: &'static str = "mpi";
    /// The manual's table of options is generated from this list.
    ///
    /// - `max_bytes` (default: 2³⁰): The largest number of bytes that the adaptor passes to one MPI
    ///   call. The default is also the maximum.
    const OPTIONS: &'static [&'static str] = &[comm::MAX_BYTES];

    /// Work is over when its call returns.
    type Stream = ();
    type Comm = Comm;

    fn probe() -> Result<Library> {
        let (loaded, mut library) = (cclkit_mpi_runtime::Library::get()?, Library::default());
        (library.path, library.version) = (Some(loaded.path.clone()), Some(loaded.version()));
        Ok(library)
    }

    fn device_count() -> Result<Option<usize>> {
        cclkit_mpi_runtime::Library::get()?.check_launcher().map(|()| None)
    }

    fn open(request: &Open) -> Result<Self> {
        comm::max_bytes(&request.options)?;
        let mpi = Mpi::start(START_TIME)?;
        let mut capabilities = Capabilities::none()
            .moves(&[Call::Send, Call::Recv, Call::Batch, Call::Barrier], DType::ALL)
            .moves(&[Call::Broadcast, Call::AllGather, Call::Gather, Call::Scatter], DType::ALL)
            .moves(&[Call::AllToAll, Call::AllToAllV], DType::ALL)
            .with_device_type("cpu")
            .with(Feature::HostMemory)
            .with(Feature::SharedDevice)
            .with(Feature::SpansHosts)
            .with(Feature::SelfSend);
        for (dtype, op) in arithmetic::trusted(mpi)? {
            let calls = [Call::AllReduce, Call::Reduce, Call::ReduceScatter];
            capabilities = capabilities.reduces(&calls, &[dtype], &[op]);
        }
        if mpi.is_concurrent() {
            capabilities = capabilities.with(Feature::Threads).with(Feature::IndependentTransfers);
        }
        Ok(Self { mpi, capabilities })
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn device_name(&self) -> Option<String> {
        Some("CPU".into())
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        // SAFETY: the host never asks for zero bytes.
        let memory = unsafe { std::alloc::alloc(layout(bytes)?) };
        if memory.is_null() { Err(no_memory(bytes)) } else { Ok(memory.cast()) }
    }

    unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()> {
        // SAFETY: it came from `alloc` with these bytes, and is not used again.
        unsafe { std::alloc::dealloc(memory.cast(), layout(bytes)?) };
        Ok(())
    }

    unsafe fn copy(&self, copy: Memcpy, _: &()) -> Result<()> {
        // SAFETY: the host checked both ranges, and that they lie apart.
        unsafe { copy.dst.copy_from_nonoverlapping(copy.src, copy.bytes) };
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn stream_sync(&self, _: &(), _limit: Duration) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm> {
        Comm::join(self.mpi, init)
    }

    fn barrier(&self, comm: &Comm, _: &()) -> Result<()> {
        comm.barrier(&mut self.mpi.begin()?)
    }

    calls! {
        all_reduce(Collective);
        reduce(Collective);
        reduce_scatter(Collective);
        broadcast(Collective);
        all_gather(Collective);
        gather(Collective);
        scatter(Collective);
        all_to_all(Collective);
        all_to_all_v(AllToAllV<'_>);
        send(Transfer);
        recv(Transfer);
        batch(&[Transfer]);
    }
}
