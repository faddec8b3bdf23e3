//! Calls on raw pointers. Every call, the safe API's too, passes through here.
//!
//! All that a native collective runs is inlined into one function. A struct that is passed on is
//! written field by field and read back in wider loads, which stall for longer than the checks take.

use std::collections::BTreeSet;

use cclkit_adaptor::abi::CCLKIT_CALL_SLOTS;
use tracing::level_filters::LevelFilter;

use super::lane::Owner;
use super::{Communicator, Lane, agreement, checks};
use crate::{AllToAllV, Call, Collective, DType, Error, Op, Result, Route, Stream, Transfer};
use cclkit_rendezvous::health::Summary;

/// The calls of a [`Communicator`] for bridges, which bring their own pointers and streams.
///
/// Null, misaligned and overlapping buffers and ranks out of range are refused. Empty collectives
/// and messages succeed without meeting any peer.
///
/// # Graph capture
/// A call on a stream that is being captured is recorded, and runs at each launch of the graph. All
/// of its ranks capture it, and launch their graphs in the same order. A call that
/// [cannot be captured](Communicator::check_capture) is refused, and changes nothing.
///
/// # Safety of calls
/// Each buffer is memory that the device can use, as long as the call needs it. It stays valid,
/// and untouched by anything unordered, until the stream has passed the call; for good, if the
/// communicator fails first. For a captured call, that holds at each launch.
#[derive(Clone, Copy, Debug)]
pub struct Raw<'a>(&'a Communicator);

impl Communicator {
    /// The layer under the safe calls.
    #[inline]
    pub fn raw(&self) -> Raw<'_> {
        Raw(self)
    }

    /// Holds back `stream` until every rank's stream has reached its barrier. Sync the stream to
    /// hold back the caller too.
    pub fn barrier(&self, stream: &Stream) -> Result<()> {
        let (parts, summary) = (self.parts(), Summary::bare(Call::Barrier));
        self.log_route(Call::Barrier, DType::U8, Op::Sum)?;
        let if_captured = move || self.prepare_capture((Call::Barrier, DType::U8, Op::Sum), stream);
        let _guard = parts.main.enter_on(self.owner(), stream, if_captured)?;
        if self.0.config.check {
            agreement::compare_calls(&parts.session, summary)?;
        }
        // SAFETY: this thread holds the lane, on a stream of this device.
        self.recorded(Call::Barrier, summary, || unsafe { parts.routes.barrier(stream) })
    }

    #[inline(always)]
    fn owner(&self) -> Owner<'_> {
        Owner { device: &self.0.device, health: &self.0.health }
    }

    /// Refuses a call that has no route.
    #[inline(always)]
    fn log_route(&self, call: Call, dtype: DType, op: Op) -> Result<()> {
        let route = self.parts().routes.route(call, dtype, op)?;
        if LevelFilter::current() >= LevelFilter::DEBUG {
            self.log(call, dtype, op, route);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn log(&self, call: Call, dtype: DType, op: Op, route: Route) {
        tracing::debug!(rank = self.0.rank, comm = self.0.config.name, %dtype, op = call.reduces().then(|| op.name()), %route, "{call}");
    }

    #[inline(always)]
    fn recorded(
        &self,
        call: Call,
        summary: Summary,
        run: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let record = &self.0.health.record;
        record.note_collective(summary);
        record.in_turn(run).map_err(|error| self.fail(error.context(call)))
    }

    /// Only the receiver sees a mismatch, and the sender has gone ahead, so it ends the communicator.
    fn note_transfers(&self, transfers: &[Transfer]) -> Result<()> {
        let moving = transfers.iter().filter(|transfer| transfer.count > 0);
        moving.for_each(|transfer| self.0.health.record.note_transfer(transfer));
        if self.0.config.check {
            agreement::compare_transfers(&self.parts().session, transfers)
                .map_err(|error| self.fail(error))?;
        }
        Ok(())
    }
}

#[cold]
fn refused(call: Call, error: Error) -> Error {
    error.context(call)
}

type Compiled<'a> = unsafe fn(Raw<'a>, &Collective, &Stream) -> Result<()>;

impl Raw<'_> {
    /// Any of [`Call::KNOWN_COLLECTIVES`]. A buffer that this rank does not use may be anything.
    ///
    /// # Safety
    /// As [`Raw`](Raw#safety-of-calls) says.
    #[inline]
    pub unsafe fn collective(self, call: &Collective, stream: &Stream) -> Result<()> {
        macro_rules! by_number {
            ($($number:literal)+) => { const { &[$(Self::of_kind::<$number>),+] } };
        }
        let compiled: &[Compiled<'_>; CCLKIT_CALL_SLOTS] = by_number! {
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
        };
        // SAFETY: the caller's promise.
        unsafe { compiled[call.call as usize](self, call, stream) }
    }

    /// Makes a call that goes to the adaptor as it is. Compiled once per kind of call, which settles
    /// most of the checks' branches.
    unsafe fn of_kind<const KIND: usize>(self, given: &Collective, stream: &Stream) -> Result<()> {
        let (comm, mut call) = (self.0, *given);
        if const { KIND < Call::KNOWN.len() && Call::KNOWN[KIND].shape().is_some() } {
            call.call = Call::KNOWN[KIND];
            if let Some(call) = checks::ordinary(&call, comm.0.rank, comm.0.world_size)
                && let Some(parts) = &comm.0.parts
                && parts.routes.goes_straight_to_adaptor(&call)
                && !comm.0.config.check
                && LevelFilter::current() < LevelFilter::DEBUG
            {
                let if_captured = move || {
                    comm.prepare_capture((Call::KNOWN[KIND], given.dtype, given.op), stream)
                };
                let _guard = parts.main.enter_on(comm.owner(), stream, if_captured)?;
                // SAFETY: the caller's promise, the checks and the lane's guard.
                return comm.recorded(
                    call.call,
                    Summary::of(&call),
                    #[inline(always)]
                    || unsafe { parts.routes.native().connected_collective(&call, stream) },
                );
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.by_any_route(given, stream) }
    }

    #[cold]
    #[inline(never)]
    unsafe fn by_any_route(self, call: &Collective, stream: &Stream) -> Result<()> {
        let (comm, parts) = (self.0, self.0.parts());
        let call = checks::collective(call, comm.0.rank, comm.0.world_size)
            .map_err(|error| refused(call.call, error))?;
        comm.log_route(call.call, call.dtype, call.op)?;
        let if_captured = move || comm.prepare_capture((call.call, call.dtype, call.op), stream);
        let _guard = parts.main.enter_on(comm.owner(), stream, if_captured)?;
        if comm.0.config.check {
            agreement::compare_calls(&parts.session, Summary::of(&call))?;
        }
        if call.count == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, the checks and the lane's guard.
        comm.recorded(call.call, Summary::of(&call), || unsafe {
            parts.routes.collective(&call, stream, &|| comm.init_again())
        })
    }

    /// An all-to-all whose blocks differ in size. What one rank sends, the other must expect.
    ///
    /// # Safety
    /// As [`Raw`](Raw#safety-of-calls) says.
    pub unsafe fn all_to_all_v(self, call: &AllToAllV<'_>, stream: &Stream) -> Result<()> {
        let (comm, parts) = (self.0, self.0.parts());
        checks::all_to_all_v(call, comm.0.rank, comm.0.world_size)
            .map_err(|error| refused(Call::AllToAllV, error))?;
        comm.log_route(Call::AllToAllV, call.dtype, Op::Sum)?;
        let summary = Summary::new(Call::AllToAllV, call.dtype, Op::Sum, 0, 0);
        let if_captured =
            move || comm.prepare_capture((Call::AllToAllV, call.dtype, Op::Sum), stream);
        let _guard = parts.main.enter_on(comm.owner(), stream, if_captured)?;
        if comm.0.config.check {
            agreement::compare_calls(&parts.session, summary)?;
            agreement::compare_blocks(&parts.session, call)?;
        }
        // SAFETY: the caller's promise, the checks and the lane's guard.
        comm.recorded(Call::AllToAllV, summary, || unsafe {
            parts.routes.all_to_all_v(call, stream, &|| comm.init_again())
        })
    }

    /// One send or receive, with another rank.
    ///
    /// # Safety
    /// As [`Raw`](Raw#safety-of-calls) says.
    pub unsafe fn transfer(self, transfer: &Transfer, stream: &Stream) -> Result<()> {
        let (comm, parts, call) = (self.0, self.0.parts(), transfer.call());
        checks::transfer(transfer, comm.0.rank, comm.0.world_size)
            .map_err(|error| refused(call, error))?;
        comm.log_route(call, transfer.dtype, Op::Sum)?;
        let own_lane = comm.transfer_lane(transfer.direction, transfer.peer);
        let if_captured = move || comm.prepare_capture((call, transfer.dtype, Op::Sum), stream);
        let _guard = own_lane.unwrap_or(&parts.main).enter_on(comm.owner(), stream, if_captured)?;
        comm.note_transfers(std::slice::from_ref(transfer))?;
        if transfer.count == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, the checks and the lane's guard.
        let run = || unsafe { parts.routes.transfer(transfer, stream) };
        let record = &comm.0.health.record;
        let result = if own_lane.is_some() {
            record.independently(transfer, run)
        } else {
            record.in_turn(run)
        };
        result.map_err(|error| {
            comm.fail(error.context(format_args!("{call} with rank {}", transfer.peer)))
        })
    }

    /// Sends and receives that progress together. A message to this rank itself needs its receive
    /// in the same batch.
    ///
    /// # Safety
    /// As [`Raw`](Raw#safety-of-calls) says.
    pub unsafe fn batch(self, transfers: &[Transfer], stream: &Stream) -> Result<()> {
        let (comm, parts) = (self.0, self.0.parts());
        checks::batch(transfers, comm.0.rank, comm.0.world_size)
            .map_err(|error| refused(Call::Batch, error))?;
        let dtypes: BTreeSet<DType> = transfers.iter().map(|transfer| transfer.dtype).collect();
        dtypes.into_iter().try_for_each(|dtype| comm.log_route(Call::Batch, dtype, Op::Sum))?;

        let ways: BTreeSet<_> =
            transfers.iter().map(|transfer| (transfer.direction, transfer.peer)).collect();
        let lanes: Vec<_> =
            std::iter::once(&parts.main).chain(comm.transfer_lanes(&ways)).collect();
        let if_captured = || comm.prepare_capture((Call::Batch, DType::U8, Op::Sum), stream);
        let _guards = Lane::enter_all(&lanes, comm.owner(), stream, if_captured)?;
        comm.note_transfers(transfers)?;
        let moving = checks::without_idle(transfers, comm.0.rank);
        if moving.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise, the checks and the lanes' guards.
        let run = || unsafe { parts.routes.batch(&moving, stream) };
        comm.0.health.record.in_turn(run).map_err(|error| comm.fail(error.context(Call::Batch)))
    }
}
