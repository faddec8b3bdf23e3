//! Where a rank's input and output lie, and where each part of the output comes from. All numbers
//! are elements.

use cclkit::Collective;

use crate::Benchmark;
use crate::plan::Point;

/// A part of the output, and the part of an input that it must equal.
pub(crate) struct Run {
    pub(crate) at: usize,
    pub(crate) len: usize,
    /// The rank whose input it is; `None` for the reduction of all inputs.
    pub(crate) source: Option<usize>,
    pub(crate) from: usize,
}

pub(crate) struct Layout {
    pub(crate) send_len: usize,
    pub(crate) recv_len: usize,
    /// Where the input and the output start in one buffer, if the call has such a form.
    pub(crate) in_place: Option<(usize, usize)>,
    pub(crate) output: Vec<Run>,
}

impl Layout {
    pub(crate) fn new(benchmark: Benchmark, point: Point, rank: usize, ranks: usize) -> Self {
        use Benchmark::*;
        let Point { count, root, dtype, .. } = point;
        let shape =
            Collective::new(benchmark.call(), std::ptr::null(), std::ptr::null_mut(), count, dtype)
                .with_root(root);
        let (sends, recvs) = match benchmark {
            AllToAllV => (ranks, ranks),
            _ => (shape.send_blocks(rank, ranks), shape.recv_blocks(rank, ranks)),
        };
        let ours = if matches!(benchmark, ReduceScatter | AllToAll | AllToAllV | Scatter) {
            rank
        } else {
            0
        };
        let run = |block| Run {
            at: block * count,
            len: if benchmark == AllToAllV && (rank + block) % 2 == 1 { count / 2 } else { count },
            source: match benchmark {
                AllReduce | Reduce | ReduceScatter | Barrier => None,
                Broadcast | Scatter => Some(root),
                AllGather | Gather | AllToAll | AllToAllV => Some(block),
                SendRecv => Some((rank + ranks - 1) % ranks),
            },
            from: ours * count,
        };
        let in_place = match benchmark {
            AllToAll | AllToAllV | SendRecv | Barrier => None,
            AllGather | Gather => Some((rank * count, 0)),
            AllReduce | Reduce | Broadcast | ReduceScatter | Scatter => Some((0, ours * count)),
        };
        Self {
            send_len: sends * count,
            recv_len: recvs * count,
            in_place,
            output: (0..recvs).map(run).collect(),
        }
    }

    /// The elements that a buffer needs on any rank, and those of them that the busiest rank moves.
    pub(crate) fn extent(benchmark: Benchmark, point: Point, ranks: usize) -> (usize, usize) {
        let root = Self::new(benchmark, point, point.root, ranks);
        let span = root.send_len.max(root.recv_len);
        let moved = root.output.iter().map(|run| run.len).sum();
        (span, if benchmark == Benchmark::AllToAllV { moved } else { span })
    }
}
