//! What calls, streams, events and memory leave behind.

use std::time::Duration;

use cclkit::{Call, DType, Error, Op};

use super::{COUNTS, Scene, pause};
use crate::cases::{CALLS, Operation};
use crate::external::External;
use crate::rank::memory::Arena;
use crate::rank::usage::Usage;

/// Each window has twice the cycles of the one before, so that a list which doubles its room grows
/// in every one. Pools and caches stop growing.
const WINDOWS: usize = 7;
/// While the growth is slight, it goes on to this many: `malloc`'s caches for each thread fill slowly.
const MOST_WINDOWS: usize = 10;
/// One quiet window may be chance: something older was released in it.
const QUIET_WINDOWS: usize = 2;

struct Resource {
    name: &'static str,
    held: fn(&Usage) -> usize,
    /// What growth in 16 cycles counts.
    least: fn(Cycle) -> usize,
    /// Growth of up to this many times `least` is slight.
    slight: usize,
}

impl Resource {
    const fn counted(name: &'static str, held: fn(&Usage) -> usize) -> Self {
        Self { name, held, least: |_| 1, slight: 1 }
    }

    const fn memory(name: &'static str, held: fn(&Usage) -> usize) -> Self {
        Self { name, held, least: |cycle| (16 << 10) * cycle.memory_allowance, slight: 1 }
    }
}

const RESOURCES: [Resource; 6] = [
    Resource::counted("file descriptors", |usage| usage.descriptors),
    Resource::counted("threads", |usage| usage.threads),
    Resource::counted("mappings", |usage| usage.mappings),
    Resource {
        name: "bytes of heap",
        held: |usage| usage.heap,
        least: |cycle| 16 * 4 * cycle.heap_allowance,
        slight: 4,
    },
    Resource::memory("bytes of address space", |usage| usage.address_space),
    Resource::memory("bytes of private memory", |usage| usage.private_memory),
];

/// How much happens in one cycle.
#[derive(Clone, Copy)]
struct Cycle {
    /// How many times more the heap may grow than for one call.
    heap_allowance: usize,
    /// The same for address space and private memory.
    memory_allowance: usize,
}

impl Cycle {
    const SINGLE: Self = Self { heap_allowance: 1, memory_allowance: 1 };
    const MIXED: Self = Self { heap_allowance: 12, ..Self::SINGLE };
    /// For a block of a new size, even `malloc` writes a header to a page that it has not used yet.
    const NEW_BLOCK_SIZE: Self = Self { memory_allowance: 16, ..Self::SINGLE };
}

impl Scene<'_> {
    pub(super) fn usage(&self) -> Usage {
        let external = External::of(self.rig.world.device().adaptor());
        let usage = Usage::of(external.map(|external| (external.library_process)()));
        self.rig.link.must(usage.map_err(|cause| Error::system("reading /proc", cause)))
    }

    pub(super) fn leak_per_call(&self, arena: &mut Arena) {
        let rig = self.rig;
        let plain = Operation::new(self.call, DType::F32, rig.ranks, COUNTS[1]);
        let rarer = [(DType::F8E4M3, Op::Sum), (DType::I64, Op::Max), (DType::F64, Op::Prod)];
        let rarer = rarer.map(|(dtype, op)| Operation { dtype, op, ..plain }.legal());
        let rarer = rarer.into_iter().filter(|it| rig.ranks == 2 && self.can_run(it));
        let forms = self.forms().into_iter().chain(rarer).enumerate();
        let staged = rig.place_sparing_copies(
            arena,
            forms.map(|(round, form)| self.image_in_round(form, round)).collect(),
        );
        rig.load(&staged);
        let comm = rig.new_world();
        self.watch_growth("calls", Cycle::SINGLE, 64, 0, |cycle| {
            rig.call(staged.get(cycle % 16).unwrap_or(&staged[0]), &comm, &rig.stream);
            if cycle % 16 == 15 {
                if self.call == Call::AllReduce
                    && rig.is_taken(Call::Barrier, DType::U8, Op::Sum).is_ok()
                {
                    rig.link.must(comm.barrier(&rig.stream));
                }
                rig.sync(&rig.stream);
            }
        });
        // A call in place has reduced its own results.
        rig.fetch_and_verify(&staged[..COUNTS.len()]);
        rig.release(comm);
    }

    /// No two calls have the same count or address, so a cache of plans or registrations with no
    /// limit keeps growing.
    pub(super) fn leak_per_shape(&self, arena: &mut Arena) {
        const FIRST_WINDOW: usize = 64;
        let rig = self.rig;
        let count = 2 * (FIRST_WINDOW << MOST_WINDOWS);
        let [staged] = rig.place_each(arena, [self.image(self.call, count, 0)]);
        rig.load([&staged]);
        let comm = rig.new_world();
        self.watch_growth("calls of new sizes", Cycle::SINGLE, FIRST_WINDOW, 0, |cycle| {
            rig.link.doing("making calls on parts of", Some(staged.image.operation));
            rig.link.must(staged.call_part(cycle..2 * cycle + 1, &comm, &rig.stream));
            if cycle % 16 == 15 {
                rig.sync(&rig.stream);
            }
        });
        rig.call(&staged, &comm, &rig.stream);
        rig.sync(&rig.stream);
        rig.fetch_and_verify([&staged]);
        rig.release(comm);
    }

    /// Libraries keep state for the streams that they have seen, so each carries calls and events.
    pub(super) fn leak_per_stream(&self, arena: &mut Arena) {
        let rig = self.rig;
        let plain = |&call: &Call| Operation::new(call, DType::F32, rig.ranks, COUNTS[1]);
        let calls = CALLS.iter().map(plain).filter(|it| self.can_run(it));
        let staged = rig.place(arena, calls.map(|it| self.image_of(it, 0)).collect());
        rig.load(&staged);
        self.watch_growth("streams", Cycle::MIXED, 8, 300, |_| {
            let (stream, _unused) = (rig.new_stream(), rig.new_stream());
            rig.link.must(stream.wait_event(&rig.link.must(rig.stream.record())));
            // A library may keep state for each thread too.
            rig.on_new_thread(|| staged.iter().for_each(|it| rig.call(it, &rig.world, &stream)));
            rig.link.must(staged[0].download(&stream));
            drop(rig.link.must(stream.record()));
            rig.sync(&stream);
        });
        rig.fetch_and_verify(&staged);
    }

    /// Events are waited for by the host, by a stream, or by nothing. Those are dropped behind a
    /// copy, before they are reached.
    pub(super) fn leak_per_event(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let other = rig.new_stream();
        let [from, to] =
            rig.place_each(arena, [0, 1].map(|it| self.image(self.call, COUNTS[1], it)));
        self.watch_growth("events", Cycle::SINGLE, 64, 4000, |cycle| {
            if cycle % 3 == 2 {
                link.must(to.copy_from(&from, &rig.stream));
            }
            link.doing("recording an event", None);
            let event = link.must(rig.stream.record());
            match cycle % 3 {
                0 => link.must(event.sync()),
                1 => link.must(other.wait_event(&event)),
                _ => {}
            }
            if cycle % 16 == 15 {
                rig.sync(&other);
                rig.sync(&rig.stream);
            }
        });
        // A framework may never sync the stream itself.
        rig.load([&from]);
        self.watch_growth("calls that only an event waits for", Cycle::SINGLE, 64, 0, |_| {
            rig.call(&from, &rig.world, &rig.stream);
            link.must(rig.stream.record().and_then(|event| event.sync()));
        });
        rig.sync(&rig.stream);
    }

    pub(super) fn leak_per_allocation(&self) {
        const BYTES: [usize; 8] = [1, 100, 4096, 5000, 70_001, 256 << 10, 1 << 20, (2 << 20) + 1];
        let (rig, link) = (self.rig, self.rig.link);
        let allocate = |cycle: usize, extra: usize| {
            link.doing("allocating and freeing memory", None);
            drop(link.must(rig.world.device().alloc(BYTES[cycle % BYTES.len()] + extra)));
        };
        self.watch_growth("allocations", Cycle::SINGLE, 16, 250, |cycle| allocate(cycle, 0));
        // A pool that is sorted by exact size keeps growing. It may round, or take only some sizes.
        for step in [512, 1] {
            self.watch_growth(
                "allocations of new sizes",
                Cycle::NEW_BLOCK_SIZE,
                16,
                250,
                |cycle| {
                    allocate(cycle, step * cycle);
                },
            );
        }
        // A library may register or map the memory that its calls have used.
        self.watch_growth("allocations with calls", Cycle::MIXED, 2, 0, |cycle| {
            let mut arena = Arena::default();
            for call in [Call::AllReduce, Call::Send, Call::AllGather] {
                if rig.is_taken(call, DType::F32, Op::Sum).is_ok() {
                    self.run_and_verify(&mut arena, self.image(call, COUNTS[2], cycle));
                }
            }
        });
    }

    /// Each kind of copy, and waits that give up because the peer is late.
    pub(super) fn leak_per_copy_and_poll(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let images = [0, 0, 2, 2].map(|size| self.image(self.call, COUNTS[size], 0));
        let staged = rig.place_each(arena, images);
        rig.load(&staged);
        self.watch_growth("rounds of copies and polls", Cycle::MIXED, 16, 0, |cycle| {
            for pair in staged.chunks(2) {
                link.must(pair[0].upload(&rig.stream));
                link.must(pair[1].copy_from(&pair[0], &rig.stream));
                link.must(pair[1].download(&rig.stream));
            }
            if cycle % rig.ranks == rig.rank {
                pause(1);
            }
            rig.call(&staged[0], &rig.world, &rig.stream);
            let event = link.must(rig.stream.record());
            for limit in [0, 50].map(Duration::from_micros) {
                let _ = (link.must(event.sync_for(limit)), link.must(rig.stream.sync_for(limit)));
            }
            rig.sync(&rig.stream);
        });
    }

    /// Repeats `cycle` until no resource grows on any rank, and at least `least_cycles` times,
    /// which uses up a fixed pool on the device.
    fn watch_growth(
        &self,
        things: &str,
        size: Cycle,
        first_window: usize,
        least_cycles: usize,
        mut cycle: impl FnMut(usize),
    ) {
        (0..first_window).for_each(&mut cycle);
        let (mut done, mut before) = (first_window, self.usage());
        let (mut quiet, mut leaks) = ([0; RESOURCES.len()], Vec::new());
        for window in 1..=MOST_WINDOWS {
            (done..2 * done).for_each(&mut cycle);
            let (now, mut is_plain) = (self.usage(), false);
            leaks.clear();
            for (Resource { name, held, least, slight }, quiet) in RESOURCES.iter().zip(&mut quiet)
            {
                let growth = held(&now).saturating_sub(held(&before));
                let least = least(size);
                if growth * 16 < least * done {
                    *quiet += 1;
                } else if *quiet < QUIET_WINDOWS {
                    leaks.push(format!("{:.1} {name}", growth as f64 / done as f64));
                    is_plain |= growth * 16 >= slight * least * done;
                }
            }
            (done, before) = (2 * done, now);
            let is_settled = done >= least_cycles && quiet.iter().all(|&it| it >= QUIET_WINDOWS);
            let own = [is_settled, !leaks.is_empty(), is_plain].map(u8::from);
            let all = self.rig.link.share(&own);
            if all.iter().all(|theirs| theirs[0] == 1) {
                return;
            }
            let any = |flag: usize| all.iter().any(|theirs| theirs[flag] == 1);
            if window >= WINDOWS && (!any(1) || any(2)) {
                leaks.retain(|_| is_plain);
                break;
            }
        }
        if !leaks.is_empty() {
            let leaks = leaks.join(", ");
            self.rig.link.breach(format!("after {done} {things}, each one still leaked {leaks}"));
        }
    }
}
