//! Holds each schedule to its row of the table in `docs/routes.md`, up to 64 ranks.

use super::model::Model;
use super::results::{check, shape};
use super::{batching, folding, required};
use crate::{Call, Capabilities, DType, Op};

const REGION: usize = 16 << 10;

/// The letters of the formulas.
#[derive(Clone, Copy)]
struct Letters {
    w: usize,
    s: usize,
    c: usize,
}

/// A formula as the docs print it, and its value.
type Formula = (&'static str, fn(Letters) -> usize);

const S: Formula = ("S", |it| it.s);
const TWO_S: Formula = ("2S", |it| 2 * it.s);
const PEERS_S: Formula = ("(W − 1)S", |it| (it.w - 1) * it.s);
const W_S: Formula = ("WS", |it| it.w * it.s);
const S_LOG_W: Formula = ("S⌈log₂ W⌉", |it| it.s * log2(it.w));
const TWO_SHARES: Formula = ("2S(W − 1)/W", |it| 2 * it.s * (it.w - 1) / it.w);
const ONE: Formula = ("1", |_| 1);
const C: Formula = ("C", |it| it.c);
const W: Formula = ("W", |it| it.w);
const PEERS: Formula = ("W − 1", |it| it.w - 1);
const PEERS_C: Formula = ("(W − 1)C", |it| (it.w - 1) * it.c);
const TWO_W: Formula = ("2W", |it| 2 * it.w);
const TWO_W_C: Formula = ("2WC", |it| 2 * it.w * it.c);
const LOG_W: Formula = ("⌈log₂ W⌉", |it| log2(it.w));
const CHAIN: Formula = ("W + 2C − 3", |it| it.w + 2 * it.c - 3);
const FULL_CHAIN: Formula = ("W + C − 2", |it| it.w + it.c - 2);
const TWO_CHAINS: Formula = ("2(W + 2C − 3)", |it| 2 * (it.w + 2 * it.c - 3));
const UP_AND_DOWN: Formula = ("2(W − 1)", |it| 2 * (it.w - 1));
const TWO_TRADES: Formula = ("4W⌈C/W⌉", |it| 4 * it.w * it.c.div_ceil(it.w));
const TWO_BATCHES: Formula = ("2⌈C/W⌉", |it| 2 * it.c.div_ceil(it.w));

fn log2(ranks: usize) -> usize {
    ranks.next_power_of_two().ilog2() as usize
}

/// What a row's calls are cut into, which also decides the sizes that it is tried at.
#[derive(Clone, Copy)]
enum Chunk {
    /// Not cut, and no larger than this share of a region.
    UpTo(usize),
    Chain,
    /// As `Chain`, for calls of more than one chunk.
    LongChain,
    Share,
    /// As `Share`, for calls of more than one chunk.
    ManyShares,
    /// A region's worth of all blocks together.
    Region,
}

struct Row {
    label: &'static str,
    capabilities: Capabilities,
    call: Call,
    dtype: DType,
    chunk: Chunk,
    /// Bytes per rank, steps without `batch`, and steps with it.
    formulas: [Formula; 3],
}

fn rows() -> Vec<Row> {
    let row = |label, capabilities, call, dtype, chunk, formulas| Row {
        label,
        capabilities,
        call,
        dtype,
        chunk,
        formulas,
    };
    let plain =
        |label, call, chunk, formulas| row(label, required(), call, DType::F32, chunk, formulas);
    let folded = |label, call, chunk, formulas| {
        row(label, folding(required()), call, DType::I32, chunk, formulas)
    };
    let emulated =
        |label, call, chunk, formulas| row(label, required(), call, DType::I32, chunk, formulas);
    let reducing = required().reduces(&[Call::Reduce], &[DType::F32], &[Op::Sum]);
    let small = Chunk::UpTo(64);
    vec![
        plain("all_gather | direct", Call::AllGather, small, [PEERS_S, TWO_W, ONE]),
        plain("all_to_all | direct", Call::AllToAll, small, [PEERS_S, TWO_W, ONE]),
        plain("gather | direct", Call::Gather, small, [PEERS_S, PEERS, ONE]),
        plain("scatter | direct", Call::Scatter, small, [PEERS_S, PEERS, ONE]),
        plain("broadcast | tree", Call::Broadcast, Chunk::UpTo(4), [S_LOG_W, LOG_W, LOG_W]),
        plain("broadcast | chain", Call::Broadcast, Chunk::LongChain, [S, CHAIN, FULL_CHAIN]),
        folded("reduce | chain with `reduce_local`", Call::Reduce, Chunk::Chain, [S, CHAIN, CHAIN]),
        plain("reduce | `all_reduce`", Call::Reduce, Chunk::Region, [S, C, C]),
        emulated("reduce | gather, on the host", Call::Reduce, Chunk::Share, [PEERS_S, PEERS_C, C]),
        folded(
            "reduce_scatter | direct with `reduce_local`",
            Call::ReduceScatter,
            Chunk::Share,
            [PEERS_S, TWO_W_C, C],
        ),
        row(
            "reduce_scatter | `reduce`",
            reducing,
            Call::ReduceScatter,
            DType::F32,
            small,
            [W_S, W, W],
        ),
        plain("reduce_scatter | `all_reduce`", Call::ReduceScatter, Chunk::Region, [W_S, C, C]),
        emulated(
            "reduce_scatter | direct, on the host",
            Call::ReduceScatter,
            Chunk::Share,
            [PEERS_S, TWO_W_C, C],
        ),
        folded(
            "all_reduce | reduce, then broadcast",
            Call::AllReduce,
            Chunk::LongChain,
            [TWO_S, TWO_CHAINS, TWO_CHAINS],
        ),
        emulated(
            "all_reduce | one chunk, on the host",
            Call::AllReduce,
            small,
            [PEERS_S, UP_AND_DOWN, UP_AND_DOWN],
        ),
        emulated(
            "all_reduce | shares, on the host",
            Call::AllReduce,
            Chunk::ManyShares,
            [TWO_SHARES, TWO_TRADES, TWO_BATCHES],
        ),
    ]
}

/// Block sizes to try, each with its number of chunks.
fn sizes(row: &Row, model: &Model) -> Vec<(usize, usize)> {
    let (share, ranks) = (|parts| model.scratch().share(parts), model.ranks);
    let multiples = |bytes: usize, counts: &[usize]| {
        counts.iter().map(|&count| (count * bytes, count)).collect()
    };
    match row.chunk {
        Chunk::UpTo(parts) => vec![(4, 1), (share(parts), 1)],
        Chunk::Chain => multiples(share(4), &[1, 3]),
        Chunk::LongChain => multiples(share(4), &[2, 3]),
        Chunk::Share => multiples(share(ranks), &[1, 2]),
        Chunk::ManyShares => multiples(share(ranks), &[ranks, 2 * ranks]),
        Chunk::Region if row.call == Call::Reduce => multiples(REGION, &[1, 2]),
        Chunk::Region => [1, 2].map(|count| (count * share(ranks), count)).into(),
    }
}

#[test]
fn bytes_and_steps_keep_to_their_formulas_up_to_64_ranks() {
    for (row, ranks) in
        rows().iter().flat_map(|row| [2, 3, 4, 5, 7, 8, 16, 33, 64].map(|ranks| (row, ranks)))
    {
        let [bytes, sorted, batched] = row.formulas;
        for (capabilities, steps) in
            [(row.capabilities.clone(), sorted), (batching(row.capabilities.clone()), batched)]
        {
            let model = Model { capabilities, ranks, region_bytes: REGION };
            for (s, c) in sizes(row, &model) {
                let root = if row.call.has_root() { ranks / 2 } else { 0 };
                let cost = check(&model, shape(row.call, s / 4, row.dtype).with_root(root), false);
                let (letters, label) = (Letters { w: ranks, s, c }, row.label);
                let context = format!("{label}, W = {ranks}, S = {s}, C = {c}: {cost:?}");
                assert!(cost.steps <= steps.1(letters), "steps are over {} for {context}", steps.0);
                assert!(cost.steps <= 2 * ranks * c, "over 2W steps per chunk for {context}");
                assert!(cost.bytes <= bytes.1(letters), "bytes are over {} for {context}", bytes.0);
                assert_eq!(cost.host_bytes > 0, label.ends_with("on the host"), "{context}");
            }
        }
    }
}

#[test]
fn a_barrier_is_one_all_reduce_of_one_element() {
    let model = Model { capabilities: required(), ranks: 64, region_bytes: REGION };
    let cost = model.run(|schedule| schedule.barrier());
    assert_eq!((cost.steps, cost.bytes), (1, 4));
}

#[test]
fn the_docs_print_these_formulas() {
    let docs =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/routes.md"))
            .unwrap();
    for Row { label, formulas: [bytes, sorted, batched], .. } in rows() {
        let (start, end) =
            (format!("| {label} |"), format!("| {} | {} | {} |", bytes.0, sorted.0, batched.0));
        assert!(
            docs.lines().any(|line| line.starts_with(&start) && line.ends_with(&end)),
            "{start} … {end}"
        );
    }
}
