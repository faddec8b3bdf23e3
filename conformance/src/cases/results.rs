//! Which results cases each level holds.
//!
//! The list for one world size depends on nothing else, so `--ranks` only ever picks a part of it.

use cclkit_adaptor::{Call, DType, Op};

use super::{CALLS, Level, Offset, Operation, Traffic, Values};
use crate::key::Key;

/// The commonest first, so that the first failure is the easiest to read.
const DTYPES: [DType; DType::KNOWN.len()] = {
    use DType::*;
    let first = [F32, I32, BF16, F16, F64, I64, U32, U64, I8, U8, F8E4M3, F8E5M2];
    let mut all: [DType; DType::KNOWN.len()] = *DType::KNOWN.first_chunk().unwrap();
    all.split_at_mut(first.len()).0.copy_from_slice(&first);
    all
};

/// The other offsets come only in [`Plan::placements`] and in the random cases.
const OFFSETS: &[Offset] = Offset::ALL.split_at(7).0;

/// Band `k` holds blocks of 4ᵏ to 4ᵏ⁺¹ bytes. The last ends at 16 MiB.
const BANDS: usize = 12;

/// The bands below this one cost next to nothing.
const FIRST_COSTLY_BAND: usize = 8;

/// The cases of `call` on `ranks` ranks. Some may be repeated.
pub(super) fn cases(level: Level, call: Call, ranks: usize) -> Vec<Operation> {
    let plan = Plan { call, ranks };
    let mut cases = plan.every_dtype_and_op(|case| case);
    let essential = if ranks == 3 { cases.len() } else { 0 };
    cases.extend(plan.roots());
    cases.extend(plan.patterns());
    cases.extend(plan.special_values());
    cases.extend(plan.every_dtype_and_op(|case| Operation { in_place: true, ..case }));
    cases.extend(plan.every_dtype_and_op(|case| Operation { offset: Offset::Mixed, ..case }));
    cases.extend(plan.offsets());
    cases.extend(plan.placements());
    cases.extend(plan.small_counts());
    cases.extend(plan.bands(level));
    cases.extend(plan.large_counts());
    cases.extend(plan.large_reductions());
    cases.extend(plan.round_chunks());
    cases.extend(plan.tails_on_one_rank());
    if level == Level::Full {
        cases.extend(plan.past_32_bits());
    }
    let is_quick = |index: usize, case: &Operation| {
        // Libraries often truncate their 16-bit sums.
        let tests_rounding = (call, ranks, case.op) == (Call::AllReduce, 2, Op::Sum)
            && case.values == Values::Rounding
            && case.dtype.size() == 2;
        index < essential
            || tests_rounding
            || case.footprint() < 4 << 20 && Key::of(0, &case.to_string()).below(5) == 0
    };
    let legal = cases.into_iter().map(Operation::legal).filter(Operation::is_possible);
    legal
        .enumerate()
        .filter(|(index, case)| level > Level::Quick || is_quick(*index, case))
        .map(|(_, case)| case)
        .collect()
}

/// Every dtype and op, every pattern, and what the quick level would hold.
pub(super) fn sample(call: Call, ranks: usize) -> Vec<Operation> {
    let plan = Plan { call, ranks };
    let plain = [plan.every_dtype_and_op(|case| case), plan.patterns()].concat();
    plain.into_iter().map(Operation::legal).chain(cases(Level::Quick, call, ranks)).collect()
}

fn turn<T: Copy>(items: &[T], index: usize) -> T {
    items[index % items.len()]
}

/// A count low in the band, so that it is cheap, and that three blocks lie in the band too.
fn count_in_band(band: usize, dtype: DType) -> usize {
    let start = 1_usize << (2 * band);
    let count = (start + (start / 16).max(start.min(8))) / dtype.size();
    if band < 2 { count.max(1) } else { count | 1 }
}

#[derive(Clone, Copy)]
struct Plan {
    call: Call,
    ranks: usize,
}

impl Plan {
    fn ops(self) -> &'static [Op] {
        if self.call.reduces() { Op::KNOWN } else { &[Op::Sum] }
    }

    /// Differs between calls and world sizes, so that what is taken in turn pairs up differently.
    fn phase(self) -> usize {
        let alike = |call: &&Call| call.reduces() || !self.call.reduces();
        CALLS.iter().filter(alike).take_while(|&&call| call != self.call).count() + 3 * self.ranks
    }

    /// A case whose op, root and count follow `index`.
    fn case(self, dtype: DType, index: usize) -> Operation {
        let count = turn(&[37, 64, 101, 19, 259, 48, 1031], index + self.phase());
        let plain = Operation::new(self.call, dtype, self.ranks, count);
        Operation { op: turn(self.ops(), index), root: index, ..plain }
    }

    fn every_dtype_and_op(self, vary: impl Fn(Operation) -> Operation) -> Vec<Operation> {
        let mut cases = Vec::new();
        for (row, &op) in self.ops().iter().enumerate() {
            for (column, dtype) in DTYPES.into_iter().enumerate() {
                let index = row + column;
                cases.push(vary(Operation { op, ..self.case(dtype, index) }));
            }
        }
        cases
    }

    fn roots(self) -> Vec<Operation> {
        let roots = if self.call.has_root() { 0..self.ranks } else { 0..0 };
        let with_root = |root| {
            let case = move |(index, dtype)| Operation { root, ..self.case(dtype, index + root) };
            DTYPES.into_iter().enumerate().map(case)
        };
        roots.flat_map(with_root).collect()
    }

    fn patterns(self) -> Vec<Operation> {
        let mut cases = Vec::new();
        for (row, &traffic) in Traffic::of(self.call).iter().enumerate().skip(1) {
            let counts =
                if traffic == Traffic::Many { &[257][..] } else { &[1, 6, 257, 4099, 70_001] };
            for (column, &count) in counts.iter().enumerate() {
                let dtype = turn(&DTYPES, 5 * row + column + self.phase());
                let offset = turn(&[Offset::Aligned, Offset::Mixed], row + column + self.ranks);
                cases.push(Operation { traffic, count, offset, ..self.case(dtype, 0) });
            }
        }
        cases
    }

    /// Short and long, since libraries change their algorithm with the size.
    fn special_values(self) -> Vec<Operation> {
        let mut cases = Vec::new();
        for (index, case) in self.every_dtype_and_op(|case| case).into_iter().enumerate() {
            for &values in &case.values_that_apply()[1..] {
                cases.push(Operation { values, ..case });
                let is_common = self.call == Call::AllReduce || !self.call.reduces() && index < 3;
                if is_common && case.op == Op::Sum {
                    let count = turn(&[3, 9001, 70_001], index + self.ranks);
                    cases.push(Operation { values, count, in_place: index % 2 == 0, ..case });
                }
            }
        }
        cases
    }

    fn offsets(self) -> Vec<Operation> {
        let offsets = &OFFSETS[1..];
        let case = |index: usize| Operation {
            offset: turn(offsets, index),
            in_place: index >= offsets.len(),
            ..self.case(turn(&DTYPES, index + self.phase()), index + index / 6 + self.phase())
        };
        let others = (0..2 * offsets.len()).map(case);
        let by_root = (0..self.ranks)
            .filter(|_| self.call.has_root())
            .map(|root| Operation { root, ..case(root + self.phase()) });
        others.chain(by_root).collect()
    }

    /// Buffers that touch, and ranks that differ in whether the call is in place.
    fn placements(self) -> Vec<Operation> {
        let mut cases = Vec::new();
        for (index, count) in [64, 4099, 70_000].into_iter().enumerate() {
            let case = Operation { count, ..self.case(turn(&DTYPES, index + self.phase()), index) };
            let traffic =
                if self.call == Call::AllToAllV { case.traffic } else { Traffic::Several };
            cases.extend([
                Operation { offset: Offset::Adjacent, traffic, ..case },
                Operation { offset: Offset::Even, ..case },
                Operation { in_place: true, apart_on_odd_ranks: true, ..case },
            ]);
        }
        cases.retain(|_| self.ranks <= 4);
        cases
    }

    /// Zero, fewer than the ranks, and both sides of each power of two up to 2¹³.
    fn small_counts(self) -> Vec<Operation> {
        let around_powers = (4..=13).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
        let mut cases = Vec::new();
        for (index, count) in (0..=9).chain(around_powers).enumerate() {
            let index = index + self.phase();
            let case = Operation { count, ..self.case(turn(&DTYPES, index), index) };
            let (in_place, offset) = (index.is_multiple_of(2), turn(OFFSETS, index));
            cases.push(Operation { in_place, offset, ..case });
            if count <= self.ranks + 1 {
                cases.extend([case, Operation { in_place: true, ..case }]);
            }
            if self.call.has_root() && self.ranks > 4 {
                cases.push(Operation { root: index + 4, ..case });
            }
        }
        cases
    }

    /// Pairs each size band with each dtype, op, world size and root, in place and misaligned.
    ///
    /// Two and three ranks share what is costly. Larger worlds add only the roots that are new.
    fn bands(self, level: Level) -> Vec<Operation> {
        let mut cases = Vec::new();
        for band in 0..BANDS {
            let case = |dtype: DType, index: usize| {
                let case =
                    Operation { count: count_in_band(band, dtype), ..self.case(dtype, index) };
                // A bound would let an error in the last bit through.
                if case.is_exact() { case } else { Operation { op: Op::Sum, ..case } }
            };
            let fits = DTYPES.into_iter().filter(|dtype| band > 0 || dtype.size() <= 2);
            let fitting: Vec<_> = fits.collect();
            let any = |index: usize| case(turn(&fitting, index + self.phase()), index);
            let is_small_world = matches!(self.ranks, 2 | 3);
            let is_cheap = band < FIRST_COSTLY_BAND;

            let halves = <[_; 2]>::from(DTYPES.split_at(DTYPES.len() / 2));
            let dtypes = match level {
                _ if is_small_world && is_cheap => &DTYPES[..],
                Level::Full if band < BANDS - 1 => &DTYPES[..],
                _ if is_small_world => halves[self.ranks - 2],
                _ => &[],
            };
            cases
                .extend(dtypes.iter().enumerate().map(|(index, &dtype)| case(dtype, index + band)));
            if band == 0 {
                cases.extend((0..6).map(any));
            }
            let first_new_root = if self.ranks == 8 { 5 } else { self.ranks - 1 };
            if self.call.has_root() && !is_small_world {
                let roots = if is_cheap { 0 } else { first_new_root }..self.ranks;
                cases.extend(roots.map(|root| Operation { root, ..any(band + root) }));
            } else if !is_small_world {
                cases.push(any(band));
            }
            if is_cheap || self.ranks == 2 + band % 2 {
                let in_place = Operation { in_place: true, ..any(band + 1) }.legal();
                cases.extend(in_place.in_place.then_some(in_place));
                cases.push(Operation { offset: Offset::Mixed, ..any(band + 2) });
            }
        }
        cases
    }

    /// The powers of two from 2¹⁴ up to 16 MiB: every side for all_reduce, and one for the rest.
    fn large_counts(self) -> Vec<Operation> {
        let mut cases = Vec::new();
        for power in (14..=24).filter(|_| self.ranks == 2) {
            let index = power + self.phase();
            let dtype =
                if power <= 18 { turn(&DTYPES, index) } else { turn(&DTYPES[8..10], index) };
            let sides = match self.call {
                Call::AllReduce => 0..3,
                _ if power == 24 => 1..2,
                _ => index % 3..index % 3 + 1,
            };
            let counts = sides.map(|side| (1 << power) - 1 + side);
            cases.extend(counts.map(|count| Operation { count, ..self.case(dtype, index) }));
        }
        cases
    }

    /// The kernels for large buffers are often other ones, for each dtype and op. Two ranks try
    /// them all, and three the dtypes of training with each kind of value.
    fn large_reductions(self) -> Vec<Operation> {
        let mut cases = Vec::new();
        for (index, case) in self.every_dtype_and_op(|case| case).into_iter().enumerate() {
            let of_bytes =
                |bytes: usize| Operation { count: bytes / case.dtype.size() + 3, ..case };
            let is_training = [DType::F32, DType::BF16, DType::F16].contains(&case.dtype)
                && [Op::Sum, Op::Avg, Op::Max].contains(&case.op);
            let large = of_bytes(if self.call == Call::AllReduce { 4 << 20 } else { 1 << 20 });
            match self.ranks {
                2 => cases
                    .extend([of_bytes(256 << 10), Operation { in_place: index % 2 == 0, ..large }]),
                3 if is_training => {
                    let special = &case.values_that_apply()[1..];
                    cases.extend(special.iter().map(|&values| Operation { values, ..large }));
                }
                _ => {}
            }
        }
        cases.retain(|_| self.call.reduces());
        cases
    }

    /// Each rank's share is exactly a power of two, so that the last chunk of a pipeline is full.
    fn round_chunks(self) -> Vec<Operation> {
        let shares = if self.call.splits_input() || self.call.gathers() { 1 } else { self.ranks };
        let case = |power: usize| {
            let dtype = turn(&DTYPES[..4], power + self.phase());
            let count = (shares << power) / dtype.size();
            Operation { count, op: Op::Sum, ..self.case(dtype, power) }
        };
        let largest = match self.ranks {
            2 => 23,
            3 | 4 => 20,
            _ => 18,
        };
        (4..=largest).filter(|_| self.ranks > 1).map(case).collect()
    }

    /// A lone rank often has a kernel of its own, which shares the elements out among its blocks.
    /// These counts leave a few over.
    fn tails_on_one_rank(self) -> Vec<Operation> {
        let mut cases = Vec::new();
        for (row, &op) in self.ops().iter().enumerate() {
            for (column, (bytes, over)) in [(16 << 10, 1), (1 << 20, 5)].into_iter().enumerate() {
                for dtype in [DType::F32, turn(&DTYPES, 2 * row + column + self.phase())] {
                    let count = bytes / dtype.size() + over;
                    cases.push(Operation { op, count, ..self.case(dtype, 0) });
                }
            }
        }
        cases.retain(|_| self.ranks == 1 && self.call.reduces());
        cases
    }

    /// Offsets past 2 GiB, and counts past 2³¹ and 2³².
    fn past_32_bits(self) -> Vec<Operation> {
        let sizes = [(DType::F32, (1 << 29) + 1027), (DType::U8, (1 << 31) + 1027)];
        let past_unsigned = (self.call == Call::AllReduce).then_some((DType::U8, (1 << 32) + 1027));
        let case = |(dtype, count)| {
            let case = Operation::new(self.call, dtype, self.ranks, count);
            let has_two_blocks = case.footprint() > 2 * case.block_bytes();
            let count = if has_two_blocks && dtype == DType::F32 { count / 2 } else { count };
            Operation { count, in_place: true, root: 1, ..case }
        };
        sizes.into_iter().chain(past_unsigned).filter(|_| self.ranks == 2).map(case).collect()
    }
}
