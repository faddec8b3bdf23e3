//! Barriers, which have no result to check but who has left them.

use cclkit::{Call, DType, Op};

use super::{Scene, pause};
use crate::cases::Operation;
use crate::image::Image;
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// One rank is late for the barrier that follows each of these runs of them. Hosts share no
    /// clock, so that rank asks who is past the barrier before it enters.
    pub(super) fn barrier_after(&self, runs: &[usize]) -> Result<(), Skip> {
        let (rig, late) = (self.rig, self.number);
        rig.require(Call::Barrier, DType::U8, Op::Sum)?;
        for &earlier_barriers in runs {
            rig.link.barrier();
            rig.link.doing("in a barrier", None);
            for made in 1..=earlier_barriers {
                rig.link.must(rig.world.barrier(&rig.stream));
                if made % 500 == 0 {
                    rig.link.doing("in a barrier", None);
                    rig.sync(&rig.stream);
                }
            }
            if rig.rank == late {
                self.expect_none_past_barrier(2, "had not reached the barrier");
            }
            rig.link.must(rig.world.barrier(&rig.stream));
            rig.sync(&rig.stream);
            rig.link.barrier();
        }
        Ok(())
    }

    /// Ranks 0 and 1 make a barrier. On rank 0 it is behind a call with rank 2, which is late.
    pub(super) fn barrier_behind_work(&self, arena: &mut Arena) -> Result<(), Skip> {
        let (rig, link) = (self.rig, self.rig.link);
        rig.require(Call::Barrier, DType::U8, Op::Sum)?;
        if !rig.world.capabilities().supports_world_size(2) {
            return Err(Skip("the adaptor does not support communicators of 2 ranks".to_owned()));
        }
        let [gated, synced] = [1, 2].map(|left_out| {
            link.doing("in split", None);
            link.must(rig.world.split((rig.rank != left_out).then_some(0), 0, rig.world.config()))
        });
        let gate = Operation::new(Call::AllReduce, DType::F32, 2, 1);
        let [gate] = rig.place_each(arena, [Image::new(gate, rig.rank / 2, self.key)]);
        // The first round only makes the connections, which holds up the caller itself.
        for is_late in [false, true] {
            rig.load([&gate]);
            link.barrier();
            if is_late && rig.rank == 2 {
                self.expect_none_past_barrier(60, "had not let rank 0's stream reach the barrier");
            }
            gated.iter().for_each(|comm| rig.call(&gate, comm, &rig.stream));
            link.doing("in a barrier", None);
            synced.iter().for_each(|comm| link.must(comm.barrier(&rig.stream)));
            rig.sync(&rig.stream);
            link.barrier();
        }
        [gated, synced].into_iter().flatten().for_each(|comm| rig.release(comm));
        Ok(())
    }

    /// On a busy machine the others take longer to get through, and so does each of the `looks`.
    fn expect_none_past_barrier(&self, looks: usize, state: &str) {
        let look = |_| {
            pause(5);
            self.rig.link.who_shares().first().copied()
        };
        if let Some(rank) = (0..looks).find_map(look) {
            self.rig.link.breach(format!("{state} when rank {rank} left it"));
        }
    }
}
