//! As many communicators and streams as a large job makes.

use cclkit::{Call, Communicator, DType, ErrorKind, Op, Result, Stream};

use super::{COUNTS, Scene};
use crate::fault::{Fault, Symptom};
use crate::rank::memory::Arena;
use crate::rule::Rule;

const THREADS: usize = 4;

impl Scene<'_> {
    pub(super) fn communicators_in_turn(&self, arena: &mut Arena) {
        let rig = self.rig;
        for round in 0..self.number {
            let comm = rig.join_world(&rig.share_id()).unwrap_or_else(|error| {
                // The host fails init on all ranks together, so all of them try again.
                if let Ok(next) = rig.join_world(&rig.share_id()) {
                    let text =
                        format!("init number {round} failed, though the next one worked: {error}");
                    rig.link.note_fault(Fault::new(Symptom::Error, text).under(Rule::Finishes));
                    return next;
                }
                rig.link.give_up(&error)
            });
            self.call_on_each(arena, &[(&comm, &rig.stream)], round);
            rig.release(comm);
        }
    }

    /// All are used once all exist, and the survivors again once every other one has gone.
    pub(super) fn communicators_alive(&self, arena: &mut Arena) {
        let rig = self.rig;
        let limit = rig.world.capabilities().max_communicators();
        let mut comms = self.make_many("communicators", limit, || rig.join_world(&rig.share_id()));
        for round in 0..2 {
            let pairs: Vec<_> = comms.iter().map(|comm| (comm, &rig.stream)).collect();
            self.call_on_each(arena, &pairs, round * self.number);
            let mut keeps = [false, true].into_iter().cycle();
            rig.link.doing("dropping a communicator", None);
            comms.retain(|_| round == 0 && keeps.next() == Some(true));
        }
        // What was dropped has made room again.
        rig.release(rig.new_world());
    }

    /// They are used and dropped in one order on all ranks, as NCCL demands.
    pub(super) fn communicators_from_threads(&self, arena: &mut Arena) {
        let rig = self.rig;
        for round in (0..self.number).step_by(THREADS) {
            let ids = [(); THREADS].map(|()| rig.share_id());
            let comms = std::thread::scope(|scope| {
                let threads =
                    ids.each_ref().map(|id| rig.spawn(scope, || rig.link.must(rig.join_world(id))));
                threads
                    .map(|thread| thread.join().expect("a failure ends the rank without a panic"))
            });
            self.call_on_each(arena, &comms.each_ref().map(|comm| (comm, &rig.stream)), round);
            comms.into_iter().for_each(|comm| rig.release(comm));
        }
    }

    pub(super) fn streams_alive(&self, arena: &mut Arena) {
        let rig = self.rig;
        let streams = self.make_many("streams", rig.world.capabilities().max_streams(), || {
            rig.link.doing("creating a stream", None);
            rig.world.device().create_stream()
        });
        // The ranks' devices may have different limits.
        let counts = rig.link.share(&[streams.len() as u8]);
        let fewest = counts.iter().flatten().min().map_or(0, |&count| count.into());
        let pairs: Vec<_> = streams[..fewest].iter().map(|stream| (&rig.world, stream)).collect();
        self.call_on_each(arena, &pairs, 0);
    }

    /// Each stream carries a call, since libraries keep state for the streams that they have seen.
    pub(super) fn streams_in_turn(&self, arena: &mut Arena) {
        let rig = self.rig;
        let [staged] = rig.place_each(arena, [self.image(Call::AllReduce, COUNTS[0], 0)]);
        rig.load([&staged]);
        for _ in 0..self.number {
            let stream = rig.new_stream();
            rig.call(&staged, &rig.world, &stream);
            rig.sync(&stream);
        }
        rig.fetch_and_verify([&staged]);
    }

    /// The scenario's number of them, or as many as the host allows under a declared `limit`.
    fn make_many<T>(
        &self,
        things: &str,
        limit: Option<usize>,
        make: impl Fn() -> Result<T>,
    ) -> Vec<T> {
        let mut made = Vec::new();
        while made.len() < self.number {
            match (make(), limit) {
                (Ok(one), _) => made.push(one),
                // A peer's refusal may be heard first.
                (Err(error), Some(_))
                    if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Remote) =>
                {
                    break;
                }
                (Err(error), _) => {
                    let held = made.len();
                    self.rig.link.breach(format!(
                        "with {held} more {things} in use, creating the next one failed: {error}\n\
                         if that is a limit, declare it as max_{things}"
                    ));
                    self.rig.link.give_up(&error);
                }
            }
        }
        made
    }

    /// An all_reduce and a ring of messages on each, with other data each time and no sync in between.
    fn call_on_each(&self, arena: &mut Arena, pairs: &[(&Communicator, &Stream)], first: usize) {
        let rig = self.rig;
        let mut calls = vec![Call::AllReduce, Call::Send];
        calls.retain(|&call| {
            call == Call::AllReduce || rig.is_taken(call, DType::F32, Op::Sum).is_ok()
        });
        let images = |round| calls.iter().map(move |&it| self.image(it, COUNTS[round % 2], round));
        let staged = rig.place(arena, (first..first + pairs.len()).flat_map(images).collect());
        rig.load(&staged);
        for ((comm, stream), staged) in pairs.iter().zip(staged.chunks(calls.len())) {
            staged.iter().for_each(|staged| rig.call(staged, comm, stream));
        }
        pairs.iter().for_each(|(_, stream)| rig.sync(stream));
        rig.fetch_and_verify(&staged);
    }
}
