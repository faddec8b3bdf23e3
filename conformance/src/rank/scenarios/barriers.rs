//! Barriers, which have no result to check but who has left them.

use cclkit::{Call, Communicator, DType, Op};

use super::{COUNTS, Scene, pause};
use crate::cases::{CALLS, Operation};
use crate::image::Image;
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// One rank is late for a new communicator's barriers with these numbers, which count from zero.
    pub(super) fn late_for_barriers(&self, numbers: &[usize]) -> Result<(), Skip> {
        let rig = self.rig;
        rig.require(Call::Barrier, DType::U8, Op::Sum)?;
        // So that a count which communicators share is ahead.
        rig.link.doing("in a barrier", None);
        (0..3).for_each(|_| rig.link.must(rig.world.barrier(&rig.stream)));
        rig.sync(&rig.stream);
        let comm = rig.new_world();
        for number in 0..=numbers.last().copied().unwrap_or(0) {
            if numbers.contains(&number) {
                self.late_for_barrier(&comm);
                continue;
            }
            rig.link.must(comm.barrier(&rig.stream));
            if number % 500 == 0 {
                rig.link.doing("in a barrier", None);
                rig.sync(&rig.stream);
            }
        }
        rig.release(comm);
        Ok(())
    }

    /// A library may think that another call has just brought the ranks together.
    pub(super) fn barriers(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        self.late_for_barriers(&[0, 1, 2])?;
        for &call in CALLS[..4].iter().filter(|_| rig.ranks <= 3) {
            if rig.is_taken(call, DType::F32, Op::Sum).is_ok() {
                let staged = rig.place_each(arena, [self.image(call, COUNTS[0], 0)]);
                rig.load(&staged);
                rig.call(&staged[0], &rig.world, &rig.stream);
                self.late_for_barrier(&rig.world);
            }
        }
        Ok(())
    }

    /// Hosts share no clock, so the late rank asks who is past the barrier before it enters.
    fn late_for_barrier(&self, comm: &Communicator) {
        let rig = self.rig;
        rig.link.barrier();
        if rig.rank == self.number {
            self.expect_none_past_barrier(2, "had not reached the barrier");
        }
        rig.link.doing("in a barrier", None);
        rig.link.must(comm.barrier(&rig.stream));
        rig.sync(&rig.stream);
        rig.link.barrier();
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
