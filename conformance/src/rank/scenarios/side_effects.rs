//! What a call touches apart from its output.

use cclkit::{Call, DType, Error, ErrorKind, Feature, Op};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, Offset, Operation, Traffic};
use crate::external::External;
use crate::rank::fenced::Fenced;
use crate::rank::memory::{Arena, Edge};
use crate::rank::rig::{Rig, Skip};
use crate::rank::thread_state::{Signals, float_mode, in_another_float_mode};

impl Scene<'_> {
    /// Each buffer ends where its memory does, and then starts where it does. So a stray read
    /// faults, unless it stays within an aligned word that the buffer has a part of.
    pub(super) fn reads_at_edges(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        link.doing("allocating memory", None);
        let mut kinds = vec![[(); 2].map(|()| link.must(Fenced::on_device(rig.world.device())))];
        kinds.extend(
            rig.has(Feature::HostMemory).then(|| [(); 2].map(|()| link.must(Fenced::on_host()))),
        );
        let mut operations = Vec::new();
        for dtype in [DType::F32, DType::BF16, DType::U8, DType::I64] {
            for count in [1, 7, 1031, 8192, (140_001 / rig.ranks) | 1] {
                let plain = Operation::new(self.call, dtype, rig.ranks, count);
                let root = operations.len();
                operations.push(Operation { root, ..plain });
                operations.extend(
                    self.call.has_in_place_form().then_some(Operation { in_place: true, ..plain }),
                );
            }
        }
        let plain = |count| Operation::new(self.call, DType::F32, rig.ranks, count);
        if rig.ranks == 4 {
            operations.retain(|it| it.dtype == DType::F32 && !it.in_place);
        }
        if rig.ranks == 2 {
            operations.push(plain(262_143));
            let ops = [Op::Max, Op::Avg, Op::PreMulSum].into_iter().filter(|_| self.call.reduces());
            operations
                .extend(ops.flat_map(|op| [7, 1031].map(|count| Operation { op, ..plain(count) })));
            let is_shuffled = self.call == Call::AllToAllV;
            operations.extend(
                is_shuffled.then(|| Operation { traffic: Traffic::Shuffled, ..plain(1031) }),
            );
        }
        operations.retain(|operation| self.can_run(operation));
        for (round, &operation) in operations.iter().enumerate() {
            for (fences, edge) in kinds.iter().flat_map(|it| [(it, Edge::End), (it, Edge::Start)]) {
                let [staged] = rig.place_each(arena, [self.image_of(operation, round)]);
                rig.load([&staged]);
                link.doing(edge.activity(), Some(staged.image.operation));
                link.must(staged.call_at_edge(fences, edge, &rig.world, &rig.stream));
                rig.sync(&rig.stream);
                rig.fetch_and_verify([&staged]);
            }
        }
    }

    /// The mode is held against that from before the adaptor was loaded, since a library that is
    /// built with `-ffast-math` changes it then.
    pub(super) fn float_mode_is_kept(&self) -> Result<(), Skip> {
        self.require_same_process()?;
        let unknown = || Skip("the suite cannot read this processor's mode".to_owned());
        let before = self.rig.float_mode_at_start.ok_or_else(unknown)?;
        let check = |step: &str, before| {
            if let Some(now) = float_mode().filter(|&now| now != before) {
                self.rig.link.breach(format!(
                    "after {step}, the thread's floating-point mode is {now:#x}, not {before:#x}"
                ));
            }
        };
        check(SO_FAR, before);
        self.use_everything(|step| check(step, before));
        // A library may put back the default mode, and not the one that it found.
        self.use_everything_within(|step, body| {
            in_another_float_mode(|| {
                let own = float_mode().unwrap_or_default();
                body();
                check(step, own);
            });
        });
        Ok(())
    }

    /// The bytes around the buffers change while the call waits for a late peer. A library that
    /// stores whole words, with what it read there earlier, puts the old bytes back.
    pub(super) fn neighbours_change(&self, arena: &mut Arena) {
        let (rig, link, side) = (self.rig, self.rig.link, self.rig.new_stream());
        let sizes = [(DType::U8, 37), (DType::BF16, COUNTS[1]), (DType::F32, COUNTS[2])];
        for (round, (dtype, count)) in sizes.into_iter().flat_map(|size| [size; 2]).enumerate() {
            let plain = Operation::new(self.call, dtype, rig.ranks, count);
            let form = Operation { offset: [Offset::Both, Offset::Aligned][round % 2], ..plain };
            if !self.can_run(&form) {
                continue;
            }
            // The late rank is the one whose data the other needs.
            let late =
                if matches!(self.call, Call::Reduce | Call::Gather) { round + 1 } else { round };
            let image = || self.image_in_round(form, round);
            let [work, right, wrong] =
                rig.place_each(arena, [image(), image(), self.decoy(&image(), round)]);
            rig.load([&work, &right, &wrong]);
            let is_early = rig.rank != late % rig.ranks;
            if is_early {
                link.must(work.copy_guards_from(&wrong, &side));
                rig.sync(&side);
            }
            link.barrier();
            std::thread::scope(|scope| {
                rig.spawn(scope, || {
                    pause(if is_early { 0 } else { 6 });
                    rig.call(&work, &rig.world, &rig.stream);
                    rig.sync(&rig.stream);
                });
                if is_early {
                    pause(3);
                    link.must(work.copy_guards_from(&right, &side));
                    rig.sync(&side);
                }
            });
            rig.fetch_and_verify([&work]);
        }
    }

    /// Signals arrive while the call waits for a late peer.
    pub(super) fn interrupted(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        self.require_same_process()?;
        let comm = self.world_with_short_limit();
        // Each rank is late with each of two roots.
        for round in 0..4 * rig.ranks {
            let (count, root) =
                ([COUNTS[0], LARGE_COUNT][round / rig.ranks / 2], round / rig.ranks);
            let form =
                Operation { root, ..Operation::new(self.call, DType::F32, rig.ranks, count) };
            let [staged] = rig.place_each(arena, [self.image_of(form, round)]);
            rig.load([&staged]);
            self.start_with_one_late(round);
            // A library that counts each interrupted sleep in full soon uses up its time limit.
            let delay = if round < rig.ranks { 100 } else { 5 };
            pause(if rig.rank == round % rig.ranks { delay } else { 0 });
            Signals::interrupt(|| {
                rig.call(&staged, &comm, &rig.stream);
                rig.sync(&rig.stream);
            });
            rig.fetch_and_verify([&staged]);
        }
        rig.release(comm);
        if self.call == Call::AllReduce {
            self.interrupted_set_up(arena);
        }
        if self.call == Call::AllReduce && rig.is_taken(Call::Barrier, DType::U8, Op::Sum).is_ok() {
            rig.link.barrier();
            pause(100 * rig.rank);
            rig.link.doing("in a barrier", None);
            Signals::interrupt(|| {
                rig.link.must(rig.world.barrier(&rig.stream));
                rig.sync(&rig.stream);
            });
        }
        Ok(())
    }

    /// Signals arrive during init, a first call, the wait for an event, and the drop.
    fn interrupted_set_up(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        for round in 0..rig.ranks {
            let images =
                [Call::AllReduce, Call::Send].map(|call| self.image(call, COUNTS[1], round));
            let (staged, id) = (rig.place_each(arena, images), rig.share_id());
            rig.load(&staged);
            Signals::interrupt(|| {
                let comm = link.must(rig.join_world(&id));
                for staged in &staged {
                    pause(if rig.rank == round { 20 } else { 0 });
                    rig.call(staged, &comm, &rig.stream);
                    link.must(rig.stream.record().and_then(|event| event.sync()));
                    link.must(staged.download(&rig.stream));
                }
                rig.sync(&rig.stream);
                rig.release(comm);
            });
            rig.verify(&staged);
        }
    }

    pub(super) fn signals_are_kept(&self) -> Result<(), Skip> {
        self.require_same_process()?;
        let report = |change: Option<String>, step: &str| {
            change.into_iter().for_each(|it| self.rig.link.breach(format!("after {step}, {it}")));
        };
        report(self.rig.signals_at_start.change(true), SO_FAR);
        let expect = |own: &Signals| self.use_everything(|step| report(own.change(false), step));
        Signals::with_own_handlers(expect);
        Signals::while_blocked(expect);
        Ok(())
    }

    /// A thread of the program's has selected another device than the rank's.
    pub(super) fn current_device_is_kept(&self) -> Result<(), Skip> {
        let (rig, link, device) = (self.rig, self.rig.link, self.rig.world.device());
        let adaptor = device.adaptor();
        let all = (0..link.must(adaptor.device_count()).unwrap_or(rig.ranks)).collect::<Vec<_>>();
        let usable = if rig.setup.devices.is_empty() { &all } else { &rig.setup.devices };
        let other = usable.iter().copied().find(|&index| index != device.index());
        let other = other.ok_or_else(|| Skip("there is no second device to select".to_owned()))?;
        let program = || {
            match adaptor.select_device(other) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return Err(Skip(error.message().to_owned()));
                }
                outcome => link.must(outcome),
            }
            let check = |step: &str| {
                let now = link.must(adaptor.current_device());
                if now != Some(other) {
                    let now = now.map_or("none".to_owned(), |index| index.to_string());
                    link.breach(format!("after {step}, the thread's device is {now}, not {other}"));
                    link.must(adaptor.select_device(other));
                }
            };
            check("selecting a device");
            self.use_everything(check);
            Ok(())
        };
        std::thread::scope(|scope| {
            let thread = cclkit::thread_builder("program").spawn_scoped(scope, program);
            let thread =
                link.must(thread.map_err(|cause| Error::system("starting a thread", cause)));
            thread.join().expect("a failure ends the rank without a panic")
        })
    }

    fn require_same_process(&self) -> Result<(), Skip> {
        let elsewhere = |_| Err(Skip("the library runs in another process".to_owned()));
        External::of(self.rig.world.device().adaptor()).map_or(Ok(()), elsewhere)
    }

    fn use_everything(&self, check: impl Fn(&str)) {
        self.use_everything_within(|step, body| {
            body();
            check(step);
        });
    }

    /// Opens the device again, enters the adaptor in every way, and closes it. Each step is run by
    /// `within`, which also gets its name.
    fn use_everything_within(&self, within: impl Fn(&str, &mut dyn FnMut())) {
        let (link, mut opened) = (self.rig.link, None);
        within("open and init", &mut || opened = Some(link.must(Rig::join(link, &self.rig.setup))));
        let Some(rig) = &opened else { return };
        let (stream, mut its_arena) = (&rig.stream, Arena::default());
        for (round, operation) in self.every_kernel().into_iter().enumerate() {
            let (mut image, mut staged) = (Some(self.image_of(operation, round)), Vec::new());
            let mut arena = Some(&mut its_arena);
            within("alloc and a copy to the device", &mut || {
                staged = arena
                    .take()
                    .map_or(Vec::new(), |it| rig.place(it, Vec::from_iter(image.take())));
                rig.load(&staged);
            });
            // A wait that lasts may take another path.
            if operation.count == COUNTS[0] {
                self.start_with_one_late(round);
            }
            within(&operation.to_string(), &mut || {
                rig.call(&staged[0], &rig.world, stream);
                rig.sync(stream);
            });
            within("a copy to the host", &mut || rig.fetch(&staged));
        }
        if rig.is_taken(Call::Barrier, DType::U8, Op::Sum).is_ok() {
            self.start_with_one_late(0);
            within("a barrier", &mut || link.must(rig.world.barrier(stream)));
        }
        within("using a new stream and an event", &mut || {
            let (other, event) = (rig.new_stream(), link.must(stream.record()));
            link.must(other.wait_event(&event).and_then(|()| event.sync()));
            [&other, stream].into_iter().for_each(|stream| rig.sync(stream));
        });
        within("free", &mut || its_arena = Arena::default());
        if rig.has(Feature::Abort) {
            let mut comm = Some(rig.new_world());
            link.barrier();
            within("abort", &mut || link.must(comm.take().map_or(Ok(()), |comm| comm.abort())));
        }
        link.barrier();
        within("dropping a communicator and its device", &mut || opened = None);
    }

    /// Each dtype and op, and each call in each range of sizes.
    fn every_kernel(&self) -> Vec<Operation> {
        let plain = |call, dtype, count| Operation::new(call, dtype, self.rig.ranks, count);
        let mut operations = Vec::new();
        for &dtype in DType::KNOWN {
            let sum = plain(Call::AllReduce, dtype, COUNTS[1]);
            operations.extend(Op::KNOWN.iter().map(|&op| Operation { op, ..sum }));
        }
        for &call in CALLS {
            operations.extend(COUNTS.map(|count| plain(call, DType::F32, count)));
        }
        operations.retain(|operation| self.can_run(operation));
        operations
    }
}

const SO_FAR: &str = "loading the adaptor, its first init and the calls so far";
