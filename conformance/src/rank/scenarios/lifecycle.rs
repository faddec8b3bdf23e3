//! What devices and communicators leave behind.

use std::fs::File;

use cclkit::{Call, DType, Error, Feature, Op};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{COUNTS, LARGE_COUNT, Scene};
use crate::cases::{CALLS, Operation, Traffic};
use crate::key::Key;
use crate::rank::memory::Arena;
use crate::rank::rig::{Rig, Skip};
use crate::rank::usage::Usage;

/// Cycles per window. Pools and caches grow for a while; a leak grows in every window.
const CYCLES: usize = 4;
const WINDOWS: usize = 8;

/// Each resource, and how much of it per cycle counts as growth; memory is in KiB.
fn resources(heap: usize) -> [(&'static str, usize); 6] {
    [
        ("file descriptors", 1),
        ("threads", 1),
        ("mappings", 1),
        ("address space", 64),
        ("private memory", 64),
        ("the heap", heap),
    ]
}

impl Scene<'_> {
    /// Opens the device a second time, uses it and closes it. The first opening goes on working.
    pub(super) fn reopen(&self, arena: &mut Arena) {
        self.use_device_again(self.key.at(0));
        // A process may open several devices.
        let (rig, mut setup) = (self.rig, self.rig.setup.clone());
        let devices = rig.link.must(rig.world.device().adaptor().device_count());
        setup.shifts_device = devices != Some(1) && setup.devices.len() != 1;
        if rig.link.share(&[setup.shifts_device.into()]).iter().all(|it| it == &[1])
            && rig.has(Feature::SharedDevice)
        {
            let (second, mut its_arena) =
                (rig.link.must(Rig::join(rig.link, &setup)), Arena::default());
            for round in 2..4 {
                Scene { rig: &second, ..*self }.every_call(
                    &mut its_arena,
                    &second.world,
                    self.key.at(round),
                );
                self.every_call(arena, &rig.world, self.key.at(round + 2));
            }
        }
        self.every_call(arena, &self.rig.world, self.key.at(1));
    }

    fn use_device_again(&self, key: Key) {
        let rig = self.rig;
        let (second, mut its_arena) =
            (rig.link.must(Rig::join(rig.link, &rig.setup)), Arena::default());
        Scene { rig: &second, ..*self }.every_call(&mut its_arena, &second.world, key);
        rig.link.doing("closing the second opening of its device", None);
        drop((its_arena, second));
    }

    /// The same where a program has many files open, so that the library's descriptors are past
    /// the 1,024 that `select` takes.
    pub(super) fn many_descriptors(&self) -> Result<(), Skip> {
        let (rig, before) = (self.rig, getrlimit(Resource::Nofile));
        let has_room = before.maximum.is_none_or(|most| most >= 4096)
            && setrlimit(Resource::Nofile, Rlimit { current: Some(4096), ..before }).is_ok();
        let files = Vec::from_iter((0..1024).filter(|_| has_room).map(|_| File::open("/dev/null")));
        let all_have_room = rig.link.share(&[has_room.into()]).iter().all(|it| it == &[1]);
        if all_have_room {
            self.use_device_again(self.key);
        }
        drop(files);
        rig.link.must(
            setrlimit(Resource::Nofile, before)
                .map_err(|cause| Error::system("restoring the limit on open files", cause)),
        );
        all_have_room
            .then_some(())
            .ok_or_else(|| Skip("needs a hard limit of 4096 open files".to_owned()))
    }

    /// A rank that has nothing to receive may finish and drop its communicator before its peer starts.
    pub(super) fn leaves_first(&self, arena: &mut Arena) {
        let rig = self.rig;
        for (round, count) in COUNTS.into_iter().enumerate() {
            let root = usize::from(matches!(self.call, Call::Reduce | Call::Gather));
            let plain = Operation::new(self.call, DType::F32, rig.ranks, count);
            let form = Operation { root, traffic: Traffic::ToLast, ..plain };
            let staged =
                rig.place_each(arena, [0, 1].map(|part| self.image_of(form, 2 * round + part)));
            rig.load(&staged);
            let comm = rig.new_world();
            rig.call(&staged[0], &comm, &rig.stream);
            rig.sync(&rig.stream);
            self.start_with_one_late(1);
            rig.call(&staged[1], &comm, &rig.stream);
            rig.sync(&rig.stream);
            rig.release(comm);
            rig.fetch_and_verify(&staged);
        }
    }

    pub(super) fn release(&self, arena: &mut Arena) {
        self.watch_release("communicators", 4, || self.use_a_communicator(arena));
    }

    pub(super) fn release_device(&self) {
        self.watch_release("devices", 4, || self.use_device_again(self.key));
    }

    /// `heap` is the least growth of the heap in one cycle that counts, in KiB.
    pub(super) fn watch_release(&self, things: &str, heap: usize, mut make_and_drop: impl FnMut()) {
        let (rig, resources) = (self.rig, resources(heap));
        let measure = || {
            let Usage { descriptors, threads, mappings, address_space, private_memory, heap } =
                self.usage();
            [descriptors, threads, mappings, address_space >> 10, private_memory >> 10, heap >> 10]
        };
        make_and_drop();
        let (mut before, mut least_growth) = (measure(), resources.map(|_| usize::MAX));
        let mut leaks = Vec::new();
        for _ in 0..WINDOWS {
            (0..CYCLES).for_each(|_| make_and_drop());
            let now = measure();
            for (least, (now, before)) in least_growth.iter_mut().zip(now.iter().zip(before)) {
                // One short, since the last of something may still be on its way out.
                *least = (*least).min(now.saturating_sub(before) / (CYCLES - 1));
            }
            before = now;
            let growing =
                resources.iter().zip(least_growth).filter(|((_, limit), growth)| growth >= limit);
            leaks = growing.map(|((name, _), _)| *name).collect();
            if rig.link.share(&[leaks.len() as u8]).iter().all(|count| count == &[0]) {
                return;
            }
        }
        if !leaks.is_empty() {
            let (leaks, total) = (leaks.join(", "), CYCLES * WINDOWS);
            rig.link.breach(format!(
                "{total} {things} were created and destroyed, and these kept growing: {leaks}"
            ));
        }
    }

    /// Makes every call, since libraries connect and allocate on first use. Another communicator
    /// makes none.
    fn use_a_communicator(&self, arena: &mut Arena) {
        let rig = self.rig;
        let plain = |call, count| Operation::new(call, DType::F32, rig.ranks, count);
        let mut calls = Vec::new();
        for &call in CALLS {
            calls.extend([COUNTS[0], COUNTS[1]].map(|count| plain(call, count)));
            let ops = [Op::Avg, Op::PreMulSum].into_iter().filter(|_| call.reduces());
            calls.extend(ops.map(|op| Operation { op, in_place: true, ..plain(call, COUNTS[1]) }));
        }
        let large = if rig.ranks == 2 { CALLS } else { &CALLS[..3] };
        calls.extend(large.iter().map(|&call| plain(call, LARGE_COUNT)));
        calls.retain(|it| it.is_possible() && self.can_run(it));
        let images =
            calls.into_iter().enumerate().map(|(round, it)| self.image_in_round(it, round));
        let staged = rig.place_sparing_copies(arena, images.collect());
        rig.load(&staged);
        rig.release(rig.new_world());
        let (comm, streams) = (rig.new_world(), [rig.new_stream(), rig.new_stream()]);
        staged.iter().for_each(|staged| rig.call(staged, &comm, &streams[0]));
        rig.sync(&streams[0]);
        if rig.is_taken(Call::Barrier, DType::U8, Op::Sum).is_ok() {
            rig.link.must(comm.barrier(&streams[1]));
            rig.sync(&streams[1]);
        }
        rig.release(comm);
        rig.fetch_and_verify(&staged);
    }
}
