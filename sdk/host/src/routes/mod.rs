//! How each call is done: by the adaptor itself, or from the calls that it has.
//!
//! `plan` picks a way, `schedule` turns it into `step`s, and `native` runs each on the adaptor.
//! `docs/routes.md` describes the schedules. Ranks with different ones would not meet, so a change to
//! a plan, an order of messages or a chunk's size raises the rendezvous's `PROTOCOL_VERSION`.

mod emulation;
mod first_uses;
mod native;
mod plan;
mod schedule;
mod scratch;
mod side_streams;
mod step;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

pub(crate) use native::Native;
pub use plan::Route;

use self::emulation::HostBuffers;
use self::plan::{Planner, no_route};
use self::schedule::Schedule;
use self::scratch::{Region, Scratch};
use self::side_streams::SideStreams;
use self::step::{Step, Traffic};
use self::table::Table;
use crate::driver::CommHandle;
use crate::{
    AllToAllV, Call, Collective, DType, Error, Feature, Memory, Op, Result, Stream, Transfer,
};

/// Calls the adaptor's `init` again, together with the other ranks.
pub(crate) type Init<'a> = &'a dyn Fn() -> Result<CommHandle>;

/// One communicator's routes.
///
/// The unsafe methods take checked arguments whose [`route`](Self::route) exists, with null for
/// unused buffers, no empty collective or transfer, and messages to self only as matched pairs in
/// a batch. They come one at a time, each on a stream that is ordered after the last one's, except
/// `transfer` where [`transfers_are_independent`](Self::transfers_are_independent). An error from
/// one ends the communicator, and `self` is then dropped only if its streams have drained.
pub(crate) struct Routes {
    native: Native,
    strict: bool,
    table: Table,
    scratch: Scratch,
    /// The adaptor's communicator and the scratch's memory, which captured graphs share.
    resources: Arc<(Native, Memory)>,
    /// Whether a collective has been captured, which is the same on every rank.
    is_in_graphs: AtomicBool,
    host: Mutex<HostBuffers>,
    side_streams: SideStreams,
}

impl Routes {
    pub(crate) fn new(native: Native, strict: bool) -> Result<Self> {
        let (agreed, ranks) = (&native.agreed, native.world_size);
        let table = Table::new(agreed, ranks);
        let mut scratch = Scratch::new(ranks, agreed.alignment());
        let memory = native.device.alloc(table.scratch_bytes(&scratch, agreed.alignment()));
        let memory = memory.map_err(|error| error.context("scratch for derived calls"))?;
        scratch.start = memory.as_ptr();
        let (host, side_streams) =
            (HostBuffers::new(scratch.region_bytes).into(), SideStreams::default());
        let (resources, is_in_graphs) = (Arc::new((native.clone(), memory)), false.into());
        Ok(Self { native, strict, table, scratch, resources, is_in_graphs, host, side_streams })
    }

    #[inline]
    pub(crate) fn native(&self) -> &Native {
        &self.native
    }

    #[inline(always)]
    pub(crate) fn route(&self, call: Call, dtype: DType, op: Op) -> Result<Route> {
        match self.table.get(call, dtype, op).route {
            Some(Route::Native) => Ok(Route::Native),
            None => Err(no_route(call, dtype, op)),
            Some(Route::Emulated) if self.strict => Err(refused_as_emulated(call, dtype, op)),
            Some(route) => Ok(route),
        }
    }

    pub(crate) fn may_block(&self, call: Call, dtype: DType, op: Op) -> bool {
        let has = |feature| self.native.device.capabilities().has(feature);
        let joins_streams = call == Call::Batch && self.transfers_are_independent();
        !has(Feature::NeverBlocks)
            || call == Call::Split
            || joins_streams && !has(Feature::Events)
            || self.table.get(call, dtype, op).route == Some(Route::Emulated)
            || self.lacks_collective_comm(call, dtype, op)
    }

    /// Whether it goes to the adaptor as it is, and needs no connection that is yet to be made.
    #[inline(always)]
    pub(crate) fn goes_straight_to_adaptor(&self, call: &Collective) -> bool {
        self.table.get(call.call, call.dtype, call.op).is_direct
            && self.native.is_connected_for(call)
    }

    /// The same, where the adaptor has also promised that it then only enqueues.
    pub(crate) fn is_connected_for(&self, call: &Collective) -> bool {
        let bytes = call.count.saturating_mul(call.dtype.size());
        self.table.get(call.call, call.dtype, call.op).is_direct
            && self
                .native
                .enqueues_repeat(&[call.send, call.recv], |uses| uses.has_made(call.call, bytes))
    }

    /// The same for one transfer, or for a batch.
    pub(crate) fn is_connected_to(&self, transfers: &[Transfer]) -> bool {
        let is_direct = match transfers {
            [only] => self.table.get(only.call(), only.dtype, Op::Sum).is_direct,
            all => self.is_direct_batch(all),
        };
        is_direct
            && transfers
                .iter()
                .all(|one| self.native.enqueues_repeat(&[one.buffer], |uses| uses.has_met(one)))
    }

    #[inline]
    fn is_direct_batch(&self, transfers: &[Transfer]) -> bool {
        let Native { agreed, rank, .. } = &self.native;
        let is_direct = |transfer: &Transfer| {
            self.table.get(Call::Batch, transfer.dtype, Op::Sum).is_direct
                && (transfer.peer != *rank || agreed.has(Feature::SelfSend))
        };
        agreed.max_messages_per_peer().is_none() && transfers.iter().all(is_direct)
    }

    /// Every rank gets the same answer at the same collective.
    fn lacks_collective_comm(&self, call: Call, dtype: DType, op: Op) -> bool {
        self.table.get(call, dtype, op).moves_messages
            && self.native.handle.collective_comm.get().is_none()
    }

    /// Makes the second communicator when a collective first needs it, since it can take hundreds
    /// of megabytes.
    #[inline(never)]
    fn prepare(&self, call: Call, dtype: DType, op: Op, init: Init<'_>) -> Result<()> {
        if self.lacks_collective_comm(call, dtype, op) {
            let comm = init()
                .map_err(|error| error.context("making a communicator for derived collectives"))?;
            self.native.handle.collective_comm.get_or_init(|| Box::new(comm));
        }
        Ok(())
    }

    /// Comes before each call on a stream that is being captured.
    pub(crate) fn prepare_capture(&self, call: Call, stream: &Stream) -> Result<()> {
        if !matches!(call, Call::Send | Call::Recv | Call::Batch) {
            self.is_in_graphs.store(true, Ordering::Relaxed);
        }
        stream.handle().retain_in_graph(&self.resources)
    }

    /// Schedules a collective so that it keeps its place among the launches of graphs.
    ///
    /// Only the adaptor sees those, and it orders only its own calls on one communicator. So a
    /// collective that may use the scratch or the second communicator goes between two barriers.
    fn in_launch_order(
        &self,
        (call, dtype, op): (Call, DType, Op),
        schedule: &mut Schedule<'_>,
        make: impl FnOnce(&mut Schedule<'_>) -> Result<()>,
    ) -> Result<()> {
        let is_one_call = self.table.get(call, dtype, op).route == Some(Route::Native)
            && self.native.agreed.alignment() == 1;
        if is_one_call || !self.is_in_graphs.load(Ordering::Relaxed) {
            return make(schedule);
        }
        schedule.barrier()?;
        make(schedule)?;
        schedule.barrier()
    }

    /// Whether a user's transfers may run beside each other and beside collectives.
    pub(crate) fn transfers_are_independent(&self) -> bool {
        self.native.agreed.has(Feature::IndependentTransfers)
    }

    /// The streams besides the callers' that may hold work.
    pub(crate) fn take_side_streams(&mut self) -> Vec<Stream> {
        self.side_streams.take()
    }

    pub(crate) unsafe fn collective(
        &self,
        call: &Collective,
        stream: &Stream,
        init: Init<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.table.get(call.call, call.dtype, call.op).is_direct {
                return self.native.collective(call, stream);
            }
            self.prepare(call.call, call.dtype, call.op, init)?;
            self.run(Traffic::Collective, stream, move |schedule| {
                let kind = (call.call, call.dtype, call.op);
                self.in_launch_order(kind, schedule, |schedule| schedule.collective(call))
            })
        }
    }

    pub(crate) unsafe fn all_to_all_v(
        &self,
        call: &AllToAllV<'_>,
        stream: &Stream,
        init: Init<'_>,
    ) -> Result<()> {
        self.prepare(Call::AllToAllV, call.dtype, Op::Sum, init)?;
        let make = |schedule: &mut Schedule<'_>| {
            let kind = (Call::AllToAllV, call.dtype, Op::Sum);
            self.in_launch_order(kind, schedule, |schedule| schedule.all_to_all_v(call))
        };
        // SAFETY: the caller's promise.
        unsafe { self.run(Traffic::Collective, stream, make) }
    }

    pub(crate) unsafe fn barrier(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(Traffic::Collective, stream, |schedule| schedule.barrier()) }
    }

    #[inline]
    pub(crate) unsafe fn transfer(&self, call: &Transfer, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.table.get(call.call(), call.dtype, Op::Sum).is_direct {
                return self.native.transfer(call, Traffic::User, stream);
            }
            self.run(Traffic::User, stream, |schedule| schedule.transfer(call))
        }
    }

    pub(crate) unsafe fn batch(&self, transfers: &[Transfer], stream: &Stream) -> Result<()> {
        if self.is_direct_batch(transfers) {
            // SAFETY: the caller's promise.
            return unsafe { self.native.batch(transfers, Traffic::User, stream) };
        }
        // SAFETY: the caller's promise; side streams are ordered with `stream` on both sides.
        let issue = |transfer: &Transfer, side: &Stream| unsafe { self.transfer(transfer, side) };
        let batch = |schedule: &mut Schedule<'_>| {
            if !self.transfers_are_independent()
                || schedule.fits_one_batch(transfers)?
                || stream.is_capturing()?
            {
                return schedule.exchange(transfers);
            }
            self.side_streams.fan_out(
                &self.native,
                schedule.copy_to_self(transfers)?,
                stream,
                issue,
            )
        };
        // SAFETY: the caller's promise.
        unsafe { self.run(Traffic::User, stream, batch) }
    }

    /// Puts the steps that `make` schedules on `stream`.
    #[inline(never)]
    unsafe fn run(
        &self,
        traffic: Traffic,
        stream: &Stream,
        make: impl FnOnce(&mut Schedule<'_>) -> Result<()>,
    ) -> Result<()> {
        let Native { agreed, rank, world_size, .. } = &self.native;
        make(&mut Schedule {
            planner: Planner { agreed, ranks: *world_size },
            rank: *rank,
            scratch: self.scratch,
            message_region: match traffic {
                Traffic::User => Region::StagedTransfers,
                Traffic::Collective => Region::StagedInput,
            },
            // SAFETY: steps are declared calls, on the caller's buffers and on this scratch.
            emit: &mut |step: Step<'_>| unsafe {
                self.native.run(step, traffic, &self.host, stream)
            },
        })
    }
}

#[cold]
fn refused_as_emulated(call: Call, dtype: DType, op: Op) -> Error {
    Error::unsupported(format!(
        "{call} of {dtype} with {op} would be emulated through host memory, which strict mode refuses"
    )).with_help("CCLKIT_STRICT=1 or the config's `strict` turns on strict mode; turn it off to allow this")
}
