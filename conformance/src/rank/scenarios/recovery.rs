//! Going on after a communicator has failed.

use cclkit::{Call, Communicator};

use super::{COUNTS, Scene};
use crate::protocol::{State, Verdict};
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// The absent rank dies while the others wait for it. They shrink, and make every call.
    pub(super) fn shrink_after_death(&self, arena: &mut Arena) -> Result<(), Skip> {
        let (rig, left) = (self.rig, self.rig.ranks - 1);
        if !rig.world.capabilities().supports_world_size(left) {
            return Err(Skip(format!(
                "the adaptor does not support communicators of {left} ranks"
            )));
        }
        let [mut failing_arena, mut their_arena] = <[Arena; 2]>::default();
        let mut waits = self.waits_of_every_call(self.number);
        waits.extend(self.last_waits_of_rooted_calls());
        waits.retain(|_| rig.ranks == 3);
        let stranded = self.prepare(&mut their_arena, waits);
        let failing = self.lose_peer(&mut failing_arena);
        std::thread::scope(|scope| {
            self.strand(scope, &stranded);
            self.expect_error(&failing, &rig.world, &rig.stream);
        });
        let shrunk = rig.on(self.shrink(&rig.world, &[self.number]));
        Scene { rig: &shrunk, ..*self }.every_call(arena, &shrunk.world, self.key);
        rig.link.retire(Verdict::Passed, State::Spent)
    }

    /// Again and again, the absent rank fails a communicator on which the others wait for it.
    pub(super) fn release_after_failure(&self, arena: &mut Arena) {
        let (rig, [mut failing_arena, mut their_arena]) = (self.rig, <[Arena; 2]>::default());
        self.watch_release("rounds of communicators that failed", 16, || {
            let shrunk = self
                .fail_calls(&mut failing_arena, &mut their_arena, 0, |comm| self.shrink(comm, &[]));
            let staged = rig.place_each(arena, [self.image(Call::AllReduce, COUNTS[1], 0)]);
            rig.load(&staged);
            rig.call(&staged[0], &shrunk, &rig.stream);
            rig.sync(&rig.stream);
            rig.fetch_and_verify(&staged);
            rig.release(shrunk);
        });
        rig.link.retire(Verdict::Passed, State::Spent)
    }

    fn shrink(&self, comm: &Communicator, lost: &[usize]) -> Communicator {
        let link = self.rig.link;
        link.doing("in the init that follows a failure", None);
        let shrunk = link.must(comm.shrink(comm.config()));
        if shrunk.lost_ranks() != lost {
            link.breach(format!("shrink left out ranks {:?}, not {lost:?}", shrunk.lost_ranks()));
        }
        shrunk
    }
}
