//! What to measure, and how.

use cclkit::{Call, DType, Error, Op, Result};
use serde::{Deserialize, Serialize};

/// More rows than anyone reads, from a step that is too small for its range.
const MOST_ROWS: usize = 100_000;

/// How a call, a dtype or an op travels to a rank.
mod by_name {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(
        value: &impl ToString,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_str(&value.to_string())
    }

    pub(super) fn deserialize<'de, T, D: Deserializer<'de>>(from: D) -> Result<T, D::Error>
    where
        T: std::str::FromStr<Err = cclkit::Error>,
    {
        String::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}

/// The call that is timed. A batch sends to the next rank and receives from the previous one, and
/// every other block of an all_to_all_v is half as long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Benchmark(#[serde(with = "by_name")] pub(crate) Call);

impl Benchmark {
    /// Every one.
    pub fn all() -> Vec<Self> {
        let is_timed = |call: &Call| ![Call::Send, Call::Recv, Call::Split].contains(call);
        Call::KNOWN.iter().copied().filter(is_timed).map(Self).collect()
    }

    /// As it is typed and reported.
    pub fn name(self) -> &'static str {
        if self.0 == Call::Batch { "sendrecv" } else { self.0.name() }
    }

    /// Whether its larger buffer holds a block per rank.
    fn has_shares(self) -> bool {
        self.0 == Call::AllToAllV || self.0.has_block_per_rank()
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests has it.
    pub(crate) fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self.has_shares() {
            true => others,
            false if self.0 == Call::AllReduce => 2.0 * others,
            false => 1.0,
        }
    }

    /// The count that fits `bytes`. As in nccl-tests, a share is rounded down to 16 bytes.
    fn count(self, bytes: usize, dtype: DType, ranks: usize) -> usize {
        (if self.has_shares() { bytes / ranks / 16 * 16 } else { bytes }) / dtype.size()
    }
}

/// Where the buffers lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryKind {
    /// From the adaptor's `alloc`.
    Device,
    /// The caller's own.
    Host,
}

impl MemoryKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Host => "host",
        }
    }
}

/// How the ranks' times become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Average {
    RankZero,
    Mean,
    Min,
    Max,
}

impl Average {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::RankZero => "rank0",
            Self::Mean => "avg",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    pub(crate) fn of(self, times: &[f64]) -> f64 {
        match self {
            Self::RankZero => times[0],
            Self::Mean => times.iter().sum::<f64>() / times.len() as f64,
            Self::Min => times.iter().copied().fold(f64::INFINITY, f64::min),
            Self::Max => times.iter().copied().fold(0.0, f64::max),
        }
    }
}

/// From one size to the next.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Add this.
    Bytes(usize),
    /// Multiply by this.
    Factor(f64),
}

/// How each size is measured.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Method {
    /// What is timed.
    pub benchmark: Benchmark,
    /// How many ranks there are.
    pub ranks: usize,
    /// Where the buffers lie.
    pub memory: MemoryKind,
    /// Untimed calls before each round.
    pub warmup: u32,
    /// Timed calls in a round.
    pub iterations: u32,
    /// How many rounds; their median is reported.
    pub rounds: u32,
    /// Whether the last call of each round is checked.
    pub check: bool,
    /// Whether each call is followed by a sync and a barrier.
    pub blocking: bool,
    /// How the ranks' times become one.
    pub average: Average,
}

/// A whole sweep.
#[derive(Clone, Debug)]
pub struct Plan {
    /// How each size is measured.
    pub method: Method,
    /// Whether each rank that the sweep starts is bound to its share of the cores.
    pub binds: bool,
    /// The first size, which is that of the larger buffer.
    pub min_bytes: usize,
    /// No size is larger.
    pub max_bytes: usize,
    /// From one size to the next.
    pub step: Step,
    /// Each is swept in turn.
    pub dtypes: Vec<DType>,
    /// Each is swept in turn, where the call reduces.
    pub ops: Vec<Op>,
    /// Each is swept in turn, where the call has a root.
    pub roots: Vec<usize>,
}

/// One row's call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) count: usize,
    #[serde(with = "by_name")]
    pub(crate) dtype: DType,
    #[serde(with = "by_name")]
    pub(crate) op: Op,
    pub(crate) root: usize,
}

impl Plan {
    pub(crate) fn points(&self) -> Result<Vec<Point>> {
        let Method { benchmark, ranks, .. } = self.method;
        let (call, sizes) = (benchmark.0, self.sizes()?);
        if call == Call::Barrier {
            return Ok(vec![Point { count: 0, dtype: DType::U8, op: Op::Sum, root: 0 }]);
        }
        let ops = if call.reduces() { &self.ops[..] } else { &[Op::Sum] };
        let roots = if call.has_root() { &self.roots[..] } else { &[0] };
        if self.dtypes.len() * ops.len() * roots.len() * sizes.len() > MOST_ROWS {
            return Err(Error::invalid_argument(format!(
                "the chosen sizes, dtypes, ops and roots give more than {MOST_ROWS} rows of results"
            ))
            .with_help("take larger steps, as with -f 2"));
        }
        let mut points = Vec::new();
        for &dtype in &self.dtypes {
            for (&op, &root) in ops.iter().flat_map(|op| roots.iter().map(move |root| (op, root))) {
                let point =
                    |&bytes| Point { count: benchmark.count(bytes, dtype, ranks), dtype, op, root };
                points.extend(sizes.iter().map(point));
            }
        }
        Ok(points)
    }

    fn sizes(&self) -> Result<Vec<usize>> {
        let (min, max) = (self.min_bytes, self.max_bytes);
        let refuse = |what: String, help: &str| Err(Error::invalid_argument(what).with_help(help));
        match self.step {
            _ if min > max => {
                return refuse(
                    format!("the minimum size, {min} bytes, is above the maximum, {max}"),
                    "lower -b, or raise -e",
                );
            }
            Step::Bytes(0) => {
                return refuse(
                    "a step of 0 bytes never reaches the maximum size".into(),
                    "raise -i",
                );
            }
            Step::Factor(factor) if factor.is_nan() || factor <= 1.0 => {
                return refuse(
                    format!("a factor of {factor} never reaches the maximum size"),
                    "give -f a number above 1",
                );
            }
            _ => {}
        }
        let next = |&size: &usize| match self.step {
            Step::Bytes(step) => size.checked_add(step),
            Step::Factor(factor) => Some(((size as f64 * factor) as usize).max(size + 1)),
        };
        let sizes = std::iter::successors(Some(min), next).take_while(|&size| size <= max);
        Ok(sizes.take(MOST_ROWS + 1).collect())
    }
}
