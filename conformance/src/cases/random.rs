//! Calls whose arguments are all drawn together, for bugs that need several conditions at once.
//!
//! The draws do not depend on the seed, so every run has the same ids.

use cclkit_adaptor::{Call, DType, Op};

use super::{Level, Offset, Operation, Traffic, Values, call_name};
use crate::key::Key;

/// Powers of two, in bytes of a block.
const SMALLEST: u32 = 3;
const LARGEST: u32 = 23;
/// The other results cases are dense below this one.
const FIRST_SPARSE: u32 = 9;

/// What one call may cost in one doubling of size: cases, and bytes on all ranks together.
const MOST_CASES: usize = 3;
const MOST_BYTES: usize = 10 << 20;
/// On one rank. More would take a larger allocation, whose fresh pages are slow.
const LARGEST_FOOTPRINT: usize = 19 << 20;

/// Training's dtypes come twice, since libraries have the most kernels for those.
const MORE_DTYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];
const MORE_OPS: [Op; 3] = [Op::Sum, Op::Sum, Op::Avg];

/// The cases of `call` on `ranks` ranks, from small to large.
pub(super) fn cases(level: Level, call: Call, ranks: usize) -> Vec<Operation> {
    let weight = [0, 1, 8][level as usize] * if call.reduces() { 3 } else { 1 };
    let mut cases = Vec::new();
    for power in SMALLEST..=LARGEST {
        let key = Key::of(power.into(), call_name(call)).at(ranks);
        let bytes = ranks * Operation::new(call, DType::U8, ranks, 3 << power >> 1).footprint();
        // The last case of a costly doubling is drawn by chance.
        let affordable = (weight * MOST_BYTES + key.below(bytes)) / bytes;
        let draw = |index| Draw { key, index }.operation(call, ranks, power);
        let wanted = if power < FIRST_SPARSE { weight } else { weight * MOST_CASES };
        cases.extend((0..affordable.min(wanted)).map(draw));
    }
    cases.retain(|it| it.is_possible() && (ranks <= 2 || it.footprint() <= LARGEST_FOOTPRINT));
    cases
}

/// One of the cases of a doubling.
#[derive(Clone, Copy)]
struct Draw {
    key: Key,
    index: usize,
}

impl Draw {
    /// No item comes again in the doubling before all have come.
    fn pick<T: Copy>(self, argument: usize, items: &[T]) -> T {
        let key = self.key.at(argument).at(self.index / items.len());
        let mut order = Vec::from_iter(0..items.len());
        order.sort_by_key(|&item| key.at(item).bits());
        items[order[self.index % items.len()]]
    }

    fn operation(self, call: Call, ranks: usize, power: u32) -> Operation {
        let dtype = self.pick(0, &[DType::KNOWN, &MORE_DTYPES].concat());
        let mut patterns = Traffic::of(call).to_vec();
        patterns.retain(|&traffic| traffic != Traffic::Many);
        let is_aligned = self.pick(1, &[true, false]);
        let drawn = Operation {
            op: self.pick(2, &[Op::KNOWN, &MORE_OPS].concat()),
            root: self.pick(3, &Vec::from_iter(0..ranks)),
            in_place: self.pick(4, &[true, false]),
            apart_on_odd_ranks: self.pick(5, &[true, false, false, false]),
            offset: if is_aligned { Offset::Aligned } else { self.pick(6, &Offset::ALL[1..]) },
            // These take the least memory.
            traffic: if power < 20 { self.pick(7, &patterns) } else { patterns[0] },
            ..Operation::new(call, dtype, ranks, self.count(power, dtype, ranks))
        }
        .legal();
        let values = self.pick(8, &[drawn.values_that_apply(), &[Values::Exact]].concat());
        Operation { values, ..drawn }
    }

    /// Chunks and vectors divide some counts, leave one element over or short of others, and
    /// leave anything of the rest.
    fn count(self, power: u32, dtype: DType, ranks: usize) -> usize {
        let key = self.key.at(9).at(self.index);
        let least = ((1_usize << power) / dtype.size()).max(1);
        let any = least + key.at(0).below(least);
        let round = least + least / 4 * key.at(1).below(4);
        match self.pick(10, &[0, 1, 2, 3, 4, 5, 6]) {
            0 => round,
            1 => round + 1,
            2 => (round - 1).max(1),
            3 => any.next_multiple_of(ranks * (least / 8).max(1)),
            4 => any.next_multiple_of(least.min(2 << key.at(2).below(6))),
            _ => any,
        }
    }
}
