//! Ranks that are seconds late, and communicators that lie idle as long.

use std::time::Duration;

use cclkit::{Communicator, DType, Op};

use super::stranded::Stranded;
use super::{COUNTS, Scene, pause};
use crate::cases::CALLS;
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// The last rank is late for a communicator's first call, or for one after `earlier_calls`.
    pub(super) fn seconds_late(&self, arena: &mut Arena, earlier_calls: usize) -> Result<(), Skip> {
        let rig = self.rig;
        self.require_time_to_wait()?;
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

    /// Each kind of call waits on a communicator of its own, all at the same time. Meanwhile the
    /// world is idle, and so is a communicator whose time limit is shorter than the wait.
    pub(super) fn seconds_late_for_every_call(&self, arena: &mut Arena) -> Result<(), Skip> {
        let (rig, link, mut their_arena) = (self.rig, self.rig.link, Arena::default());
        self.require_time_to_wait()?;
        let calls = self.prepare(&mut their_arena, self.waits_of_every_call(0));
        // It is the newest, in case the last limit that a library was given replaces the others.
        let aging = self.world_with_short_limit();
        let use_idle_ones = |arena: &mut Arena, round| {
            for comm in [&aging, &rig.world] {
                self.every_call(arena, comm, self.key.at(round));
            }
        };
        use_idle_ones(arena, 0);

        let (late, early): (Vec<_>, Vec<_>) =
            calls.iter().partition(|it| it.awaited_rank() == rig.rank);
        std::thread::scope(|scope| {
            let start = |call| rig.spawn(scope, move || link.must(Stranded::finish(call)));
            let waiting = Vec::from_iter(early.iter().map(|&call| (call, start(call))));
            self.pass_the_time("arriving late on purpose");
            for (call, thread) in waiting {
                if thread.is_finished() && call.needs(1 - rig.rank) {
                    link.breach(format!(
                        "{} finished before the late rank had made it",
                        call.name()
                    ));
                }
            }
            link.barrier();
            late.iter().for_each(|&call| drop(start(call)));
        });
        calls.iter().for_each(|call| rig.fetch_and_verify(call.staged()));
        use_idle_ones(arena, 1);
        self.wait_briefly_in_every_call(arena, &aging);
        Ok(())
    }

    /// No call may take longer than the suite waits for progress anyway.
    pub(super) fn world_with_short_limit(&self) -> Communicator {
        let rig = self.rig;
        let mut config = rig.world.config().clone();
        config.timeout = rig.setup.hang_timeout.max(Duration::from_secs(30));
        let (device, id) = (rig.world.device(), rig.share_id());
        rig.link.doing("in init", None);
        rig.link.must(Communicator::init(device, &id, rig.rank, rig.ranks, &config))
    }

    /// A library may look at its time limit only when a wait goes to sleep.
    fn wait_briefly_in_every_call(&self, arena: &mut Arena, comm: &Communicator) {
        let rig = self.rig;
        let calls = CALLS.iter().filter(|&&call| rig.is_taken(call, DType::F32, Op::Sum).is_ok());
        for (round, &call) in calls.flat_map(|call| [call; 2]).enumerate() {
            rig.link.barrier();
            pause(if rig.rank == round % rig.ranks { 30 } else { 0 });
            self.run_on(arena, self.image(call, COUNTS[1], 0), comm);
        }
    }

    fn require_time_to_wait(&self) -> Result<(), Skip> {
        let limit = self.rig.world.timeout();
        if limit.as_secs() < 2 * self.number as u64 {
            return Err(Skip(format!(
                "the case waits too long for the timeout of {limit:?}; raise CCLKIT_TIMEOUT"
            )));
        }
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
