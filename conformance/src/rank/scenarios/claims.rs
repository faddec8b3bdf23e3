//! The promises that an adaptor may make.

use cclkit::{Call, DType, Feature, Op};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, Offset, Operation, Values};
use crate::rank::memory::{Arena, Staged};
use crate::rank::rig::{Rig, Skip};
use crate::report::Route;

/// Counts of f32 whose blocks are multiples of 64 bytes, with room for 16 more in their size class.
const ALIGNED_COUNTS: [usize; 4] = [32, 3008, 70_016, 300_016];

impl Scene<'_> {
    /// Reductions that round are repeated, with the ranks arriving in other orders, and then in
    /// other places and on another communicator.
    pub(super) fn deterministic(&self, arena: &mut Arena) {
        use DType::{BF16, F16, F32, F64};
        let rig = self.rig;
        let mut forms =
            vec![(F32, Op::Sum, COUNTS[0]), (BF16, Op::Sum, COUNTS[1]), (F32, Op::Sum, COUNTS[2])];
        forms.extend((rig.ranks == 3).then_some((BF16, Op::Sum, 2 * LARGE_COUNT)));
        if rig.ranks == 4 {
            forms.extend([(F16, Op::Avg, COUNTS[1]), (F64, Op::Prod, COUNTS[0])]);
            forms.extend([(F32, Op::PreMulSum, COUNTS[1]), (F32, Op::Avg, LARGE_COUNT)]);
        }
        let other = rig.new_world();
        for (round, (dtype, op, count)) in forms.into_iter().enumerate() {
            let plain = Operation::new(self.call, dtype, rig.ranks, count + 60);
            let form = Operation { op, values: Values::Rounding, root: round, ..plain };
            if !self.can_run(&form) {
                continue;
            }
            let mut digest = |form, comm, delay| {
                let [mut staged] = rig.place_each(arena, [self.image_of(form, round)]);
                rig.spare_copies(&mut staged);
                rig.load([&staged]);
                if let Some(delay) = delay {
                    rig.link.barrier();
                    pause(delay);
                }
                rig.call(&staged, comm, &rig.stream);
                rig.sync(&rig.stream);
                rig.fetch_and_verify([&staged]);
                staged.check().digest
            };
            let in_turn = |turn| Some(2 * ((rig.rank + turn) % rig.ranks.min(4)));
            let first = digest(form, &rig.world, in_turn(0));
            let mut expect_same = |how: &str, form: Operation, comm, delay| {
                if digest(form, comm, delay) != first {
                    rig.link.breach(format!("{} gave different bits {how}", form.legal()));
                }
            };
            for turn in 1..4 {
                expect_same(
                    "when the ranks arrived in a different order",
                    form,
                    &rig.world,
                    in_turn(turn),
                );
            }
            if matches!(rig.ranks, 3 | 4) {
                // A library may try several algorithms before it settles on one.
                for _ in 0..if count <= COUNTS[1] { 40 } else { 0 } {
                    expect_same("when it was repeated", form, &rig.world, None);
                }
                expect_same("on another communicator", form, &other, None);
                for form in [
                    Operation { in_place: true, ..form },
                    Operation { offset: Offset::Mixed, ..form },
                ] {
                    expect_same("than in aligned, separate buffers", form, &rig.world, None);
                }
            }
        }
        rig.release(other);
    }

    /// Every call works on memory that did not come from `alloc`.
    pub(super) fn host_memory(&self, arena: &mut Arena) {
        let rig = self.rig;
        let counts = COUNTS.into_iter().chain((rig.ranks == 2).then_some(LARGE_COUNT));
        for (round, count) in counts.enumerate() {
            let mut staged = rig
                .place(arena, CALLS.iter().map(|&call| self.image(call, count, round)).collect());
            staged.iter_mut().for_each(Staged::keep_on_host);
            rig.load(&staged);
            staged.iter().for_each(|staged| rig.call(staged, &rig.world, &rig.stream));
            rig.sync(&rig.stream);
            rig.verify(&staged);
        }
    }

    /// A stream and the one adopted from it are one queue, which outlives the adopted one.
    pub(super) fn adopt_stream(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        for round in 0..3 {
            link.doing("adopting a stream", None);
            let handle = link.must(rig.stream.native_handle());
            // SAFETY: the rig's stream outlives its communicator, and all else here.
            let adopted = link.must(unsafe { rig.world.device().adopt_stream(handle) });
            let images = [self.image(self.call, COUNTS[1], round), self.filler(), self.filler()];
            let [staged, from, to] = rig.place_each(arena, images);
            staged.fill();
            self.start_with_one_late(round);
            self.keep_busy(&from, &to, &rig.stream);
            link.must(staged.upload(&rig.stream));
            rig.call(&staged, &rig.world, if round < 2 { &adopted } else { &rig.stream });
            rig.fetch_and_verify([&staged]);
        }
    }

    pub(super) fn never_blocks(&self, arena: &mut Arena) -> Result<(), Skip> {
        self.require_native(Feature::NeverBlocks)?;
        self.call_in_turn(arena);
        Ok(())
    }

    pub(super) fn blocks_only_on_first_use(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        self.require_native(Feature::BlocksOnlyOnFirstUse)?;
        // Transfers have no size classes.
        let classes =
            if matches!(self.call, Call::Send | Call::Batch) { 1 } else { ALIGNED_COUNTS.len() };
        for &count in &ALIGNED_COUNTS[..classes] {
            self.run_and_verify(arena, self.image(self.call, count, 0));
        }
        if self.has_native_barrier() {
            rig.link.must(rig.world.barrier(&rig.stream));
        }
        self.call_in_turn(arena);
        Ok(())
    }

    fn has_native_barrier(&self) -> bool {
        let route = Rig::route(&self.rig.world, Call::Barrier, DType::U8, Op::Sum);
        self.call == Call::AllReduce && route.is_ok_and(|route| route == Route::Native)
    }

    fn require_native(&self, promise: Feature) -> Result<(), Skip> {
        match self.rig.require(self.call, DType::F32, Op::Sum)? {
            Route::Native => Ok(()),
            _ => Err(Skip(format!("{promise} applies only to native calls"))),
        }
    }

    /// Calls in the size classes of [`ALIGNED_COUNTS`], with other arguments.
    fn later_calls(&self) -> Vec<Operation> {
        let rig = self.rig;
        let plain = |count| Operation::new(self.call, DType::F32, rig.ranks, count + 16);
        let (small, medium) = (plain(ALIGNED_COUNTS[0]), plain(ALIGNED_COUNTS[1]));
        let mut calls = Vec::from(ALIGNED_COUNTS.map(plain));
        for plain in [small, medium] {
            calls.extend([
                Operation { root: 1, ..plain },
                Operation { in_place: true, ..plain },
                Operation { dtype: DType::BF16, count: 2 * plain.count, ..plain },
                Operation { dtype: DType::I32, op: Op::Max, ..plain },
                Operation { op: Op::Avg, ..plain },
                Operation { op: Op::PreMulSum, ..plain },
            ]);
        }
        calls.extend([small; 150]);
        let is_native = |it: &Operation| {
            Rig::route(&rig.world, it.call, it.dtype, it.op)
                .is_ok_and(|route| route == Route::Native)
        };
        calls
            .into_iter()
            .map(Operation::legal)
            .filter(|it| is_native(it) && self.can_run(it))
            .collect()
    }

    /// Each rank in turn comes back from all of its calls before the other makes its own. If there
    /// are events, the last call goes to a new stream.
    fn call_in_turn(&self, arena: &mut Arena) {
        let rig = self.rig;
        for first in 0..rig.ranks {
            let images = self.later_calls().into_iter().enumerate();
            let staged =
                rig.place(arena, images.map(|(round, it)| self.image_of(it, round)).collect());
            let Some((last, others)) = staged.split_last() else { return };
            rig.load(&staged);
            let stream =
                if rig.has(Feature::Events) { rig.new_stream() } else { rig.stream.clone() };
            for is_its_turn in [rig.rank == first, rig.rank != first] {
                rig.link.barrier();
                if is_its_turn {
                    others.iter().for_each(|staged| rig.call(staged, &rig.world, &rig.stream));
                    if self.has_native_barrier() {
                        rig.link.doing("in a barrier", None);
                        rig.link.must(rig.world.barrier(&rig.stream));
                    }
                    rig.call(last, &rig.world, &stream);
                }
            }
            rig.sync(&stream);
            rig.fetch_and_verify(&staged);
        }
    }
}
