//! Calls on addresses that the library has seen before, and may have kept a plan or a mapping for.

use cclkit::{Call, Communicator, DType, Op};

use super::{COUNTS, LARGE_COUNT, Scene};
use crate::cases::{Offset, Operation, Traffic};
use crate::image::Image;
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

/// Each changes one argument. Another round brings other data, factors and counts of `all_to_all_v`.
const CHANGES: [fn(Operation) -> Operation; 14] = [
    |same| same,
    |call| Operation { dtype: DType::I32, ..call },
    |call| Operation { dtype: DType::BF16, ..call },
    |call| Operation { op: Op::Max, ..call },
    |call| Operation { op: Op::Avg, ..call },
    |call| Operation { op: Op::PreMulSum, ..call },
    |call| Operation { root: 1, ..call },
    |call| Operation { count: call.count + 1, ..call },
    |call| Operation { count: call.count / 2, ..call },
    |call| Operation { traffic: Traffic::Shuffled, ..call },
    |call| Operation { in_place: true, ..call },
    |call| Operation { offset: Offset::Input, ..call },
    |call| Operation { offset: Offset::Output, ..call },
    |call| Operation { traffic: Traffic::AllPairs, ..call },
];

impl Scene<'_> {
    /// One call is made before and after each of its variations, all on the same memory.
    pub(super) fn same_buffers(&self, arena: &mut Arena) {
        let rig = self.rig;
        let counts = if rig.ranks == 2 { &COUNTS[..] } else { &COUNTS[1..2] };
        for &count in counts {
            let plain = Operation::new(self.call, DType::F32, rig.ranks, count + 2);
            let mut changed = Vec::from(CHANGES.map(|change| change(plain).legal()));
            changed.dedup();
            changed.retain(|operation| self.can_run(operation));
            for (index, changed) in changed.into_iter().enumerate() {
                for (operation, round) in [(plain, 0), (changed, 0), (changed, 1), (plain, 2)] {
                    self.run_and_verify(arena, self.image_of(operation, 3 * index + round));
                }
            }
            // The same inputs once more, whose output is no longer there.
            (0..2).for_each(|_| self.run_and_verify(arena, self.image_of(plain, 0)));
            if self.call == Call::Batch && rig.ranks > 1 {
                let images = [count / 2, count].map(|count| self.image(Call::Batch, count, 1));
                let [shorter, whole] = rig.place_each(arena, images);
                rig.load([&shorter, &whole]);
                rig.link.doing("sending one buffer twice in", Some(whole.image.operation));
                rig.link.must(whole.batch_after(&shorter, &rig.world, &rig.stream));
                rig.fetch_and_verify([&whole]);
            }
        }
    }

    /// Memory is freed, and the next allocation is likely to have its address.
    pub(super) fn reallocated(&self) {
        for count in [COUNTS[1], LARGE_COUNT, 4 * LARGE_COUNT] {
            let plain = Operation::new(self.call, DType::F32, self.rig.ranks, count);
            for round in 0..3 {
                self.run_and_verify(&mut Arena::default(), self.image_of(plain, round));
            }
        }
    }

    /// Buffers lie more than 2³¹ and 2³² bytes into an allocation, of which nothing else is touched.
    /// `all_to_all_v` counts its offsets from the start of that allocation.
    pub(super) fn far_offsets(&self, arena: &mut Arena) -> Result<(), Skip> {
        const LEADS: [usize; 2] = [(1 << 31) + 256, (1 << 32) + 256];
        let (rig, link) = (self.rig, self.rig.link);
        link.doing("allocating memory", None);
        let memory = rig.world.device().alloc(LEADS[1] + (1 << 20));
        let all_have_it = link.share(&[memory.is_ok().into()]).iter().all(|it| it == &[1]);
        let no_room = || Skip("the device does not give an allocation of 4 GiB".to_owned());
        let memory = memory.ok().filter(|_| all_have_it).ok_or_else(no_room)?;
        let calls = [Call::AllToAllV, Call::AllReduce, Call::AllGather, Call::Send];
        for (call, dtype) in calls.into_iter().flat_map(|it| [(it, DType::F32), (it, DType::U8)]) {
            let plain = Operation::new(call, dtype, rig.ranks, COUNTS[1]);
            let places = LEADS.into_iter().flat_map(|lead| [(lead, 0), (lead, 1)]);
            for (round, (lead, side)) in places.filter(|_| self.can_run(&plain)).enumerate() {
                let [staged] = rig.place_each(arena, [self.image_of(plain, round)]);
                rig.load([&staged]);
                link.doing("with a buffer far into its allocation, in", Some(plain));
                let buffer = staged.image.buffers().swap_remove(side);
                link.must(staged.call_far(buffer, (&memory, lead), &rig.world, &rig.stream));
                rig.fetch_and_verify([&staged]);
            }
        }
        Ok(())
    }

    pub(super) fn run_and_verify(&self, arena: &mut Arena, image: Image) {
        self.run_on(arena, image, &self.rig.world);
    }

    pub(super) fn run_on(&self, arena: &mut Arena, image: Image, comm: &Communicator) {
        let rig = self.rig;
        let [mut staged] = rig.place_each(arena, [image]);
        rig.spare_copies(&mut staged);
        rig.load([&staged]);
        rig.call(&staged, comm, &rig.stream);
        rig.sync(&rig.stream);
        rig.fetch_and_verify([&staged]);
    }
}
