//! Events, and the order that they make between streams.

use std::time::Duration;

use cclkit::{Call, DType, Event, Feature, Op, Progress, Stream};

use super::{COUNTS, Scene};
use crate::cases::{CALLS, Operation};
use crate::rank::memory::Arena;
use crate::rank::rig::Rig;
use crate::report::Route;

impl Scene<'_> {
    /// An event behind a slow call holds back another stream, and then the host. In the later
    /// rounds it is dropped or asked early, while many others come and go.
    pub(super) fn events(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let (other, idle) = (rig.new_stream(), rig.new_stream());
        for round in 0..if rig.ranks == 2 { 8 } else { 4 } {
            let image = self.image(self.call, COUNTS[1], round);
            let images = [image, self.filler(), self.filler(), self.filler()];
            let [staged, from, to, spare] = rig.place_each(arena, images);
            rig.load([&staged]);
            self.start_with_one_late_by(round / 2, if round >= 4 { 23 } else { 3 });
            self.keep_busy(&from, &to, &rig.stream);
            // A pool must not hand this one out again while it is pending.
            drop(link.must(rig.stream.record()));
            rig.call(&staged, &rig.world, &rig.stream);
            let event = link.must(rig.stream.record());
            let record_more = || Vec::from_iter((0..300).map(|_| link.must(idle.record())));
            let _alive = (round >= 4).then(record_more);
            match (round % 2, round >= 4) {
                (0, false) => link.must(other.wait_event(&event)),
                // The wait is all the work that this stream has.
                (_, false) if round == 3 => {
                    link.must(idle.wait_event(&event));
                    rig.sync(&idle);
                }
                (_, false) => link.must(event.sync()),
                (0, true) => {
                    self.keep_busy(&from, &spare, &other);
                    link.must(other.wait_event(&event));
                    drop(event);
                    record_more();
                }
                (_, true) => {
                    let limit = Duration::from_micros(if round == 5 { 0 } else { 500 });
                    while link.must(event.sync_for(limit)) == Progress::Pending {
                        std::thread::yield_now();
                    }
                }
            }
            link.must(staged.download(&other));
            [&other, &idle, &rig.stream].into_iter().for_each(|stream| rig.sync(stream));
            rig.verify([&staged]);
        }
        self.event_before_call(arena);
    }

    /// Where a call returns before its peer has come, an event before it is reached without the peer.
    fn event_before_call(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let only_enqueues = rig.has(Feature::NeverBlocks) || rig.has(Feature::BlocksOnlyOnFirstUse);
        let route = Rig::route(&rig.world, Call::AllReduce, DType::F32, Op::Sum);
        if !only_enqueues || !route.is_ok_and(|route| route == Route::Native) {
            return;
        }
        let [staged] = rig.place_each(arena, [self.image(Call::AllReduce, COUNTS[1], 0)]);
        rig.load([&staged]);
        if rig.rank == 0 {
            let event = link.must(rig.stream.record());
            rig.call(&staged, &rig.world, &rig.stream);
            link.doing(
                "waiting for an event that was recorded before",
                Some(staged.image.operation),
            );
            link.must(event.sync());
            let other = rig.new_stream();
            link.must(other.wait_event(&event));
            rig.sync(&other);
        }
        link.barrier();
        if rig.rank != 0 {
            rig.call(&staged, &rig.world, &rig.stream);
        }
        rig.fetch_and_verify([&staged]);
    }

    /// The result of a call with a late peer is passed on from stream to stream, in a tree that
    /// only events hold together. Some streams also wait for events that are reached sooner, and
    /// some only pass an event on.
    pub(super) fn event_chains(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let streams = [rig.stream.clone(), rig.new_stream(), rig.new_stream(), rig.new_stream()];
        let (side, reader) = (rig.new_stream(), rig.new_stream());
        for round in 0..16 {
            let image = |_| self.image(self.call, COUNTS[1], round);
            let images = (0..streams.len()).map(image).chain([self.filler(), self.filler()]);
            let staged = rig.place(arena, images.collect());
            let (results, [from, to]) = staged.split_last_chunk().expect("there are two fillers");
            rig.load(results);
            self.start_with_one_late_by(round, 8);
            self.keep_busy(from, to, &side);
            link.doing("recording an event", None);
            let sooner = [&side, &rig.stream].map(|stream| link.must(stream.record()));
            rig.call(&results[0], &rig.world, &rig.stream);
            // Each event, and the result that is complete when it is reached.
            let mut reached: Vec<(Event, usize)> = vec![(link.must(rig.stream.record()), 0)];
            for (index, stream) in streams.iter().enumerate().skip(1) {
                let key = self.key.at(round).at(index);
                let (event, source) = &reached[key.below(index)];
                let other = |turn| sooner.get(key.at(turn).below(4));
                for event in [other(0), Some(event), other(1)].into_iter().flatten() {
                    link.must(stream.wait_event(event));
                }
                let complete = if key.at(2).below(3) == 0 { *source } else { index };
                link.must(results[complete].copy_from(&results[*source], stream));
                reached.push((link.must(stream.record()), complete));
            }
            for (event, complete) in reached.iter().rev() {
                link.must(event.sync());
                link.must(results[*complete].download(&reader));
                rig.sync(&reader);
                rig.verify([&results[*complete]]);
            }
            streams.iter().chain([&side]).for_each(|stream| rig.sync(stream));
        }
        self.event_after_each_call(arena, &reader);
    }

    /// A library may hold small calls back until the stream is synchronised, which a framework
    /// that waits for events never does.
    fn event_after_each_call(&self, arena: &mut Arena, reader: &Stream) {
        let (rig, link) = (self.rig, self.rig.link);
        let small = |&call: &Call| Operation::new(call, DType::F32, rig.ranks, COUNTS[0]);
        for (round, form) in CALLS.iter().map(small).filter(|it| self.can_run(it)).enumerate() {
            let [staged] = rig.place_each(arena, [self.image_of(form, round)]);
            rig.load([&staged]);
            self.start_with_one_late(round);
            rig.call(&staged, &rig.world, &rig.stream);
            link.doing("waiting for an event that was recorded after", Some(form));
            link.must(rig.stream.record().and_then(|event| event.sync()));
            link.must(staged.download(reader));
            rig.sync(reader);
            rig.verify([&staged]);
        }
    }
}
