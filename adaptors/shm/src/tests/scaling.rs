//! What a call costs each rank at up to 128 ranks, in bytes and cache lines. `--nocapture` prints the
//! counts that `docs/shm.md` shows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use cclkit_adaptor::{Adaptor, Call, DType};

use super::collectives::describe;
use super::{Buffer, Rank, on_ranks};
use crate::traffic::{Access, NOTED};
use crate::tuning::{ALL_PAIRS_UP_TO, CELLS, MAX_WORLD_SIZE, SLOTS};

const LINE: usize = 64;

/// For one rank and one call.
#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    /// Read by copies and reductions.
    bytes: usize,
    /// Of other ranks' memory, read or written.
    lines: usize,
}

impl Rank<'_> {
    /// The mean of `calls` calls, whose larger buffer has `bytes`.
    fn cost(&self, kind: Call, bytes: usize, is_shared: bool, calls: usize) -> Cost {
        let blocks = if kind.has_block_per_rank() { self.ranks } else { 1 };
        let [send, recv] = [(); 2].map(|()| Buffer::new(&vec![0; bytes + LINE], is_shared));
        let [from, to] = [&send, &recv].map(|it| it.at(it.at(0).align_offset(LINE)));
        let mut call = describe(kind, bytes / blocks / 4, DType::F32);
        (call.send, call.recv) = (from, to);
        let own = self.comm.own_memory().into_iter();
        let own = Vec::from_iter(own.chain([from, to].map(|it| it.addr()..it.addr() + bytes)));

        let mut total = Cost::default();
        for _ in 0..calls {
            NOTED.set(Some(Vec::new()));
            match kind {
                Call::Barrier => self.device.barrier(&self.comm, &self.stream).unwrap(),
                _ => self.run(call).unwrap(),
            }
            let (mut signals, mut data) = (BTreeSet::new(), Vec::<Range<usize>>::new());
            for (access, range) in NOTED.take().unwrap() {
                total.bytes += if access == Access::Read { range.len() } else { 0 };
                if access == Access::Signal {
                    signals.insert(range.start / LINE);
                } else if !range.is_empty() && !own.iter().any(|it| it.contains(&range.start)) {
                    data.push(range.start / LINE..range.end.div_ceil(LINE));
                }
            }
            // A short payload lies in the line of its stamp.
            data.retain(|lines| !signals.contains(&lines.start));
            total.lines += signals.len() + data.iter().map(Range::len).sum::<usize>();
        }
        self.barrier.wait();
        Cost { bytes: total.bytes / calls, lines: total.lines.div_ceil(calls) }
    }
}

#[test]
fn a_ranks_bytes_and_shared_cache_lines_do_not_grow_with_the_square_of_the_ranks() {
    const LARGE: usize = 1 << 20;
    let rows = [
        (Call::Barrier, 0, false, CELLS),
        (Call::AllReduce, 8, false, CELLS),
        (Call::AllReduce, 16 << 10, false, 2 * SLOTS),
        (Call::AllReduce, LARGE, false, 2),
        (Call::AllReduce, LARGE, true, 2),
        (Call::Broadcast, LARGE, false, 2),
        (Call::AllGather, LARGE, false, 2),
        (Call::ReduceScatter, LARGE, false, 2),
        (Call::AllToAll, LARGE, false, 2),
    ];
    for ranks in [8, 32, MAX_WORLD_SIZE as usize] {
        let costs = Mutex::new(rows.map(|_| Vec::new()));
        on_ranks(ranks, |rank| {
            for (index, (kind, bytes, is_shared, calls)) in rows.into_iter().enumerate() {
                let cost = rank.cost(kind, bytes, is_shared, calls);
                costs.lock().unwrap()[index].push(cost);
            }
        });
        for ((kind, bytes, is_shared, _), costs) in rows.iter().zip(costs.into_inner().unwrap()) {
            let [moved, lines] = [|it: &Cost| it.bytes, |it: &Cost| it.lines].map(|of| {
                let counts = || costs.iter().map(of);
                (counts().sum::<usize>() / ranks, counts().max().unwrap())
            });
            let case = format!(
                "{kind} of {bytes} B, shared: {is_shared}, {ranks} ranks, (mean, most): \
                 {moved:?} bytes, {lines:?} lines"
            );
            println!("{case}");
            let data_lines = bytes.div_ceil(LINE);
            assert!(lines.0 > 0 && lines.1 <= 2 * data_lines + 5 * ranks, "{case}");
            if ranks > ALL_PAIRS_UP_TO {
                assert!(moved.0 <= 4 * bytes, "{case}");
                assert!(lines.0 <= 5 * data_lines + 10, "{case}");
            }
        }
    }
}
