//! What a rank does in each scenario.
//!
//! A pause only makes a defect likelier to show. No verdict depends on how long anything takes.

mod addresses;
mod barriers;
mod capacity;
mod capture;
mod claims;
mod communicators;
mod copies;
mod dependent;
mod events;
mod faults;
mod leaks;
mod lifecycle;
mod long_runs;
mod messages;
mod order;
mod program;
mod recovery;
mod registration;
mod side_effects;
mod split;
mod stranded;
mod thresholds;
mod waits;
mod workload;

use std::time::Duration;

use cclkit::{Call, DType, Op, Stream};

use super::memory::{Arena, Staged};
use super::rig::{Rig, Skip};
use crate::cases::{CALLS, Kind, Offset, Operation, Scenario, Traffic, Workload};
use crate::image::Image;
use crate::key::Key;
use crate::protocol::{State, Verdict};

/// Counts of f32 on either side of where libraries tend to change their protocol.
const COUNTS: [usize; 3] = [5, 3001, 70_001];

/// Over a MiB of f32, where libraries pipeline, or take the caller's buffer in place of their own.
const LARGE_COUNT: usize = 300_001;

/// Over 8 MiB of f32, which is more than a ring of chunks tends to hold.
const HUGE_COUNT: usize = 2_100_001;

/// More than a 16-bit counter holds.
const MANY: usize = 66_000;

/// One scenario on one rank.
struct Scene<'a> {
    rig: &'a Rig,
    /// The call under test; all_reduce where the scenario names none.
    call: Call,
    number: usize,
    key: Key,
}

/// Makes each call once, unless the scenario is going to be skipped.
pub(super) fn warm_up(rig: &Rig, arena: &mut Arena, scenario: Scenario, key: Key) {
    drop(run(rig, arena, scenario, key.at(0)));
}

pub(super) fn run(rig: &Rig, arena: &mut Arena, scenario: Scenario, key: Key) -> Result<(), Skip> {
    let Scenario { kind, call, number, .. } = scenario;
    if let Some(feature) = kind.needs().filter(|&feature| !rig.has(feature)) {
        return Err(Skip(format!("the adaptor does not declare {feature}")));
    }
    if kind == Kind::SpansHosts && !rig.setup.spans_hosts {
        return Err(Skip(
            "spans_hosts is tested only under a launcher, on several hosts".to_owned(),
        ));
    }
    // Any scenario may fall back on these.
    for &call in CALLS {
        let route = Rig::route(&rig.world, call, DType::F32, Op::Sum)?;
        if !rig.allows(route) {
            rig.require(call, DType::F32, Op::Sum)?;
        }
    }
    call.map_or(Ok(()), |call| rig.is_taken(call, DType::F32, Op::Sum))?;
    if call == Some(Call::Barrier) {
        rig.require(Call::Barrier, DType::U8, Op::Sum)?;
    }
    let scene = Scene { rig, call: call.unwrap_or(Call::AllReduce), number, key };
    match kind {
        Kind::AfterEarlierWork => scene.after_earlier_work(arena),
        Kind::BeforeLaterWork => scene.before_later_work(arena),
        Kind::Reuse => scene.reuse(arena),
        Kind::Barrier => scene.barriers(arena)?,
        Kind::BarrierBehindWork => scene.barrier_behind_work(arena)?,
        Kind::Copies => scene.copies(),
        Kind::MemoryFromThreads => scene.memory_from_threads(),
        Kind::FarOffsets => scene.far_offsets(arena)?,
        Kind::Dependent => scene.dependent_calls(),
        Kind::EventChains => scene.event_chains(arena),
        Kind::EveryPair => scene.every_pair_of_calls(arena),
        Kind::ComeAndGo => scene.come_and_go(arena),
        Kind::BesideWaitingCall => scene.beside_a_waiting_call(arena),
        Kind::ManyBytes => scene.many_bytes(arena),
        Kind::Neighbours => scene.neighbours_change(arena),
        Kind::LeakPerCopy => scene.leak_per_copy_and_poll(arena),
        Kind::StreamsInTurn => scene.streams_in_turn(arena),
        Kind::StartAfterAbort => scene.start_after_abort(arena),
        Kind::SecondsLateForAll => scene.seconds_late_for_every_call(arena)?,
        Kind::Polling => scene.polling(arena),
        Kind::DeepQueue => scene.deep_queue(arena),
        Kind::SameBuffers => scene.same_buffers(arena),
        Kind::Reallocated => scene.reallocated(),
        Kind::LeavesFirst => scene.leaves_first(arena),
        Kind::ManyDescriptors => scene.many_descriptors()?,
        Kind::ReleaseDevice => scene.release_device(),
        Kind::Interrupted => scene.interrupted(arena)?,
        Kind::Chain => scene.chain(arena),
        Kind::Late => scene.late(arena),
        Kind::BatchMeetsPlain => scene.batch_meets_plain(arena)?,
        Kind::SmallCopies => scene.small_copies(arena),
        Kind::TwoStreams => scene.two_streams(arena),
        Kind::TwoCommunicators => scene.two_communicators(arena)?,
        Kind::ThreadsInTurn => scene.threads_in_turn(arena),
        Kind::ThreadsAtOnce => scene.threads_at_once(arena),
        Kind::Independent => scene.independent_transfers(arena),
        Kind::PendingMessages => scene.pending_messages(arena),
        Kind::ManyCalls if call == Some(Call::Barrier) => {
            let around =
                [7, 8, 10, 15, 16].into_iter().flat_map(|it| (1 << it) - 2..=(1 << it) + 1);
            scene.late_for_barriers(&Vec::from_iter(around))?;
        }
        Kind::ManyCalls => scene.many_calls(arena),
        Kind::Program => scene.random_program(arena),
        // The supervisor has started the ranks differently.
        Kind::OtherDevice | Kind::StaleEnvironment | Kind::InheritedEnvironment => {
            scene.every_call(arena, &rig.world, key);
        }
        Kind::SharedDevice | Kind::SpansHosts => scene.every_call(arena, &rig.world, key),
        // The rank has replaced its communicator, or its device.
        Kind::FirstIsDropped | Kind::StartOver => scene.every_call(arena, &rig.world, key),
        Kind::Reopen => scene.reopen(arena),
        Kind::Release => scene.release(arena),
        Kind::SplitSame
        | Kind::SplitReversed
        | Kind::SplitUneven
        | Kind::SplitTies
        | Kind::SplitWide
        | Kind::SplitLeftOut
        | Kind::SplitAlone
        | Kind::SplitTwice => scene.split_and_call(arena, kind)?,
        Kind::Deterministic => scene.deterministic(arena),
        Kind::HostMemory => scene.host_memory(arena),
        Kind::Events => scene.events(arena),
        Kind::AdoptStream => scene.adopt_stream(arena),
        Kind::NeverBlocks => scene.never_blocks(arena)?,
        Kind::FirstUse => scene.blocks_only_on_first_use(arena)?,
        Kind::NoSuchMemory => scene.no_such_memory(arena),
        Kind::NoSuchDevice => scene.no_such_device()?,
        Kind::OutlivesPeer => scene.outlives_peer(arena),
        Kind::KilledPeer => scene.killed_peer(arena),
        Kind::ShrinkAfterDeath => scene.shrink_after_death(arena)?,
        Kind::FailedRelease => scene.release_after_failure(arena),
        Kind::ReleaseAfterDeath => scene.release_after_death(arena)?,
        Kind::CutShort => scene.abort(arena, Vec::new()),
        Kind::Abort => scene.abort(arena, scene.waits_of(scene.call)),
        Kind::AbortStopped => scene.abort_with_stopped_peer(arena),
        Kind::AbortBeside => scene.abort_beside_others(arena),
        Kind::FailedEvent => scene.failed_event(arena)?,
        Kind::AbortQueued => scene.abort_before_start(arena),
        Kind::CrossedMessage => scene.crossed_message(arena),
        Kind::StrayReads => scene.reads_at_edges(arena),
        Kind::FloatMode => scene.float_mode_is_kept()?,
        Kind::Signals => scene.signals_are_kept()?,
        Kind::CurrentDevice => scene.current_device_is_kept()?,
        Kind::NothingRuns => scene.nothing_runs_at_capture(arena)?,
        Kind::Replay => scene.replay_reads_new_data(arena)?,
        Kind::LaunchOrder => scene.launches_keep_their_order(arena)?,
        Kind::TwoGraphs => scene.two_graphs(arena)?,
        Kind::FirstCaptured => scene.first_call_captured(arena)?,
        Kind::Registered => scene.registered_buffers(arena),
        Kind::SameAddress => scene.same_address_again(),
        Kind::LeakPerCall => scene.leak_per_call(arena),
        Kind::LeakPerShape => scene.leak_per_shape(arena),
        Kind::LeakPerStream => scene.leak_per_stream(arena),
        Kind::LeakPerEvent => scene.leak_per_event(arena),
        Kind::LeakPerAllocation => scene.leak_per_allocation(),
        Kind::CommunicatorsInTurn => scene.communicators_in_turn(arena),
        Kind::CommunicatorsAlive => scene.communicators_alive(arena),
        Kind::CommunicatorsFromThreads => scene.communicators_from_threads(arena),
        Kind::StreamsAlive => scene.streams_alive(arena),
        Kind::Thresholds => scene.find_thresholds(arena),
        Kind::Ddp | Kind::Fsdp | Kind::Megatron | Kind::Experts | Kind::Inference => {
            scene.replay(&Workload::of(kind.word()).expect("these kinds have traces"))?;
        }
        Kind::SecondsLate => scene.seconds_late(arena, 1)?,
        Kind::SecondsLateAtFirst => scene.seconds_late(arena, 0)?,
        Kind::SecondsIdle => scene.seconds_idle(arena),
    }
    Ok(())
}

impl Scene<'_> {
    /// `call` on f32 among all ranks. `round` sets its root and its data.
    fn image(&self, call: Call, count: usize, round: usize) -> Image {
        let plain = Operation::new(call, DType::F32, self.rig.ranks, count);
        self.image_in_round(plain, round)
    }

    fn image_of(&self, operation: Operation, round: usize) -> Image {
        if let Err(Skip(reason)) = self.rig.is_taken(operation.call, operation.dtype, operation.op)
        {
            self.rig.link.retire(Verdict::Skipped(reason), State::Spent);
        }
        self.rig.note_route(&self.rig.world, &operation);
        Image::new(operation.legal(), self.rig.rank, self.key.at(round))
    }

    /// The call under test in the forms that libraries have separate paths for: by size, through a
    /// staging buffer, or with a second kernel that scales. Larger worlds get only the sizes.
    fn forms(&self) -> Vec<Operation> {
        let plain = |count| Operation::new(self.call, DType::F32, self.rig.ranks, count);
        let (medium, large) = (plain(COUNTS[1]), plain(LARGE_COUNT));
        let mut others = vec![
            Operation { dtype: DType::BF16, offset: Offset::Mixed, ..medium },
            Operation { in_place: true, ..plain(COUNTS[2]) },
            large,
            plain(301),
            plain(12_001),
        ];
        let patterns = [Traffic::Several, Traffic::ToSelf, Traffic::Scattered];
        let pattern = patterns.into_iter().rfind(|it| Traffic::of(self.call).contains(it));
        others.extend(pattern.map(|traffic| Operation { traffic, ..medium }));
        if self.call.reduces() {
            others.push(Operation { op: Op::Avg, dtype: DType::F16, ..medium });
            others.push(Operation { op: Op::PreMulSum, ..medium });
        }
        others.retain(|form| {
            (self.rig.ranks <= 2 || self.rig.ranks == 3 && *form == large) && self.can_run(form)
        });
        COUNTS.map(plain).into_iter().chain(others).collect()
    }

    /// The [`forms`](Self::forms), each twice, so that two ranks can take turns to be late. On two
    /// ranks they end with one that is large enough for a library to give it a stream of its own.
    fn forms_and_rounds(&self) -> impl Iterator<Item = (usize, Operation)> {
        let blocks = if self.call.splits_input() || self.call.gathers() { 2 } else { 1 };
        let huge = Operation::new(self.call, DType::F32, self.rig.ranks, HUGE_COUNT / blocks);
        // In a ring, a rank's receive hides a send that ends too early.
        let one_way = |count| Operation { count, traffic: Traffic::ToLast, ..huge };
        let is_ring = self.rig.ranks == 2 && matches!(self.call, Call::Send | Call::Batch);
        let one_way = COUNTS.into_iter().chain([LARGE_COUNT]).filter(move |_| is_ring).map(one_way);
        let twice = Vec::from_iter(self.forms().into_iter().chain(one_way))
            .into_iter()
            .flat_map(|form| [form; 2]);
        twice.chain((self.rig.ranks == 2).then_some(huge)).enumerate()
    }

    /// `form` with the root and the data of `round`.
    fn image_in_round(&self, form: Operation, round: usize) -> Image {
        self.image_of(Operation { root: round, ..form }, round)
    }

    fn can_run(&self, operation: &Operation) -> bool {
        let Operation { call, dtype, op, .. } = *operation;
        Rig::route(&self.rig.world, call, dtype, op).is_ok_and(|route| self.rig.allows(route))
            && self.rig.is_taken(call, dtype, op).is_ok()
    }

    /// Holds back the rank whose turn it is, once all are ready.
    fn start_with_one_late(&self, turn: usize) {
        self.start_with_one_late_by(turn, 3);
    }

    fn start_with_one_late_by(&self, turn: usize, milliseconds: usize) {
        self.rig.link.barrier();
        if self.rig.rank == turn % self.rig.ranks {
            pause(milliseconds);
        }
    }

    /// A large block for [`keep_busy`](Self::keep_busy).
    fn filler(&self) -> Image {
        let operation = Operation::new(Call::AllReduce, DType::F32, self.rig.ranks, 1 << 17);
        Image::new(operation, self.rig.rank, self.key)
    }

    /// Keeps `stream` busy for a while with copies between two filler blocks.
    fn keep_busy(&self, from: &Staged<'_>, to: &Staged<'_>, stream: &Stream) {
        (0..6).for_each(|_| self.rig.link.must(to.copy_from(from, stream)));
    }
}

/// A sequence in which each of `calls` is directly followed by each.
fn every_pair(calls: &[Call]) -> Vec<Call> {
    let with_later = |(index, &call): (usize, &Call)| {
        let later = calls[index + 1..].iter().flat_map(move |&later| [call, later]);
        [call].into_iter().chain(later)
    };
    calls.iter().enumerate().flat_map(with_later).chain(calls.first().copied()).collect()
}

fn pause(milliseconds: usize) {
    std::thread::sleep(Duration::from_millis(milliseconds as u64));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_call_follows_each_call() {
        let sequence = every_pair(CALLS);
        for pair in CALLS.iter().flat_map(|&a| CALLS.iter().map(move |&b| [a, b])) {
            assert!(sequence.windows(2).any(|it| it == pair), "{pair:?}");
        }
    }
}
