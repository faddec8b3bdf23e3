//! More calls and more bytes than a narrow counter holds, each on a new communicator.

use cclkit::{Call, DType, Op};

use super::{MANY, Scene};
use crate::cases::{CALLS, Operation, Traffic};
use crate::rank::memory::{Arena, Run, Staged};
use crate::rank::rig::Rig;
use crate::report::Route;

impl Scene<'_> {
    /// The same calls are made again and again. Their number is a prime, so that no call has the
    /// data of one that came a power of two earlier.
    pub(super) fn many_calls(&self, arena: &mut Arena) {
        const BETWEEN_SYNCS: usize = 499;
        let (rig, link) = (self.rig, self.rig.link);
        let plain = Operation::new(self.call, DType::F32, rig.ranks, 1);
        // A counter may wrap between two messages of one batch.
        let traffic = if self.call == Call::Batch { Traffic::Several } else { plain.traffic };
        let plain = Operation { traffic, ..plain };
        let images = (0..BETWEEN_SYNCS).map(|round| self.image_of(plain, round));
        let staged = rig.place(arena, images.collect());
        staged.iter().for_each(Staged::fill);
        let all = Run::of(&staged);
        let (before, mut after) = (all.contents().to_vec(), Vec::new());
        let comm = rig.new_world();
        // The other derived collectives are made of the same calls as the first few.
        let is_native =
            Rig::route(&comm, self.call, DType::F32, Op::Sum).is_ok_and(|it| it == Route::Native);
        let total = if is_native || CALLS[..4].contains(&self.call) { MANY } else { 2000 };
        for _ in 0..total.div_ceil(BETWEEN_SYNCS) {
            link.doing("repeating", Some(plain));
            link.must(all.upload(&before, &rig.stream));
            staged.iter().for_each(|staged| link.must(staged.call(&comm, &rig.stream)));
            rig.sync(&rig.stream);
            link.must(all.download(&rig.stream));
            rig.sync(&rig.stream);
            if all.contents() != after {
                rig.verify(&staged);
                after = all.contents().to_vec();
            }
        }
        rig.release(comm);
    }

    /// Only the calls that pass 2³¹ and 2³² bytes are checked, and the next ones.
    pub(super) fn many_bytes(&self, arena: &mut Arena) {
        let rig = self.rig;
        let plain = Operation::new(self.call, DType::F32, rig.ranks, 65_000);
        let form = Operation { traffic: Traffic::ToLast, ..plain };
        let staged = rig.place_each(arena, [0, 1].map(|round| self.image_of(form, round)));
        rig.load(&staged);
        let comm = rig.new_world();
        let passing = [1 << 31, 1 << 32].map(|bytes| bytes / form.block_bytes());
        for made in 0..=passing[1] + 1 {
            let (staged, is_checked) =
                (&staged[made % 2], passing.iter().any(|it| it.abs_diff(made) < 2));
            if is_checked || made % 256 == 0 {
                rig.sync(&rig.stream);
                rig.load([staged]);
            }
            rig.call(staged, &comm, &rig.stream);
            if is_checked {
                rig.fetch_and_verify([staged]);
            }
        }
        rig.release(comm);
    }
}
