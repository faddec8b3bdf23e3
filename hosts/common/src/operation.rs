//! One call on a communicator, with its addresses.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut as pointer;

use cclkit::{
    AllToAllV, Call, Collective, Communicator, CopyKind, DType, Error, Memcpy, Op, Result, Scalar,
    Stream, Transfer, checks,
};

use crate::footprint::View;

#[derive(Clone)]
pub enum Operation {
    Collective(Collective),
    /// A [`Op::PreMulSum`] whose factor lies at this device address when the call runs.
    ScaledFromDevice(Collective, usize),
    AllToAllV {
        send: Blocks,
        recv: Blocks,
        dtype: DType,
    },
    /// A send or a receive.
    Transfer(Transfer),
    /// Transfers that progress together.
    Batch(Vec<Transfer>),
    Barrier,
}

/// Blocks that follow each other with no gaps.
#[derive(Clone)]
pub struct Blocks {
    pub start: usize,
    pub counts: Vec<usize>,
}

impl Blocks {
    fn offsets(&self) -> Vec<usize> {
        self.counts
            .iter()
            .scan(0, |end, count| Some(std::mem::replace(end, *end + count)))
            .collect()
    }
}

/// Memory that a call reads or writes.
pub(crate) struct Region {
    pub(crate) start: *mut c_void,
    pub(crate) bytes: usize,
    pub(crate) is_output: bool,
}

impl Operation {
    /// One is a plain send or receive; more are a batch.
    pub fn of_transfers(transfers: Vec<Transfer>) -> Self {
        match transfers[..] {
            [only] => Self::Transfer(only),
            _ => Self::Batch(transfers),
        }
    }

    /// Its sends and receives, if it is made of them.
    pub(crate) fn transfers(&self) -> Option<&[Transfer]> {
        match self {
            Self::Transfer(only) => Some(std::slice::from_ref(only)),
            Self::Batch(transfers) => Some(transfers),
            Self::Collective(_)
            | Self::ScaledFromDevice(..)
            | Self::AllToAllV { .. }
            | Self::Barrier => None,
        }
    }

    /// What decides its route.
    #[inline]
    pub fn signature(&self) -> (Call, DType, Op) {
        match self {
            Self::Collective(call) | Self::ScaledFromDevice(call, _) => {
                (call.call, call.dtype, call.op)
            }
            Self::AllToAllV { dtype, .. } => (Call::AllToAllV, *dtype, Op::Sum),
            Self::Transfer(only) => (only.call(), only.dtype, Op::Sum),
            Self::Batch(_) => (Call::Batch, DType::U8, Op::Sum),
            Self::Barrier => (Call::Barrier, DType::U8, Op::Sum),
        }
    }

    /// Whether [`enqueue`](Self::enqueue) may wait for a peer or for its stream.
    pub(crate) fn may_block(&self, comm: &Communicator) -> bool {
        let (call, dtype, op) = self.signature();
        let is_connected = match self {
            Self::ScaledFromDevice(..) => return true,
            Self::Collective(call) => comm.is_connected_for(call),
            other => other.transfers().is_some_and(|transfers| comm.is_connected_to(transfers)),
        };
        comm.config().check || !is_connected && comm.may_block(call, dtype, op)
    }

    /// Refuses early what [`enqueue`](Self::enqueue) would, for a collective or a part of a batch.
    pub(crate) fn check(&self, comm: &Communicator) -> Result<()> {
        let (rank, world_size) = (comm.rank(), comm.world_size());
        if let Self::Collective(call) | Self::ScaledFromDevice(call, _) = self {
            let clean = checks::collective(call, rank, world_size)
                .map_err(|error| error.context(call.call))?;
            comm.route(clean.call, clean.dtype, clean.op)?;
        }
        // Only the whole batch shows whether a message to this rank has its match.
        for one in self.transfers().unwrap_or_default().iter().filter(|one| one.peer != rank) {
            checks::transfer(one, rank, world_size).map_err(|error| error.context(one.call()))?;
        }
        comm.check()
    }

    pub fn footprint(&self, comm: &Communicator) -> Vec<View> {
        let view = |it: Region| View::new(it.start.addr(), it.bytes, Vec::new(), it.is_output);
        self.regions(comm).into_iter().map(view).collect()
    }

    pub(crate) fn regions(&self, comm: &Communicator) -> Vec<Region> {
        let mut regions = Vec::new();
        self.moved(comm, |region| regions.push_mut(region).start);
        regions
    }

    /// The same call on other memory: `place` gives the new start of each of its regions.
    pub(crate) fn moved(
        &self,
        comm: &Communicator,
        mut place: impl FnMut(Region) -> *mut c_void,
    ) -> Self {
        let mut place = |start, bytes, is_output| place(Region { start, bytes, is_output });
        let (rank, ranks, mut moved) = (comm.rank(), comm.world_size(), self.clone());
        match &mut moved {
            Self::Collective(call) | Self::ScaledFromDevice(call, _) => {
                let [sent, received] =
                    [call.send_blocks(rank, ranks), call.recv_blocks(rank, ranks)]
                        .map(|blocks| blocks * call.block_bytes());
                // The root of a broadcast in place gets nothing back, and may be read-only.
                let only_sends = call.call == Call::Broadcast && sent > 0 && call.is_in_place(rank);
                let send = place(call.send.cast_mut(), sent, false);
                call.recv = if only_sends { send } else { place(call.recv, received, true) };
                call.send = send;
            }
            Self::AllToAllV { send, recv, dtype } => {
                for (side, is_output) in [(send, false), (recv, true)] {
                    let bytes = side.counts.iter().sum::<usize>() * dtype.size();
                    side.start = place(pointer(side.start), bytes, is_output).expose_provenance();
                }
            }
            Self::Transfer(one) => {
                one.buffer = place(one.buffer, one.bytes(), one.call() == Call::Recv);
            }
            Self::Batch(transfers) => {
                for one in transfers {
                    one.buffer = place(one.buffer, one.bytes(), one.call() == Call::Recv);
                }
            }
            Self::Barrier => {}
        }
        moved
    }

    /// # Safety
    /// As [`cclkit::Raw`] says.
    #[inline]
    pub(crate) unsafe fn enqueue(&self, comm: &Communicator, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Collective(call) => comm.raw().collective(call, stream),
                Self::ScaledFromDevice(call, address) => {
                    debug_assert_eq!(call.op, Op::PreMulSum);
                    if stream.is_capturing()? {
                        let cause = format!(
                            "{} with a factor on the device cannot be captured in a graph",
                            call.call
                        );
                        return Err(
                            Error::unsupported(cause).with_help("pass the factor from the host")
                        );
                    }
                    let factor = download(*address as *const c_void, call.dtype.size(), stream)?;
                    comm.raw().collective(&call.with_factor(factor), stream)
                }
                Self::AllToAllV { send, recv, dtype } => {
                    let offsets = [send.offsets(), recv.offsets()];
                    let call = AllToAllV::new(
                        (pointer::<c_void>(send.start), &send.counts, &offsets[0]),
                        (pointer(recv.start), &recv.counts, &offsets[1]),
                        *dtype,
                    );
                    comm.raw().all_to_all_v(&call, stream)
                }
                Self::Transfer(only) => comm.raw().transfer(only, stream),
                Self::Batch(transfers) => comm.raw().batch(transfers, stream),
                Self::Barrier => comm.barrier(stream),
            }
        }
    }
}

/// # Safety
/// `element` is `bytes` of device memory, at most eight.
unsafe fn download(element: *const c_void, bytes: usize, stream: &Stream) -> Result<Scalar> {
    // After a failure the copy may still come, so the box is leaked then.
    let bits = Box::into_raw(Box::new(0u64));
    // SAFETY: the caller's promise; the box is taken back only once the stream has passed the copy.
    unsafe {
        stream.copy(Memcpy::new(CopyKind::ToHost, bits.cast(), element, bytes))?;
        stream.sync()?;
        Ok(Scalar::from_bits(*Box::from_raw(bits)))
    }
}
