//! The calls, dtypes and ops of training, in every doubling of size up to 128 MiB.
//!
//! Libraries choose an algorithm by all of these and the world size together, so pairs of
//! conditions are not enough here.

use cclkit_adaptor::{Call, DType, Op};

use super::{Level, Offset, Operation};
use crate::key::Key;

const DTYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

/// What carries gradients.
const GRADIENTS: [(Call, Op); 4] = [
    (Call::AllReduce, Op::Sum),
    (Call::AllReduce, Op::Avg),
    (Call::ReduceScatter, Op::Sum),
    (Call::ReduceScatter, Op::Avg),
];
/// What carries weights, activations and tokens.
const MOVES: [Call; 6] =
    [Call::AllGather, Call::Broadcast, Call::AllToAll, Call::AllToAllV, Call::Send, Call::Batch];
/// What carries statistics, and gradients under other settings.
const RARER: [(Call, Op); 3] =
    [(Call::AllReduce, Op::Max), (Call::ReduceScatter, Op::PreMulSum), (Call::Reduce, Op::Sum)];

/// Powers of two, in bytes of a call's larger buffer.
const SMALLEST: u32 = 5;
const LARGEST_CHEAP: u32 = 21;
const LARGEST_OF_MANY_RANKS: u32 = 25;
const LARGEST: u32 = 27;

/// The default size of DDP's buckets.
const BUCKET: usize = 25 << 20;

/// From small to large. Some may be repeated.
pub(super) fn cases(level: Level, ranks: usize) -> Vec<Operation> {
    let mut cases = Vec::new();
    for power in (SMALLEST..=LARGEST).filter(|_| level > Level::Quick) {
        let moves = MOVES.map(|call| (call, Op::Sum));
        for (row, &(call, op)) in GRADIENTS.iter().chain(&moves).chain(&RARER).enumerate() {
            for (column, dtype) in DTYPES.into_iter().enumerate() {
                let case = in_doubling(power, call, dtype, op, ranks);
                let has_turn = (row + ranks + power as usize) % DTYPES.len() == column;
                let is_standard = match (ranks, power <= LARGEST_CHEAP) {
                    (1, _) => false,
                    (2, true) => true,
                    (2, false) => row < GRADIENTS.len() || !call.reduces() && has_turn,
                    (3 | 4 | 8, false) if power == LARGEST_OF_MANY_RANKS => {
                        has_turn && op == Op::Sum && call != Call::Send
                    }
                    (_, is_cheap) => is_cheap && has_turn,
                };
                cases.extend(is_standard.then_some(case));
                if level == Level::Full {
                    cases.extend(every_placement(case));
                }
            }
        }
        if power == LARGEST - 1 && ranks == 2 {
            let rooted = [Call::Reduce, Call::Gather, Call::Scatter];
            cases.extend(rooted.map(|call| in_doubling(power, call, DType::F32, Op::Sum, ranks)));
        }
        if power == BUCKET.ilog2() && (ranks == 2 || level == Level::Full) {
            cases.extend(buckets(ranks));
        }
    }
    cases.into_iter().map(Operation::legal).filter(Operation::is_possible).collect()
}

/// Just above the power of two. Half are round and aligned, as libraries' fastest paths demand.
fn in_doubling(power: u32, call: Call, dtype: DType, op: Op, ranks: usize) -> Operation {
    let bytes = (1_usize << power) + (1 << (power - 4).min(16));
    let has_block_per_rank = call.splits_input() || call.gathers() || call == Call::AllToAllV;
    let count = bytes.div_ceil(dtype.size() * if has_block_per_rank { ranks } else { 1 });
    let plain = Operation { op, ..Operation::new(call, dtype, ranks, count) };
    let key = Key::of(0, &plain.to_string());
    let (count, offset) = match key.at(0).below(4) {
        0 => (count | 1, Offset::Mixed),
        1 => (count | 1, Offset::Aligned),
        _ => (count, Offset::Aligned),
    };
    let (in_place, root) = (key.at(1).below(2) == 0, key.at(2).below(ranks));
    Operation { count, offset, in_place, root, ..plain }
}

fn every_placement(case: Operation) -> impl Iterator<Item = Operation> {
    let with_offset = |offset| [false, true].map(|in_place| Operation { in_place, offset, ..case });
    [Offset::Aligned, Offset::Mixed].map(with_offset).into_iter().flatten()
}

fn buckets(ranks: usize) -> impl Iterator<Item = Operation> {
    let bucket = move |dtype: DType, op| {
        let plain = Operation::new(Call::AllReduce, dtype, ranks, BUCKET / dtype.size());
        Operation { op, in_place: true, ..plain }
    };
    DTYPES.into_iter().flat_map(move |dtype| [Op::Sum, Op::Avg].map(|op| bucket(dtype, op)))
}
