//! The promises that an adaptor may make.

use std::time::Duration;

use cclkit::{DType, Feature, Op, Progress};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, Operation, Values};
use crate::rank::memory::{Arena, Staged};
use crate::rank::rig::{Rig, Skip};
use crate::report::Route;

impl Scene<'_> {
    /// Sums that round are repeated, with the ranks arriving in other orders.
    pub(super) fn deterministic(&self, arena: &mut Arena) {
        let rig = self.rig;
        let counts = COUNTS.into_iter().chain((rig.ranks == 3).then_some(2 * LARGE_COUNT));
        let dtypes = [DType::F32, DType::BF16].into_iter().cycle();
        for (round, (dtype, count)) in dtypes.zip(counts).enumerate() {
            if !Rig::route(&rig.world, self.call, dtype, Op::Sum)
                .is_ok_and(|route| rig.allows(route))
                || rig.is_taken(self.call, dtype, Op::Sum).is_err()
            {
                continue;
            }
            let plain = Operation::new(self.call, dtype, rig.ranks, count + 60);
            let image =
                self.image_of(Operation { values: Values::Rounding, root: round, ..plain }, round);
            let [staged] = rig.place_each(arena, [image]);
            let digests: Vec<_> = (0..4)
                .map(|turn| {
                    rig.load([&staged]);
                    rig.link.barrier();
                    pause(2 * ((rig.rank + turn) % rig.ranks.min(4)));
                    rig.call(&staged, &rig.world, &rig.stream);
                    rig.sync(&rig.stream);
                    rig.fetch_and_verify([&staged]);
                    staged.check().digest
                })
                .collect();
            if digests.iter().any(|&digest| digest != digests[0]) {
                let operation = staged.image.operation;
                rig.link.breach(format!(
                    "{operation} gave different bits when the ranks arrived in a different order"
                ));
            }
        }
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

    /// An event behind a slow call holds back another stream, and then the host. In the later
    /// rounds it is dropped or asked early, while many others come and go.
    pub(super) fn events(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let (other, idle) = (rig.new_stream(), rig.new_stream());
        for round in 0..if rig.ranks == 2 { 8 } else { 4 } {
            let image = self.image(self.call, COUNTS[1], round);
            let images = [image, self.filler(), self.filler(), self.filler()];
            let [staged, from, to, spare] = rig.place_each(arena, images);
            rig.load([&staged]);
            self.start_with_one_late(round / 2);
            if round >= 4 && rig.rank == round / 2 % rig.ranks {
                pause(20);
            }
            self.keep_busy(&from, &to, &rig.stream);
            rig.call(&staged, &rig.world, &rig.stream);
            let event = link.must(rig.stream.record());
            let record_more = || Vec::from_iter((0..300).map(|_| link.must(idle.record())));
            let _alive = (round >= 4).then(record_more);
            match (round % 2, round >= 4) {
                (0, false) => link.must(other.wait_event(&event)),
                (_, false) => link.must(event.sync()),
                (0, true) => {
                    self.keep_busy(&from, &spare, &other);
                    link.must(other.wait_event(&event));
                    drop(event);
                    record_more();
                }
                (_, true) => {
                    while link.must(event.sync_for(Duration::ZERO)) == Progress::Pending {
                        std::thread::yield_now();
                    }
                }
            }
            link.must(staged.download(&other));
            [&other, &idle, &rig.stream].into_iter().for_each(|stream| rig.sync(stream));
            rig.verify([&staged]);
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
        [COUNTS[2], COUNTS[0], LARGE_COUNT].into_iter().for_each(|it| self.call_in_turn(arena, it));
        Ok(())
    }

    /// The later calls have another count, in the same power of two.
    pub(super) fn blocks_only_on_first_use(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        self.require_native(Feature::BlocksOnlyOnFirstUse)?;
        for count in COUNTS {
            let [first] = rig.place_each(arena, [self.image(self.call, count, 0)]);
            rig.load([&first]);
            rig.call(&first, &rig.world, &rig.stream);
            rig.sync(&rig.stream);
            self.call_in_turn(arena, count + 1);
        }
        Ok(())
    }

    fn require_native(&self, promise: Feature) -> Result<(), Skip> {
        match self.rig.require(self.call, DType::F32, Op::Sum)? {
            Route::Native => Ok(()),
            _ => Err(Skip(format!("{promise} applies only to native calls"))),
        }
    }

    /// Each rank in turn comes back from its call before the other makes its own.
    fn call_in_turn(&self, arena: &mut Arena, count: usize) {
        let rig = self.rig;
        for first in 0..rig.ranks {
            let [staged] = rig.place_each(arena, [self.image(self.call, count, 0)]);
            rig.load([&staged]);
            for is_its_turn in [rig.rank == first, rig.rank != first] {
                rig.link.barrier();
                if is_its_turn {
                    rig.call(&staged, &rig.world, &rig.stream);
                }
            }
            rig.sync(&rig.stream);
            rig.fetch_and_verify([&staged]);
        }
    }
}
