//! Calls on addresses that the library has seen before, and may have kept a plan or a mapping for.

use cclkit::{DType, Op};

use super::{COUNTS, LARGE_COUNT, Scene};
use crate::cases::{Offset, Operation, Traffic};
use crate::image::Image;
use crate::rank::memory::Arena;

/// Each changes one argument. Other data, factors and counts of `all_to_all_v` come with any of them.
const CHANGES: [fn(Operation) -> Operation; 12] = [
    |same| same,
    |call| Operation { dtype: DType::I32, ..call },
    |call| Operation { dtype: DType::BF16, ..call },
    |call| Operation { op: Op::Max, ..call },
    |call| Operation { op: Op::Avg, ..call },
    |call| Operation { op: Op::PreMulSum, ..call },
    |call| Operation { root: 1, ..call },
    |call| Operation { count: call.count + 1, ..call },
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
            let calls = changed.into_iter().flat_map(|changed| [plain, changed, changed]);
            for (round, operation) in calls.enumerate() {
                self.run_and_verify(arena, self.image_of(operation, round));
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

    pub(super) fn run_and_verify(&self, arena: &mut Arena, image: Image) {
        let rig = self.rig;
        let [staged] = rig.place_each(arena, [image]);
        rig.load([&staged]);
        rig.call(&staged, &rig.world, &rig.stream);
        rig.sync(&rig.stream);
        rig.fetch_and_verify([&staged]);
    }
}
