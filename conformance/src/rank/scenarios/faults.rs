//! Dead peers, aborts, and requests that cannot be met.

use std::time::Duration;

use cclkit::{Call, Communicator, Feature, Open, Stream};
use rustix::process::{Signal, getpid, kill_process};

use super::stranded::Wait;
use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::NEED_EVERY_RANK;
use crate::protocol::{Outcome, State, Verdict};
use crate::rank::memory::{Arena, Staged};
use crate::rank::rig::Skip;
use crate::rank::thread_state::Signals;

impl Scene<'_> {
    pub(super) fn no_such_memory(&self, arena: &mut Arena) {
        let rig = self.rig;
        rig.link.doing("allocating more memory than any device has", None);
        if let Ok(memory) = rig.world.device().alloc(1 << 60) {
            std::mem::forget(memory);
            rig.link.breach("alloc of 2^60 bytes reported success");
        }
        // The refusal leaves the device usable.
        self.every_call(arena, &rig.world, self.key);
    }

    pub(super) fn no_such_device(&self) -> Result<(), Skip> {
        let (link, adaptor) = (self.rig.link, self.rig.world.device().adaptor());
        link.doing("opening a device that does not exist", None);
        let count = link.must(adaptor.device_count());
        let count =
            count.ok_or_else(|| Skip("the adaptor does not count its devices".to_owned()))?;
        let mut request = Open::new(count);
        request.options = self.rig.world.config().options.clone();
        request.job_rank = Some(self.rig.setup.place.job_rank);
        if adaptor.open(&request).is_ok() {
            link.breach(format!(
                "open of device {count} reported success, but there are only {count}"
            ));
        }
        Ok(())
    }

    /// The call under test, then an all_reduce, which needs every rank. Both have run once.
    pub(super) fn failing_calls<'a>(
        &self,
        arena: &'a mut Arena,
        comm: &Communicator,
        stream: &Stream,
    ) -> [Staged<'a>; 2] {
        let rig = self.rig;
        let first = if self.call == Call::Barrier { Call::AllReduce } else { self.call };
        let images = [first, Call::AllReduce].map(|call| self.image(call, COUNTS[2], 0));
        let staged = rig.place_each(arena, images);
        rig.load(&staged);
        staged.iter().for_each(|staged| rig.call(staged, comm, stream));
        rig.sync(stream);
        rig.link.barrier();
        staged
    }

    /// Makes calls that the absent rank never joins.
    pub(super) fn expect_error(
        &self,
        staged: &[Staged<'_>; 2],
        comm: &Communicator,
        stream: &Stream,
    ) {
        // A call that needs the absent rank goes alone: the host would refuse the next one itself.
        let needs_absent = NEED_EVERY_RANK.contains(&self.call) || self.rig.ranks == 2;
        let calls = &staged[..if needs_absent { 1 } else { 2 }];
        let (taken, call) = match self.call {
            Call::Barrier => (comm.barrier(stream), "a barrier".to_owned()),
            _ => (
                calls.iter().try_for_each(|staged| staged.call(comm, stream)),
                calls[calls.len() - 1].image.operation.to_string(),
            ),
        };
        if taken.is_ok() && (comm.adaptor_reports_success(stream) || stream.sync().is_ok()) {
            self.note_false_success(&call);
        }
        self.await_failed_work(stream);
    }

    /// Gives the calls that wait for the absent rank, which then kills itself.
    pub(super) fn lose_peer<'a>(&self, arena: &'a mut Arena) -> [Staged<'a>; 2] {
        let (rig, link) = (self.rig, self.rig.link);
        let staged = self.failing_calls(arena, &rig.world, &rig.stream);
        Signals::die_of_broken_pipes();
        if rig.rank == self.number {
            pause(20);
            link.finish(Outcome { state: State::Spent, ..Outcome::default() });
            kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
        }
        link.doing("waiting for a killed peer in", Some(staged[0].image.operation));
        staged
    }

    pub(super) fn killed_peer(&self, arena: &mut Arena) {
        let (rig, mut its_arena) = (self.rig, Arena::default());
        let waits = if rig.ranks == 2 { self.waits_of(self.call) } else { Vec::new() };
        let (stranded, unused) = (self.prepare(&mut its_arena, waits), rig.new_world());
        let failing = self.lose_peer(arena);
        std::thread::scope(|scope| {
            self.strand(scope, &stranded);
            self.expect_error(&failing, &rig.world, &rig.stream);
        });
        rig.release(unused);
        drop(stranded);
        rig.link.retire(Verdict::Passed, State::Spent);
    }

    /// Without `abort` the call may wait for ever, so the rank only has to live on for a while.
    pub(super) fn outlives_peer(&self, arena: &mut Arena) {
        let (rig, staged) = (self.rig, self.lose_peer(arena));
        std::thread::scope(|scope| {
            let waiting = rig.spawn(scope, || self.expect_error(&staged, &rig.world, &rig.stream));
            for _ in (0..200).take_while(|_| !waiting.is_finished()) {
                rig.link.doing("waiting for a killed peer in", Some(staged[0].image.operation));
                pause(if rig.has(Feature::Abort) { 20 } else { 5 });
            }
            // A library's watchdog may end the process some time after the error.
            for _ in 0..if self.number == 0 { 15 } else { 0 } {
                rig.link.doing("holding a communicator whose peer has died", None);
                pause(100);
            }
            rig.link.retire(Verdict::Passed, State::Spent)
        })
    }

    /// Asks the adaptor itself about an event behind an aborted call.
    pub(super) fn failed_event(&self, arena: &mut Arena) -> Result<(), Skip> {
        let (rig, link) = (self.rig, self.rig.link);
        if !rig.has(Feature::Events) {
            return Err(Skip(format!("the adaptor does not declare {}", Feature::Events)));
        }
        let (comm, stream) = (rig.new_world(), rig.new_stream());
        let [failing, _] = self.failing_calls(arena, &comm, &stream);
        if rig.rank != self.number {
            link.doing("aborting, with an event recorded after", Some(failing.image.operation));
            let event = std::thread::scope(|scope| {
                let stuck = rig
                    .spawn(scope, || failing.call(&comm, &stream).and_then(|()| stream.record()));
                pause(20);
                link.must(comm.abort());
                stuck.join().expect("a failure ends the rank without a panic")
            });
            let is_reached =
                event.is_ok_and(|it| it.adaptor_reports_success(Duration::from_secs(1)));
            // The rig's stream is idle, so this asks only for the asynchronous error.
            if is_reached && comm.adaptor_reports_success(&rig.stream) {
                link.breach(format!(
                    "{} could not finish without rank {}, yet the call, an event recorded \
                     after it and async_error all reported success",
                    failing.image.operation, self.number
                ));
            }
        }
        link.barrier();
        link.retire(Verdict::Passed, State::Spent)
    }

    /// The aborted call has not started, because a call on another communicator holds up its stream.
    pub(super) fn abort_before_start(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let (comm, stream) = (rig.new_world(), rig.new_stream());
        let [failing, earlier] = self.failing_calls(arena, &comm, &stream);
        link.doing("aborting, before the start of", Some(failing.image.operation));
        if rig.rank == self.number {
            pause(60);
            rig.call(&earlier, &rig.world, &stream);
        } else {
            std::thread::scope(|scope| {
                rig.spawn(scope, || {
                    rig.call(&earlier, &rig.world, &stream);
                    if failing.call(&comm, &stream).is_ok() && comm.adaptor_reports_success(&stream)
                    {
                        self.note_false_success(&failing.image.operation.to_string());
                    }
                });
                pause(20);
                link.must(comm.abort());
            });
        }
        self.await_failed_work(&stream);
        link.barrier();
        link.retire(Verdict::Passed, State::Spent)
    }

    /// A peer that runs hears of an abort from its host, and aborts too. This one is frozen.
    pub(super) fn abort_with_stopped_peer(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let failing = self.failing_calls(arena, &rig.world, &rig.stream);
        if rig.rank == self.number {
            link.finish(Outcome { state: State::Spent, ..Outcome::default() });
            loop {
                kill_process(getpid(), Signal::STOP).expect("a process may stop itself");
            }
        }
        std::thread::scope(|scope| {
            rig.spawn(scope, || self.expect_error(&failing, &rig.world, &rig.stream));
            pause(50);
            link.doing("in abort, while the other rank is stopped", None);
            link.must(rig.world.abort());
        });
        link.retire(Verdict::Passed, State::Spent);
    }

    /// Aborts a communicator whose call waits for an absent rank, and on two ranks those of the
    /// `others` too. The world must go on working.
    pub(super) fn abort(&self, arena: &mut Arena, mut others: Vec<Wait>) {
        let (rig, link) = (self.rig, self.rig.link);
        let [mut failing_arena, mut their_arena] = <[Arena; 2]>::default();
        others.retain(|_| rig.ranks == 2);
        let stranded = self.prepare(&mut their_arena, others);
        let (comm, stream) = (rig.new_world(), rig.new_stream());
        let [ring] = rig.place_each(arena, [self.image(Call::Send, LARGE_COUNT, 0)]);
        let failing = self.failing_calls(&mut failing_arena, &comm, &stream);
        if rig.rank != self.number {
            std::thread::scope(|scope| {
                self.strand(scope, &stranded);
                self.strand_transfers(scope, &ring, &comm);
                rig.spawn(scope, || {
                    pause(20);
                    self.abort_stuck(&comm, &failing[0]);
                    stranded.iter().for_each(|it| link.must(it.comm.abort()));
                });
                // On the thread that goes on, since a library may keep state for each.
                self.expect_error(&failing, &comm, &stream);
            });
        }
        link.barrier();
        self.every_call(arena, &rig.world, self.key.at(0));
        link.must(comm.abort());
        rig.release(comm);
        drop(stranded);
        self.run_and_verify(arena, self.image(Call::AllReduce, COUNTS[1], 1));
        link.retire(Verdict::Passed, State::Spent);
    }

    fn abort_stuck(&self, comm: &Communicator, call: &Staged<'_>) {
        let link = self.rig.link;
        link.doing("in abort, while another thread is in", Some(call.image.operation));
        link.must(comm.abort());
        link.doing("waiting for the aborted", Some(call.image.operation));
    }

    /// During the abort, calls of every kind wait on other communicators, and must then finish. An
    /// idle communicator is aborted too, whose last stream now holds one of those calls.
    pub(super) fn abort_beside_others(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let [mut failing_arena, mut their_arena] = <[Arena; 2]>::default();
        let others = self.prepare(&mut their_arena, self.waits_of_every_call(1));
        let (comm, stream, idle) = (rig.new_world(), rig.new_stream(), rig.new_world());
        self.run_on(arena, self.image(Call::AllReduce, COUNTS[1], 2), &idle);
        let [bystander] = rig.place_each(arena, [self.image(Call::AllReduce, COUNTS[1], 1)]);
        rig.load([&bystander]);
        let failing = self.failing_calls(&mut failing_arena, &comm, &stream);
        std::thread::scope(|scope| {
            let go_on = || {
                rig.spawn(scope, || {
                    rig.call(&bystander, &rig.world, &rig.stream);
                    rig.sync(&rig.stream);
                });
                others.iter().for_each(|it| drop(rig.spawn(scope, || link.must(it.finish()))));
            };
            if rig.rank == self.number {
                link.barrier();
                return go_on();
            }
            rig.spawn(scope, || self.expect_error(&failing, &comm, &stream));
            pause(20);
            go_on();
            pause(20);
            self.abort_stuck(&comm, &failing[0]);
            link.must(idle.abort());
            link.barrier();
        });
        rig.fetch_and_verify([&bystander]);
        others.iter().for_each(|it| rig.fetch_and_verify(it.staged()));
        link.barrier();
        link.retire(Verdict::Passed, State::Spent);
    }

    /// The next communicators may be given what the aborted ones held.
    pub(super) fn start_after_abort(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let mut arenas: [[Arena; 2]; 2] = Default::default();
        for (round, [failing_arena, their_arena]) in arenas.iter_mut().enumerate() {
            let scene = Scene { number: round, ..*self };
            scene.fail_calls(failing_arena, their_arena, round, |comm| link.must(comm.abort()));
            let next = rig.new_world();
            self.every_call(arena, &next, self.key.at(round));
            rig.release(next);
        }
        link.retire(Verdict::Passed, State::Spent);
    }

    /// The absent rank aborts communicators on which the other waits in calls of every kind. The
    /// first of them gets `after_failure`, and then all are dropped.
    pub(super) fn fail_calls<T>(
        &self,
        arena: &mut Arena,
        their_arena: &mut Arena,
        turn: usize,
        after_failure: impl FnOnce(&Communicator) -> T,
    ) -> T {
        let (rig, link) = (self.rig, self.rig.link);
        let stranded = self.prepare(their_arena, self.waits_of_every_call(turn));
        let (comm, stream) = (rig.new_world(), rig.new_stream());
        let failing = self.failing_calls(arena, &comm, &stream);
        link.doing("in calls that the other rank aborts", None);
        if rig.rank == self.number {
            pause(5);
            stranded.iter().for_each(|it| link.must(it.comm.abort()));
        } else {
            std::thread::scope(|scope| {
                self.strand(scope, &stranded);
                self.expect_error(&failing, &comm, &stream);
            });
            stranded.iter().for_each(|it| link.must(it.comm.abort()));
        }
        let outcome = after_failure(&comm);
        rig.release(comm);
        outcome
    }
}
