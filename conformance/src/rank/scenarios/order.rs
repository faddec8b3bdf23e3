//! The order of calls and of other work on streams.

use std::time::Duration;

use cclkit::{Call, DType, Direction, Op, Progress};

use super::{COUNTS, HUGE_COUNT, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, Operation, Traffic};
use crate::image::Image;
use crate::rank::memory::{Arena, Run, Staged};
use crate::rank::rig::Skip;
use crate::report::Route;

impl Scene<'_> {
    /// Other data, enough to cover `image`.
    pub(super) fn decoy(&self, image: &Image, round: usize) -> Image {
        let count = image.bytes.div_ceil(DType::F32.size());
        let operation = Operation::new(Call::AllReduce, DType::F32, self.rig.ranks, count);
        Image::new(
            Operation { in_place: true, ..operation },
            self.rig.rank,
            self.key.at(round).at(1),
        )
    }

    /// The inputs arrive by a copy that is queued behind a call with a late peer, and
    /// behind a copy that still reads what the buffers held before. Some come from the host.
    pub(super) fn after_earlier_work(&self, arena: &mut Arena) {
        let (rig, stream) = (self.rig, &self.rig.stream);
        for (round, form) in self.forms_and_rounds() {
            let image = || self.image_in_round(form, round / 2);
            let gate = self.image(Call::AllReduce, 1, round);
            let (decoy, fillers) = (self.decoy(&image(), round), [self.filler(), self.filler()]);
            let images = [image(), image(), image(), decoy, gate].into_iter().chain(fillers);
            let staged = rig.place_sparing_copies(arena, images.collect());
            let [work, inputs, earlier, decoy, gate, from, to] = &staged[..] else { return };
            rig.load([inputs, decoy, gate]);

            // A copy from the host may hold up the caller, and so hide that the call is early.
            for is_from_host in [false].into_iter().chain((round / 2 == 1).then_some(true)) {
                rig.link.must(work.copy_from(decoy, stream));
                rig.sync(stream);
                self.start_with_one_late(round);
                rig.call(gate, &rig.world, stream);
                if rig.ranks == 1 || is_from_host {
                    self.keep_busy(from, to, stream);
                }
                rig.link.must(earlier.copy_from(work, stream));
                rig.link.must(match is_from_host {
                    true => work.upload_from(inputs, stream),
                    false => work.copy_from(inputs, stream),
                });
                rig.call(work, &rig.world, stream);
                rig.sync(stream);
                rig.fetch([earlier]);
                rig.fetch_and_verify([work]);
                if !Run::of(&staged[3..4]).contents().starts_with(Run::of(&staged[2..3]).contents())
                {
                    let operation = work.image.operation;
                    rig.link.breach(format!(
                        "the buffers of {operation} changed before the earlier work had read them"
                    ));
                }
            }
        }
    }

    /// Right behind a call with a late peer, its buffers are copied away and overwritten. For some,
    /// those copies go to and from the host.
    pub(super) fn before_later_work(&self, arena: &mut Arena) {
        let (rig, stream) = (self.rig, &self.rig.stream);
        let on_device = self.forms_and_rounds().map(|(round, form)| (round, form, false));
        let with_host =
            self.forms_and_rounds().skip(2).take(2).map(|(round, form)| (round, form, true));
        for (round, form, is_with_host) in on_device.chain(with_host) {
            let image = || self.image_in_round(form, round / 2);
            let images = vec![image(), image(), self.decoy(&image(), round)];
            let staged = match is_with_host {
                true => rig.place(arena, images),
                false => rig.place_sparing_copies(arena, images),
            };
            let [work, copy, decoy] = &staged[..] else { return };
            rig.load([work, decoy]);

            self.start_with_one_late(round);
            rig.call(work, &rig.world, stream);
            if is_with_host {
                rig.link.must(work.download(stream));
                rig.link.must(work.upload_from(decoy, stream));
                rig.sync(stream);
                rig.verify([work]);
            } else {
                rig.link.must(copy.copy_from(work, stream));
                rig.link.must(work.copy_from(decoy, stream));
                rig.sync(stream);
                rig.fetch_and_verify([copy]);
            }
        }
    }

    /// Many calls use the same device memory, with only copies between them.
    pub(super) fn reuse(&self, arena: &mut Arena) {
        let (rig, stream) = (self.rig, &self.rig.stream);
        let forms = self.forms().into_iter().flat_map(|form| [form; 4]).enumerate();
        let images = forms.map(|(round, form)| self.image_in_round(form, round));
        let mut staged = rig.place(arena, images.collect());
        Staged::overlay(&mut staged);
        staged.iter().for_each(Staged::fill);
        for (round, staged) in staged.iter().enumerate() {
            if round % 2 == 0 && round / 2 % rig.ranks == rig.rank {
                pause(1);
            }
            rig.link.must(staged.upload(stream));
            rig.call(staged, &rig.world, stream);
            rig.link.must(staged.download(stream));
        }
        rig.sync(stream);
        rig.verify(&staged);
    }

    /// One rank is late for each call of a new communicator, the very first included.
    pub(super) fn late(&self, arena: &mut Arena) {
        let rig = self.rig;
        let forms = self.forms();
        let sizes_in_turn = [1, 0, 2, 0, 1, 1].map(|index| forms[index]);
        let others_twice = forms[COUNTS.len()..].iter().flat_map(|&form| [form; 2]);
        let image = |(round, form)| self.image_in_round(form, round);
        // A sender may run a whole ring of chunks ahead of a peer that is very late.
        let huge = Operation { traffic: Traffic::ToLast, count: HUGE_COUNT, ..forms[0] };
        let huge = (rig.ranks == 2 && CALLS[..5].contains(&self.call)).then_some(huge);
        let images =
            sizes_in_turn.into_iter().chain(others_twice).chain(huge).enumerate().map(image);
        let staged = rig.place_sparing_copies(arena, images.collect());
        rig.load(&staged);
        let comm = rig.new_world();
        for (round, staged) in staged.iter().enumerate() {
            if rig.rank == self.number {
                let count = staged.image.operation.count;
                pause(match round {
                    _ if count == HUGE_COUNT => 30,
                    // The first large call may set up connections of its own.
                    _ if count == LARGE_COUNT && rig.ranks == 2 && round % 2 == 0 => 30,
                    0 if rig.ranks == 2 => 15,
                    0 => 5,
                    _ => 1,
                });
            }
            rig.call(staged, &comm, &rig.stream);
        }
        rig.sync(&rig.stream);
        rig.fetch_and_verify(&staged);
        rig.release(comm);
    }

    /// While one rank is late, the others queue more calls than a ring of slots holds. The data
    /// goes one way where it can, so that nothing holds its sender back.
    pub(super) fn deep_queue(&self, arena: &mut Arena) {
        let (rig, comm) = (self.rig, self.rig.new_world());
        let queues = [(1100, COUNTS[0]), (140, COUNTS[1])];
        for (late, (calls, count)) in
            [0, rig.ranks - 1].into_iter().flat_map(|late| queues.map(|queue| (late, queue)))
        {
            let plain = Operation::new(self.call, DType::F32, rig.ranks, count);
            let form = Operation { traffic: Traffic::ToLast, ..plain };
            let staged =
                rig.place(arena, (0..calls).map(|round| self.image_of(form, round)).collect());
            rig.load(&staged);
            rig.link.barrier();
            if rig.rank == late {
                pause(15);
            }
            staged.iter().for_each(|staged| rig.call(staged, &comm, &rig.stream));
            rig.sync(&rig.stream);
            rig.fetch_and_verify(&staged);
        }
        rig.release(comm);
    }

    /// The stream is asked until it says that it is done, and the result read on another one.
    pub(super) fn polling(&self, arena: &mut Arena) {
        let (rig, other) = (self.rig, self.rig.new_stream());
        let limits = [0, 0, 900, 900, 2000, 2000].map(Duration::from_micros);
        for (round, limit) in limits.into_iter().enumerate() {
            let [staged] = rig.place_each(arena, [self.image(self.call, COUNTS[2], round)]);
            rig.load([&staged]);
            rig.link.barrier();
            if rig.rank == round % rig.ranks {
                pause(20);
            }
            rig.call(&staged, &rig.world, &rig.stream);
            while rig.link.must(rig.stream.sync_for(limit)) == Progress::Pending {
                std::thread::yield_now();
            }
            rig.link.must(staged.download(&other));
            rig.sync(&other);
            rig.verify([&staged]);
        }
    }

    /// Every other rank makes plain sends and receives, and the rest a batch. The first rounds
    /// each have a new communicator, since libraries connect on first use.
    pub(super) fn batch_meets_plain(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.rig;
        if rig.require(Call::Batch, DType::F32, Op::Sum)? != Route::Native {
            return Err(Skip(
                "a derived batch does not have to match a send or recv outside a batch".to_owned(),
            ));
        }
        // Past a declared limit on messages, the host divides a batch, as it does a derived one.
        let has_limit = rig.world.capabilities().max_messages_per_peer().is_some();
        let patterns =
            [Traffic::AllPairs].into_iter().chain((!has_limit).then_some(Traffic::Several));
        let rounds = patterns.flat_map(|traffic| COUNTS.map(|count| (traffic, count)));
        // Both sides must cut a large message into the same pieces.
        let large = [LARGE_COUNT, HUGE_COUNT].map(|count| (Traffic::AllPairs, count));
        let rounds = rounds.chain(large.into_iter().filter(|_| rig.ranks == 2 && !has_limit));
        for (round, (traffic, count)) in rounds.enumerate() {
            let batch = Operation::new(Call::Batch, DType::F32, rig.ranks, count);
            let image = self.image_of(Operation { traffic, ..batch }, round);
            let [staged] = rig.place_each(arena, [image]);
            rig.load([&staged]);
            let new = (round + 1 < COUNTS.len()).then(|| rig.new_world());
            let comm = new.as_ref().unwrap_or(&rig.world);
            if (rig.rank + round).is_multiple_of(2) {
                rig.call(&staged, comm, &rig.stream);
            } else {
                rig.link.doing(
                    "in the single sends and receives that match",
                    Some(staged.image.operation),
                );
                rig.link.must(staged.transfer_singly(comm, &rig.stream));
            }
            rig.sync(&rig.stream);
            rig.fetch_and_verify([&staged]);
            new.into_iter().for_each(|comm| rig.release(comm));
        }
        Ok(())
    }

    /// Two like calls go to two streams. On one rank the first stream is held up, by a call on
    /// another communicator whose peers are late. They make the two calls one after the other.
    pub(super) fn two_streams(&self, arena: &mut Arena) {
        let rig = self.rig;
        let (blocker, other) = (rig.new_world(), rig.new_stream());
        let calls =
            if rig.ranks == 2 { CALLS } else { &[Call::AllReduce, Call::AllGather, Call::Batch] };
        let calls = calls.iter().filter(|&&call| rig.is_taken(call, DType::F32, Op::Sum).is_ok());
        for (round, &call) in calls.flat_map(|call| [call; 2]).enumerate() {
            let image = |part: usize| self.image(call, COUNTS[round % 3], 2 * round + part);
            let images = [image(0), image(1), self.image(Call::AllReduce, 1, round)];
            let staged = rig.place_each(arena, images);
            let [first, second, gate] = &staged;
            rig.load(&staged);
            let is_held = rig.rank == round % rig.ranks;
            rig.link.barrier();
            if !is_held {
                pause(5);
            }
            rig.call(gate, &blocker, &rig.stream);
            rig.call(first, &rig.world, &rig.stream);
            if !is_held {
                rig.sync(&rig.stream);
            }
            rig.call(second, &rig.world, &other);
            rig.sync(&other);
            rig.sync(&rig.stream);
            rig.fetch_and_verify(&staged);
        }
        rig.release(blocker);
    }

    /// Each check also runs on a new communicator, since libraries connect on first use.
    pub(super) fn independent_transfers(&self, arena: &mut Arena) {
        let rig = self.rig;
        for early in [Direction::Recv, Direction::Send] {
            self.collective_within_ring(arena, early);
            if rig.ranks <= 3 {
                self.ring_within_collective(arena, usize::from(early == Direction::Send));
            }
            if rig.ranks == 3 {
                self.peers_in_reverse(arena, early);
                Scene { rig: &rig.on(rig.new_world()), ..*self }.peers_in_reverse(arena, early);
            }
            if rig.ranks <= 3 {
                let new = rig.on(rig.new_world());
                Scene { rig: &new, ..*self }.collective_within_ring(arena, early);
            }
        }
    }

    /// Half of a ring waits on a thread of its own, and the other half starts only after a
    /// collective has finished.
    fn collective_within_ring(&self, arena: &mut Arena, early: Direction) {
        let (rig, round) = (self.rig, usize::from(early == Direction::Send));
        let images =
            [self.image(Call::Send, 600_001, round), self.image(Call::AllReduce, 3001, round)];
        let [ring, collective] = rig.place_each(arena, images);
        rig.load([&ring, &collective]);
        self.around_ring(&ring, early, &rig.new_stream(), || {
            rig.call(&collective, &rig.world, &rig.stream)
        });
        rig.fetch_and_verify([&ring, &collective]);
    }

    /// The `late` rank joins a collective only after a ring has finished, which the others make
    /// while they wait in that collective.
    fn ring_within_collective(&self, arena: &mut Arena, late: usize) {
        let (rig, side) = (self.rig, self.rig.new_stream());
        let images = [Call::Send, Call::AllReduce].map(|call| self.image(call, COUNTS[1], late));
        let [ring, collective] = rig.place_each(arena, images);
        rig.load([&ring, &collective]);
        let finish = |staged, stream| {
            rig.call(staged, &rig.world, stream);
            rig.sync(stream);
        };
        std::thread::scope(|scope| {
            if rig.rank != late {
                rig.spawn(scope, || finish(&collective, &side));
                pause(5);
            }
            finish(&ring, &rig.stream);
            if rig.rank == late {
                finish(&collective, &side);
            }
        });
        rig.fetch_and_verify([&ring, &collective]);
    }

    /// Each rank starts its `early` transfers with all peers, each on a thread of its own. Their
    /// other halves then come one at a time, the latest first, and each must finish before the next.
    fn peers_in_reverse(&self, arena: &mut Arena, early: Direction) {
        let (rig, link) = (self.rig, self.rig.link);
        let plain = Operation::new(Call::Send, DType::F32, rig.ranks, 600_001);
        let form = Operation { traffic: Traffic::AllPairs, ..plain };
        let [staged] = rig.place_each(arena, [self.image_of(form, 0)]);
        rig.load([&staged]);
        let transfer = |placed| {
            let stream = rig.new_stream();
            link.doing("in one of the transfers of", Some(form));
            link.must(staged.transfer(placed, &rig.world, &stream));
            rig.sync(&stream);
        };
        std::thread::scope(|scope| {
            let mut waiting = Vec::new();
            for placed in staged.image.transfers.iter().filter(|it| it.direction == early) {
                waiting.push((placed.order, rig.spawn(scope, move || transfer(placed))));
                pause(3);
            }
            for order in (0..rig.ranks * (rig.ranks - 1)).rev() {
                link.barrier();
                match waiting.pop_if(|(own, _)| *own == order) {
                    Some((_, thread)) => drop(thread.join()),
                    None => staged
                        .image
                        .transfers
                        .iter()
                        .filter(|it| it.order == order)
                        .for_each(transfer),
                }
            }
        });
        rig.fetch_and_verify([&staged]);
    }
}
