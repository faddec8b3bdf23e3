//! Ranks that are seconds late, and communicators that lie idle as long.

use super::{COUNTS, Scene, pause};
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// The last rank is late for a communicator's first call, or for one after `earlier_calls`.
    pub(super) fn seconds_late(&self, arena: &mut Arena, earlier_calls: usize) -> Result<(), Skip> {
        let rig = self.rig;
        let limit = rig.world.timeout();
        if limit.as_secs() < 2 * self.number as u64 {
            return Err(Skip(format!(
                "the case waits too long for the timeout of {limit:?}; raise CCLKIT_TIMEOUT"
            )));
        }
        let image = |round| self.image(self.call, COUNTS[2], round);
        let staged = rig.place(arena, (0..earlier_calls + 2).map(image).collect());
        rig.load(&staged);
        let comm = rig.new_world();
        for (round, staged) in staged.iter().enumerate() {
            if round == earlier_calls && rig.rank == rig.ranks - 1 {
                self.pass_the_time("arriving late on purpose");
            }
            rig.call(staged, &comm, &rig.stream);
            rig.sync(&rig.stream);
        }
        rig.fetch_and_verify(&staged);
        rig.release(comm);
        Ok(())
    }

    pub(super) fn seconds_idle(&self, arena: &mut Arena) {
        self.every_call(arena, &self.rig.world, self.key.at(0));
        self.pass_the_time("staying idle on purpose");
        self.every_call(arena, &self.rig.world, self.key.at(1));
    }

    /// Keeps telling the supervisor, which would otherwise see a hang.
    fn pass_the_time(&self, doing: &'static str) {
        for _ in 0..10 * self.number {
            self.rig.link.doing(doing, None);
            pause(100);
        }
    }
}
