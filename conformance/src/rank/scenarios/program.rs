//! Seeded sequences of mixed calls, on several communicators, streams and threads.

use cclkit::{Call, Communicator, DType, Op, Stream};

use super::{COUNTS, Scene, every_pair, pause};
use crate::cases::{CALLS, Kind, Offset, Operation, Traffic};
use crate::image::Image;
use crate::key::Key;
use crate::rank::memory::{Arena, Staged};
use crate::rank::rig::{Rig, Skip};
use crate::report::Route;

const STEPS: usize = 24;

/// One call of a program, and what comes with it.
#[derive(Clone, Copy)]
struct Step<'a> {
    call: Call,
    comm: &'a Communicator,
    stream: &'a Stream,
    /// Decides its arguments and its data.
    key: Key,
    /// The worst route that it may take.
    worst: Route,
    /// Its blocks have at most 8 bytes, doubled so many times.
    doublings: usize,
    is_on_new_thread: bool,
    is_followed_by_barrier: bool,
    is_followed_by_sync: bool,
}

impl<'a> Step<'a> {
    /// Emulation waits for the stream, and so would hide faults of order.
    fn new(call: Call, comm: &'a Communicator, stream: &'a Stream, key: Key) -> Self {
        let (is_on_new_thread, is_followed_by_barrier, is_followed_by_sync) = Default::default();
        let worst = Route::Derived;
        Self {
            call,
            comm,
            stream,
            key,
            worst,
            doublings: key.at(1).below(16),
            is_on_new_thread,
            is_followed_by_barrier,
            is_followed_by_sync,
        }
    }

    fn image(&self, rig: &Rig) -> Image {
        let (key, ranks) = (self.key, self.comm.world_size());
        let call = if ranks == 1 && self.call == Call::Send { Call::Batch } else { self.call };
        let call = rig.is_taken(call, DType::F32, Op::Sum).map_or(Call::AllReduce, |()| call);
        let dtype = key.at(0).pick(DType::KNOWN);
        let most_bytes = 8 << self.doublings;
        let drawn = Operation {
            op: key.at(3).pick(Op::KNOWN),
            root: key.at(4).below(ranks),
            in_place: key.at(5).below(3) == 0,
            offset: key.at(6).pick(&[Offset::Aligned, Offset::Aligned, Offset::Mixed]),
            traffic: Some(key.at(7).pick(Traffic::of(call)))
                .filter(|&traffic| traffic != Traffic::Many)
                .unwrap_or(Traffic::Ring),
            ..Operation::new(call, dtype, ranks, 1 + key.at(2).below(most_bytes / dtype.size()))
        }
        .legal();
        let is_usable = Rig::route(self.comm, call, dtype, drawn.op)
            .is_ok_and(|route| route <= self.worst && rig.allows(route))
            && rig.is_taken(call, dtype, drawn.op).is_ok();
        let operation =
            if is_usable { drawn } else { Operation { dtype: DType::F32, op: Op::Sum, ..drawn } };
        rig.note_route(self.comm, &operation);
        Image::new(operation, self.comm.rank(), key.at(8))
    }
}

impl Scene<'_> {
    /// Calls in runs of one kind, since those are the likeliest to share scratch memory.
    fn steps<'a>(&self, comm: &'a Communicator, stream: &'a Stream, key: Key) -> Vec<Step<'a>> {
        let call = |index: usize| match key.at(1).at(index / 3).below(4) {
            0 => Call::AllReduce,
            _ => key.at(2).at(index / 3).pick(CALLS),
        };
        (0..STEPS).map(|index| Step::new(call(index), comm, stream, key.at(0).at(index))).collect()
    }

    /// Each kind of call a few times. Two such lists make the same kind at the same time, so that
    /// state which belongs to a kind of call, and not to a communicator, shows.
    fn steps_by_kind<'a>(comm: &'a Communicator, stream: &'a Stream, key: Key) -> Vec<Step<'a>> {
        let repeated =
            |&call: &Call| std::iter::repeat_n(call, if call.reduces() { 20 } else { 5 });
        let step = |(index, call)| Step::new(call, comm, stream, key.at(index));
        CALLS.iter().flat_map(repeated).enumerate().map(step).collect()
    }

    fn stage<'a>(&self, arena: &'a mut Arena, steps: &[Step<'_>]) -> Vec<Staged<'a>> {
        let staged = self
            .rig
            .place_sparing_copies(arena, steps.iter().map(|step| step.image(self.rig)).collect());
        self.rig.load(&staged);
        staged
    }

    /// Makes the calls, with some rank late for one in three, and waits for them.
    fn perform(&self, steps: &[Step<'_>], staged: &[Staged<'_>]) {
        let rig = self.rig;
        for (step, staged) in steps.iter().zip(staged) {
            if step.key.at(9).below(3 * step.comm.world_size()) == step.comm.rank() {
                pause(1);
            }
            let call = || rig.call(staged, step.comm, step.stream);
            if step.is_on_new_thread {
                std::thread::scope(|scope| drop(rig.spawn(scope, call)));
            } else {
                call();
            }
            if step.is_followed_by_barrier
                && rig.is_taken(Call::Barrier, DType::U8, Op::Sum).is_ok()
            {
                rig.link.must(step.comm.barrier(step.stream));
            }
            if step.is_followed_by_sync {
                rig.sync(step.stream);
            }
        }
        steps.iter().for_each(|step| rig.sync(step.stream));
    }

    fn play(&self, arena: &mut Arena, steps: &[Step<'_>]) {
        let staged = self.stage(arena, steps);
        self.perform(steps, &staged);
        self.rig.fetch_and_verify(&staged);
    }

    /// Makes each kind of call, on few ranks in three sizes. The ranks of other communicators pass
    /// another `key`.
    pub(super) fn every_call(&self, arena: &mut Arena, comm: &Communicator, key: Key) {
        let sizes: &[_] =
            if comm.world_size() <= 3 { &[Some(3), Some(11), Some(16)] } else { &[None] };
        let step = |(index, (call, doublings)): (usize, (Call, &Option<usize>))| {
            let plain = Step::new(call, comm, &self.rig.stream, key.at(index));
            Step {
                doublings: doublings.unwrap_or(plain.doublings),
                is_followed_by_barrier: index == 0,
                is_followed_by_sync: true,
                ..plain
            }
        };
        let calls = CALLS.iter().flat_map(|&call| sizes.iter().map(move |size| (call, size)));
        self.play(arena, &calls.enumerate().map(step).collect::<Vec<_>>());
    }

    pub(super) fn chain(&self, arena: &mut Arena) {
        self.play(arena, &self.steps(&self.rig.world, &self.rig.stream, self.key));
    }

    /// Each kind of call directly after each kind, since they may share flags and scratch memory.
    pub(super) fn every_pair_of_calls(&self, arena: &mut Arena) {
        for doublings in [4, 11] {
            let step = |(index, call)| {
                let key = self.key.at(doublings).at(index);
                Step { doublings, ..Step::new(call, &self.rig.world, &self.rig.stream, key) }
            };
            self.play(arena, &Vec::from_iter(every_pair(CALLS).into_iter().enumerate().map(step)));
        }
    }

    /// Calls alternate between the world and a second communicator, which then goes away.
    pub(super) fn two_communicators(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        if self.number == 4 {
            let (twin, stream) = (rig.new_world(), rig.new_stream());
            let ours = Self::steps_by_kind(&rig.world, &rig.stream, self.key.at(0));
            let theirs = Self::steps_by_kind(&twin, &stream, self.key.at(1));
            self.play(arena, &Vec::from_iter(ours.iter().zip(&theirs).flat_map(|(&a, &b)| [a, b])));
            rig.release(twin);
            return Ok(());
        }
        let kind = [Kind::SplitReversed, Kind::SplitUneven][self.number % 2];
        let Some((other, group)) = self.split(&rig.world, kind)? else { return Ok(()) };
        let stream = if self.number < 2 { rig.stream.clone() } else { rig.new_stream() };
        let ours = self.steps(&rig.world, &rig.stream, self.key.at(0));
        let theirs = self.steps(&other, &stream, self.key.at(1 + group));
        let pairs = ours.iter().zip(&theirs).step_by(2);
        self.play(arena, &pairs.flat_map(|(&a, &b)| [a, b]).collect::<Vec<_>>());
        rig.release(other);
        self.play(arena, &ours[1..2]);
        Ok(())
    }

    /// The communicator, the stream and each call come from a thread of their own.
    pub(super) fn threads_in_turn(&self, arena: &mut Arena) {
        let rig = self.rig;
        let (comm, stream) =
            (rig.on_new_thread(|| rig.new_world()), rig.on_new_thread(|| rig.new_stream()));
        let mut steps = self.steps(&comm, &stream, self.key);
        steps.iter_mut().for_each(|step| step.is_on_new_thread = true);
        self.play(arena, &steps);
        if rig.ranks == 2 {
            self.each_step_on_a_new_thread(&comm, &stream);
        }
        rig.on_new_thread(|| rig.release(comm));
        rig.on_new_thread(|| drop(stream));
    }

    fn each_step_on_a_new_thread(&self, comm: &Communicator, stream: &Stream) {
        let (rig, link, mut arena) = (self.rig, self.rig.link, Arena::default());
        let plain =
            |&call: &Call| COUNTS.map(|count| Operation::new(call, DType::F32, rig.ranks, count));
        let calls = CALLS.iter().flat_map(plain).filter(|it| self.can_run(it)).enumerate();
        let images = calls.map(|(round, form)| self.image_in_round(form, round)).collect();
        let staged = rig.on_new_thread(|| rig.place(&mut arena, images));
        rig.on_new_thread(|| rig.load(&staged));
        for staged in &staged {
            rig.on_new_thread(|| rig.call(staged, comm, stream));
        }
        if rig.is_taken(Call::Barrier, DType::U8, Op::Sum).is_ok() {
            rig.on_new_thread(|| link.must(comm.barrier(stream)));
        }
        let event = rig.on_new_thread(|| link.must(stream.record()));
        rig.on_new_thread(|| link.must(rig.stream.wait_event(&event)));
        rig.on_new_thread(|| link.must(event.sync()));
        rig.on_new_thread(|| drop(event));
        rig.on_new_thread(|| rig.sync(stream));
        rig.on_new_thread(|| rig.fetch_and_verify(&staged));
        rig.on_new_thread(|| drop(arena));
    }

    pub(super) fn threads_at_once(&self, arena: &mut Arena) {
        let rig = self.rig;
        let (comm, stream) = (rig.new_world(), rig.new_stream());
        let [ours, theirs] =
            [(&rig.world, &rig.stream, 0), (&comm, &stream, 1)].map(|(comm, stream, part)| {
                let by_kind = (rig.ranks <= 3)
                    .then(|| Self::steps_by_kind(comm, stream, self.key.at(2 + part)));
                [self.steps(comm, stream, self.key.at(part)), by_kind.unwrap_or_default()].concat()
            });
        let staged = self.stage(arena, &[&ours[..], &theirs[..]].concat());
        std::thread::scope(|scope| {
            rig.spawn(scope, || self.perform(&theirs, &staged[ours.len()..]));
            self.perform(&ours, &staged[..ours.len()]);
        });
        rig.fetch_and_verify(&staged);
        rig.release(comm);
    }

    /// All of the above at once.
    pub(super) fn random_program(&self, arena: &mut Arena) {
        let (rig, key) = (self.rig, self.key);
        let kind = key.at(0).pick(&[
            Kind::SplitSame,
            Kind::SplitReversed,
            Kind::SplitUneven,
            Kind::SplitTies,
        ]);
        // An adaptor may refuse the sizes of the parts.
        let part = self.split(&rig.world, kind).ok().flatten();
        let streams = [rig.stream.clone(), rig.new_stream()];
        let vary = |(index, plain): (usize, Step<'_>)| {
            let choice = key.at(1).at(index);
            let (comm, key) = match &part {
                Some((part, group)) if choice.at(0).below(3) == 0 => {
                    (part, plain.key.at(10 + group))
                }
                _ => (&rig.world, plain.key),
            };
            Step {
                worst: Route::Emulated,
                is_on_new_thread: choice.at(2).below(6) == 0,
                is_followed_by_barrier: choice.at(3).below(8) == 0,
                is_followed_by_sync: choice.at(4).below(8) == 0,
                ..Step::new(plain.call, comm, &streams[choice.at(1).below(2)], key)
            }
        };
        let plain = self.steps(&rig.world, &rig.stream, key.at(2));
        self.play(arena, &plain.into_iter().enumerate().map(vary).collect::<Vec<_>>());
        part.into_iter().for_each(|(part, _)| rig.release(part));
    }
}
