//! Going on after a communicator has failed.

use std::time::{Duration, Instant};

use cclkit::{Call, Communicator};

use super::{COUNTS, Scene, pause};
use crate::protocol::{State, Verdict};
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

/// A library may release a failed communicator in the background.
const RELEASE_TIME: Duration = Duration::from_secs(5);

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

    /// A peer can die only once, so it is a member of many communicators when it does.
    pub(super) fn release_after_death(&self, arena: &mut Arena) -> Result<(), Skip> {
        const TOTAL: usize = 12;
        let (rig, link) = (self.rig, self.rig.link);
        if rig.world.capabilities().max_communicators().is_some_and(|most| most < 2 * TOTAL) {
            return Err(Skip(format!("needs {} communicators at once", 2 * TOTAL)));
        }
        let create = |arena: &mut Arena| {
            [(); TOTAL].map(|()| {
                let comm = rig.new_world();
                self.failing_calls(arena, &comm, &rig.stream);
                comm
            })
        };
        let give_up = |comm: Communicator| {
            link.doing("aborting a communicator", None);
            link.must(comm.abort());
            rig.release(comm);
            // It may be released on a thread, and threads that overlap take new mappings.
            pause(2);
        };
        // With all peers alive, this fills the pools and caches.
        create(arena).into_iter().for_each(give_up);
        let before = self.usage();

        let comms = create(arena);
        self.expect_error(&self.lose_peer(arena), &rig.world, &rig.stream);
        comms.into_iter().for_each(give_up);
        let deadline = Instant::now() + RELEASE_TIME;
        loop {
            let now = self.usage();
            let held = [
                ("file descriptors", before.descriptors, now.descriptors),
                ("threads", before.threads, now.threads),
                ("mappings", before.mappings, now.mappings),
                ("heap memory", before.heap >> 16, now.heap >> 16),
            ];
            // The world's own release may have made up for one.
            let Some((name, ..)) = held.iter().find(|(_, before, now)| now + 1 >= before + TOTAL)
            else {
                link.retire(Verdict::Passed, State::Spent)
            };
            if Instant::now() >= deadline {
                link.breach(format!(
                    "{TOTAL} communicators were dropped after their peer had died, and they leaked {name}"
                ));
                link.retire(Verdict::Passed, State::Spent)
            }
            link.doing("waiting for communicators to be released", None);
            pause(20);
        }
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
