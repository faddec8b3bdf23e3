//! What a call touches apart from its output.

use cclkit::{Call, DType, Error, ErrorKind, Feature, Op};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, Operation};
use crate::external::External;
use crate::rank::fenced::Fenced;
use crate::rank::memory::{Arena, Edge};
use crate::rank::rig::{Rig, Skip};
use crate::rank::thread_state::{Signals, float_mode, while_rounding_toward_zero};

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
    pub(super) fn float_mode_is_kept(&self, arena: &mut Arena) -> Result<(), Skip> {
        self.require_same_process()?;
        let unknown = || Skip("the suite cannot read this processor's mode".to_owned());
        let before = self.rig.float_mode_at_start.ok_or_else(unknown)?;
        let check = |step: &str| {
            if let Some(now) = float_mode().filter(|&now| now != before) {
                self.rig.link.breach(format!(
                    "after {step}, the thread's floating-point mode is {now:#x}, not {before:#x}"
                ));
            }
        };
        check(SO_FAR);
        self.use_everything(arena, check);

        // A library may put back the default mode, and not the one that it found.
        let rig = self.rig;
        let keeps_own_mode = |step: &str, body: &dyn Fn()| {
            while_rounding_toward_zero(|| {
                let own = float_mode();
                body();
                if float_mode() != own {
                    rig.link
                        .breach(format!("after {step}, the thread no longer rounds toward zero"));
                }
            });
        };
        keeps_own_mode("open and init", &|| drop(rig.link.must(Rig::join(rig.link, &rig.setup))));
        for (round, operation) in self.every_kernel().into_iter().enumerate() {
            let staged = rig.place_each(arena, [self.image_of(operation, round)]);
            rig.load(&staged);
            keeps_own_mode(&operation.to_string(), &|| {
                rig.call(&staged[0], &rig.world, &rig.stream);
                rig.sync(&rig.stream);
            });
        }
        Ok(())
    }

    /// Signals arrive while the call waits for a late peer.
    pub(super) fn interrupted(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        self.require_same_process()?;
        for round in 0..2 * rig.ranks {
            let count = [COUNTS[0], LARGE_COUNT][round / rig.ranks];
            let [staged] = rig.place_each(arena, [self.image(self.call, count, round + 1)]);
            rig.load([&staged]);
            self.start_with_one_late(round);
            Signals::interrupt(|| {
                rig.call(&staged, &rig.world, &rig.stream);
                rig.sync(&rig.stream);
            });
            rig.fetch_and_verify([&staged]);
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

    pub(super) fn signals_are_kept(&self, arena: &mut Arena) -> Result<(), Skip> {
        self.require_same_process()?;
        let report = |change: Option<String>, step: &str| {
            change.into_iter().for_each(|it| self.rig.link.breach(format!("after {step}, {it}")));
        };
        report(self.rig.signals_at_start.change(true), SO_FAR);
        Signals::with_own_handlers(|own| {
            self.use_everything(arena, |step| report(own.change(false), step));
        });
        Ok(())
    }

    /// A thread of the program's has selected another device than the rank's.
    pub(super) fn current_device_is_kept(&self, arena: &mut Arena) -> Result<(), Skip> {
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
            self.use_everything(arena, check);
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

    /// Opens the device again, makes each call and closes it, with a `check` after each step.
    fn use_everything(&self, arena: &mut Arena, check: impl Fn(&str)) {
        let rig = self.rig;
        let second = rig.link.must(Rig::join(rig.link, &rig.setup));
        check("open and init");
        drop(second);
        check("dropping a communicator and its device");

        for (round, operation) in self.every_kernel().into_iter().enumerate() {
            self.run_and_verify(arena, self.image_of(operation, round));
            check(&operation.to_string());
        }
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
