//! The trait, implemented.

use std::ffi::c_void;
use std::iter::once;
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, AllToAllV, Call, Capabilities, Collective, DType, Direction, Error, ErrorKind,
    Feature, Init, Library, Memcpy, Op, Open, Progress, Result, Transfer,
};

use crate::comm::Comm;
use crate::library::{self, Ucc};
use crate::{arguments, sys};

/// The CPU, as a device. Every index opens the same one.
pub(crate) struct Cpu(&'static Ucc);

macro_rules! collectives {
    ($($method:ident => $kind:ident,)+) => {$(
        unsafe fn $method(&self, comm: &Comm, call: Collective, _: &()) -> Result<()> {
            let arguments = arguments::collective(sys::$kind, &call, (comm.rank, comm.ranks))?;
            // SAFETY: the host checked the call, and keeps its buffers: for good, if it fails.
            unsafe { comm.run(once(arguments).chain(comm.pacing.beside_collective(call.call))) }
        }
    )+};
}

impl Adaptor for Cpu {
    const NAME: &'static str = "ucc";

    /// Work is over when its call returns.
    type Stream = ();
    type Comm = Comm;

    fn probe() -> Result<Library> {
        library::probe()
    }

    fn open(_: &Open) -> Result<Self> {
        Ucc::get().map(Self)
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::none()
            .moves(&[Call::Send, Call::Recv, Call::Batch, Call::Barrier], DType::ALL)
            .moves(&[Call::Broadcast, Call::AllGather, Call::Gather], DType::ALL)
            .moves(&[Call::AllToAll, Call::AllToAllV], DType::ALL)
            .with_device_type("cpu")
            .with(Feature::HostMemory)
            .with(Feature::SharedDevice)
            .with(Feature::SpansHosts)
            .with(Feature::Threads)
            .with(Feature::IndependentTransfers);
        for &dtype in DType::KNOWN {
            let is_correct = |&op: &Op| arguments::reduction(dtype, op).is_ok();
            let ops = Vec::from_iter(Op::KNOWN.iter().copied().filter(is_correct));
            let calls = [Call::AllReduce, Call::Reduce, Call::ReduceScatter];
            capabilities = capabilities.reduces(&calls, &[dtype], &ops);
        }
        capabilities
    }

    fn device_name(&self) -> Option<String> {
        Some("CPU".into())
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        // SAFETY: it takes any size.
        Some(unsafe { libc::malloc(bytes) }).filter(|memory| !memory.is_null()).ok_or_else(|| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("cannot allocate {bytes} bytes of host memory"),
            )
        })
    }

    unsafe fn free(&self, memory: *mut c_void, _bytes: usize) -> Result<()> {
        // SAFETY: it came from `alloc`, and is not used again.
        unsafe { libc::free(memory) };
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
        Comm::join(self.0, init)
    }

    collectives! {
        all_reduce => UCC_COLL_TYPE_ALLREDUCE,
        reduce => UCC_COLL_TYPE_REDUCE,
        reduce_scatter => UCC_COLL_TYPE_REDUCE_SCATTER,
        all_gather => UCC_COLL_TYPE_ALLGATHER,
        gather => UCC_COLL_TYPE_GATHER,
        all_to_all => UCC_COLL_TYPE_ALLTOALL,
    }

    unsafe fn broadcast(&self, comm: &Comm, call: Collective, _: &()) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffers. The root has both.
        unsafe {
            if comm.rank == call.root && !call.is_in_place(comm.rank) {
                call.recv.copy_from_nonoverlapping(call.send, call.block_bytes());
            }
            let arguments = arguments::broadcast(call.recv, call.block_bytes(), call.root);
            comm.run(once(arguments).chain(comm.pacing.beside_collective(call.call)))
        }
    }

    unsafe fn all_to_all_v(&self, comm: &Comm, call: AllToAllV<'_>, _: &()) -> Result<()> {
        let mut in_bytes = Default::default();
        // SAFETY: the host checked the call, and keeps its buffers. `in_bytes` outlives it.
        unsafe { comm.run([arguments::all_to_all_v(&call, &mut in_bytes)]) }
    }

    fn barrier(&self, comm: &Comm, _: &()) -> Result<()> {
        // SAFETY: it has no buffers.
        unsafe { comm.run([arguments::barrier()]) }
    }

    unsafe fn send(&self, comm: &Comm, call: Transfer, stream: &()) -> Result<()> {
        // SAFETY: the host's promise is the same.
        unsafe { self.batch(comm, &[call], stream) }
    }

    unsafe fn recv(&self, comm: &Comm, call: Transfer, stream: &()) -> Result<()> {
        // SAFETY: the host's promise is the same.
        unsafe { self.batch(comm, &[call], stream) }
    }

    unsafe fn batch(&self, comm: &Comm, calls: &[Transfer], _: &()) -> Result<()> {
        // A receive lets the peer's data fill the link at once. Our own offers must be out by then,
        // or the two directions take turns.
        let going = |way| calls.iter().filter(move |call| call.direction == way);
        let ordered = going(Direction::Send).chain(going(Direction::Recv));
        let paced = |call| {
            once(arguments::transfer(call, comm.rank)).chain(comm.pacing.beside_transfer(call))
        };
        // SAFETY: the host checked the calls, and keeps their buffers.
        unsafe { comm.run(ordered.flat_map(paced)) }
    }
}
