//! Allocations and copies of odd sizes, which the other cases round up.

use cclkit::{Call, CopyKind, Memcpy, Memory, Stream};

use super::Scene;
use crate::key::Key;
use crate::rank::memory::Arena;
use crate::rank::rig::Rig;

const SIZES: [usize; 12] =
    [1, 3, 17, 100, 257, 4095, 4097, 65_537, 300_001, (1 << 20) + 1, 2 << 20, (9 << 20) + 3];

/// More than a runtime's staging buffer holds, and more allocations than a fixed table does.
const HUGE: usize = (65 << 20) + 3;
const MANY_ALLOCATIONS: usize = 1100;

/// An allocation, and what it should hold.
struct Block {
    memory: Memory,
    expected: Vec<u8>,
}

/// Makes each copy on its stream, and waits for it.
struct Copier<'a> {
    rig: &'a Rig,
    stream: &'a Stream,
}

fn pattern(key: Key, bytes: usize) -> Vec<u8> {
    let mut pattern = key.bytes(251).repeat(bytes.div_ceil(251));
    pattern.truncate(bytes);
    pattern
}

/// Up to `most`, and often round or next to round.
fn length(key: Key, most: usize) -> usize {
    let round = 1 << key.at(0).below(1 + most.ilog2() as usize);
    let lengths =
        [round, round + 1, round - 1, 3 * round / 2, round + key.at(1).below(round), most];
    key.pick(&lengths).clamp(1, most)
}

impl Copier<'_> {
    fn copy(&self, kind: CopyKind, to: *mut u8, from: *const u8, bytes: usize) {
        self.enqueue(kind, to, from, bytes);
        self.rig.sync(self.stream);
    }

    fn enqueue(&self, kind: CopyKind, to: *mut u8, from: *const u8, bytes: usize) {
        self.rig.link.doing("copying", None);
        // SAFETY: each caller's ranges lie in an allocation or a vector, which outlives the sync.
        self.rig
            .link
            .must(unsafe { self.stream.copy(Memcpy::new(kind, to.cast(), from.cast(), bytes)) });
    }

    fn allocate(&self, bytes: usize, key: Key) -> Block {
        self.rig.link.doing("allocating memory", None);
        let memory = self.rig.link.must(self.rig.world.device().alloc(bytes));
        let block = Block { memory, expected: pattern(key, bytes) };
        self.copy(CopyKind::ToDevice, block.at(0), block.expected.as_ptr(), bytes);
        block
    }

    /// Copies `bytes` of what `source` holds, either from there or from the host.
    fn overwrite(
        &self,
        kind: CopyKind,
        (block, to): (&mut Block, usize),
        (source, from): (&Block, usize),
        bytes: usize,
    ) {
        let data = &source.expected[from..][..bytes];
        block.expected[to..][..bytes].copy_from_slice(data);
        let from = if kind == CopyKind::OnDevice { source.at(from) } else { data.as_ptr() };
        self.copy(kind, block.at(to), from, bytes);
    }

    /// Reads a part back, to `shift` bytes past an aligned address.
    fn check(&self, block: &Block, start: usize, bytes: usize, shift: usize) {
        const GUARD: u8 = 0x5a;
        let (expected, mut read) =
            (&block.expected[start..][..bytes], vec![GUARD; shift + bytes + 64]);
        self.copy(CopyKind::ToHost, read[shift..].as_mut_ptr(), block.at(start), bytes);
        let (size, actual) = (block.expected.len(), &read[shift..][..bytes]);
        if actual != expected {
            let place = start + actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
            self.rig.link.breach(format!(
                "after copies to, within and from an allocation of {size} bytes, byte {place} is wrong"
            ));
        } else if read[..shift].iter().chain(&read[shift + bytes..]).any(|&byte| byte != GUARD) {
            self.rig.link.breach(format!("a copy of {bytes} bytes to the host wrote outside them"));
        }
    }

    fn check_whole(&self, block: &Block, shift: usize) {
        self.check(block, 0, block.expected.len(), shift);
    }

    /// Two allocations of each size are filled. Then a part of each second one is overwritten,
    /// from the host or from the first, and all are read back.
    fn pairs(&self, sizes: &[usize], shift: usize, key: Key) {
        let pair = |(index, &bytes)| [0, 1].map(|it| self.allocate(bytes, key.at(index).at(it)));
        let mut pairs = Vec::from_iter(sizes.iter().enumerate().map(pair));
        for (index, [first, second]) in pairs.iter_mut().enumerate() {
            let kind = [CopyKind::OnDevice, CopyKind::ToDevice][(index + shift) % 2];
            let bytes = first.expected.len().saturating_sub(2 * shift + 1);
            self.overwrite(kind, (second, shift.min(bytes)), (first, 0), bytes);
        }
        pairs.iter().flatten().for_each(|block| self.check_whole(block, shift));
    }

    /// Copies that go by words treat the bytes before the first word and after the last one apart,
    /// and often only if both addresses are equally far from a word's start.
    fn alignments(&self, key: Key) {
        for most in [100, 5000, 70_000] {
            let [mut block, source] = [0, 1].map(|it| self.allocate(2 * most, key.at(most).at(it)));
            for (round, to) in (0..16).flat_map(|to| [to; 4]).enumerate() {
                let key = key.at(most).at(2 + round);
                let from = 16 * key.below(4) + if round % 4 < 3 { to } else { key.at(0).below(16) };
                let kind = if round % 4 == 2 { CopyKind::ToDevice } else { CopyKind::OnDevice };
                self.overwrite(kind, (&mut block, to), (&source, from), most - key.at(1).below(32));
                self.check_whole(&block, 0);
            }
        }
    }

    /// Each kind of copy, with one and a bit times each large power of two.
    fn doublings(&self, key: Key) {
        let [mut block, source] = [0, 1].map(|it| self.allocate(HUGE, key.at(it)));
        for power in 20..=HUGE.ilog2() as usize {
            let bytes = (1 << power) + key.at(power).below(1 << 19);
            let kinds = [CopyKind::OnDevice, CopyKind::ToDevice];
            for (shift, kind) in kinds.into_iter().enumerate() {
                self.overwrite(kind, (&mut block, 0), (&source, 2 * power + shift), bytes);
                self.check(&block, 0, bytes + 64, shift);
            }
        }
    }

    /// Allocates, copies and frees at random, with blocks of up to `most` bytes.
    fn churn(&self, steps: usize, most: usize, key: Key) {
        let mut blocks = Vec::new();
        for key in (0..steps).map(|step| key.at(step)) {
            if blocks.len() < 3 || blocks.len() < 12 && key.below(3) == 0 {
                blocks.push(self.allocate(length(key.at(0), most), key.at(1)));
                continue;
            }
            let mut block = blocks.swap_remove(key.at(2).below(blocks.len()));
            let source = &blocks[key.at(3).below(blocks.len())];
            let bytes = length(key.at(4), block.expected.len().min(source.expected.len()));
            let start = |block: &Block, key: Key| {
                let room = block.expected.len() - bytes;
                key.pick(&[0, room, key.at(0).below(room + 1), key.at(0).below(room + 1) & !63])
            };
            let (to, from) = (start(&block, key.at(5)), start(source, key.at(6)));
            let kind = key.at(7).pick(&[CopyKind::OnDevice, CopyKind::ToDevice]);
            self.overwrite(kind, (&mut block, to), (source, from), bytes);
            self.check(source, from, bytes, key.at(8).below(9));
            self.check_whole(&block, 0);
            blocks.extend((key.at(9).below(3) > 0).then_some(block));
        }
        blocks.iter().for_each(|block| self.check_whole(block, 0));
    }
}

impl Block {
    fn at(&self, offset: usize) -> *mut u8 {
        self.memory.as_ptr().cast::<u8>().wrapping_add(offset)
    }
}

impl Scene<'_> {
    /// The two ranks share the work.
    pub(super) fn copies(&self) {
        let (copier, key) =
            (Copier { rig: self.rig, stream: &self.rig.stream }, self.key.at(self.rig.rank));
        if self.rig.rank == 0 {
            [0, 1, 7].into_iter().for_each(|shift| copier.pairs(&SIZES, shift, key.at(shift)));
            let small = (0..MANY_ALLOCATIONS / 2).map(|it| length(key.at(it), 5000));
            copier.pairs(&Vec::from_iter(small), 0, key);
            copier.alignments(key);
        } else {
            copier.doublings(key);
        }
        copier.churn(400, 2 << 20, key);
    }

    /// A runtime may make a small copy at once, from the CPU. These are queued behind a call with
    /// a late peer, and behind a large copy to the same memory.
    pub(super) fn small_copies(&self, arena: &mut Arena) {
        const BYTES: usize = 1 << 20;
        let (rig, stream) = (self.rig, &self.rig.stream);
        let copier = Copier { rig, stream };
        let kinds = [
            (CopyKind::ToDevice, "to the device"),
            (CopyKind::OnDevice, "on the device"),
            (CopyKind::ToHost, "to the host"),
        ];
        for (round, (kind, direction)) in kinds.into_iter().flat_map(|kind| [kind; 2]).enumerate() {
            let [mut block, large, small] =
                [0, 1, 2].map(|it| copier.allocate(BYTES, self.key.at(round).at(it)));
            let [gate] = rig.place_each(arena, [self.image(Call::AllReduce, 1, round)]);
            rig.load([&gate]);
            let mut read = large.expected.clone();
            block.expected.clone_from(&large.expected);
            self.start_with_one_late_by(round, 8);
            rig.call(&gate, &rig.world, stream);
            copier.enqueue(CopyKind::OnDevice, block.at(0), large.at(0), BYTES);
            // Each starts where the one before it ends.
            for bytes in (0..=16).map(|power| 1 << power) {
                let (part, host) = (bytes..2 * bytes, read.as_mut_ptr().wrapping_add(bytes));
                let (to, from) = match kind {
                    CopyKind::ToHost => (host, block.at(bytes).cast_const()),
                    CopyKind::ToDevice => (block.at(bytes), small.expected[bytes..].as_ptr()),
                    _ => (block.at(bytes), small.at(bytes).cast_const()),
                };
                copier.enqueue(kind, to, from, bytes);
                if kind != CopyKind::ToHost {
                    block.expected[part.clone()].copy_from_slice(&small.expected[part]);
                }
            }
            rig.sync(stream);
            if kind != CopyKind::ToHost {
                copier.copy(CopyKind::ToHost, read.as_mut_ptr(), block.at(0), BYTES);
            }
            if let Some(place) = read.iter().zip(&block.expected).position(|(a, b)| a != b) {
                let bytes = 1 << place.max(1).ilog2();
                rig.link.breach(format!(
                    "a {bytes}-byte copy {direction} ran before the earlier work on its stream"
                ));
            }
        }
    }

    /// Several threads create streams, allocate, copy and record events at the same time.
    pub(super) fn memory_from_threads(&self) {
        let rig = self.rig;
        let work = |key: Key| {
            for round in 0..20 {
                let stream = rig.new_stream();
                Copier { rig, stream: &stream }.churn(20, 64 << 10, key.at(round));
                rig.link.doing("recording an event", None);
                let events = Vec::from_iter((0..20).map(|_| rig.link.must(stream.record())));
                events.iter().for_each(|event| rig.link.must(event.sync()));
            }
        };
        std::thread::scope(|scope| {
            (0..3).for_each(|thread| drop(rig.spawn(scope, move || work(self.key.at(thread)))));
        });
    }
}
