//! One call on every rank, and its id.

use std::fmt::{self, Display};

use cclkit_adaptor::tables::KnownOp;
use cclkit_adaptor::{Call, DType, Op};

use super::Traffic;
use crate::rule::Rule;

/// The largest world size that the suite runs.
pub(crate) const MAX_RANKS: usize = 64;

/// The calls that carry data. `Send` stands for sends with their receives. Those that others are
/// derived from come first, so that a run which stops at once names the cause.
pub(crate) const CALLS: &[Call] = &[
    Call::AllReduce,
    Call::Send,
    Call::Batch,
    Call::Broadcast,
    Call::Reduce,
    Call::AllGather,
    Call::ReduceScatter,
    Call::AllToAll,
    Call::AllToAllV,
    Call::Gather,
    Call::Scatter,
];
const _: () = assert!(CALLS.len() == Call::KNOWN_COLLECTIVES.len() + 3, "CALLS lacks a collective");

/// The calls that no rank can finish without every other.
pub(crate) const NEED_EVERY_RANK: &[Call] =
    &[Call::AllReduce, Call::AllGather, Call::ReduceScatter, Call::AllToAll];

/// A call's name in ids.
pub(crate) fn call_name(call: Call) -> &'static str {
    if call == Call::Send { "send_recv" } else { call.name() }
}

worded! {
    /// Which buffers start off a 256-byte boundary.
    Offset {
        Aligned = "none",
        /// By an odd number of elements, which differs by rank and by buffer.
        Mixed = "mixed",
        Input = "input",
        Output = "output",
        /// By one element.
        Both = "both",
        LastRank = "last-rank",
        Vector = "16-bytes",
        /// By an even number of elements, which differs by rank and by buffer.
        Even = "even",
        /// A buffer starts where the one before it ends.
        Adjacent = "adjacent",
    }
}

worded! {
    /// What a call is given.
    Values {
        /// No order of evaluation rounds.
        Exact = "exact",
        Rounding = "rounding",
        /// NaN and infinities among finite values.
        NotFinite = "not-finite",
        /// Finite values, some of whose sums overflow in any order.
        Overflow = "overflow",
        /// Subnormal numbers, whose sums are exact.
        Subnormal = "subnormal",
        /// Mostly zeros of both signs, and for calls that only move data, other words that
        /// protocols use as flags. For premulsum, the factors are 0, 1 and −1.
        Sentinels = "sentinels",
        /// The ranks' inputs differ only in their lowest bits.
        Close = "close",
        /// The largest finite numbers, of both signs.
        Largest = "largest",
        /// Some products have both a zero and an infinity.
        ZeroAndInfinity = "zero-and-infinity",
    }
}

impl Values {
    pub(crate) fn may_give_nan(self) -> bool {
        matches!(self, Self::NotFinite | Self::ZeroAndInfinity)
    }
}

/// The arguments of one call, for all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operation {
    pub(crate) call: Call,
    pub(crate) dtype: DType,
    pub(crate) op: Op,
    pub(crate) ranks: usize,
    pub(crate) root: usize,
    pub(crate) count: usize,
    pub(crate) in_place: bool,
    /// Whether the odd ranks make a call out of place, which the others make in place.
    pub(crate) apart_on_odd_ranks: bool,
    pub(crate) offset: Offset,
    pub(crate) values: Values,
    pub(crate) traffic: Traffic,
}

impl Operation {
    /// The plainest form of `call`.
    pub(crate) fn new(call: Call, dtype: DType, ranks: usize, count: usize) -> Self {
        Self {
            call,
            dtype,
            op: Op::Sum,
            ranks,
            root: 0,
            count,
            in_place: false,
            apart_on_odd_ranks: false,
            offset: Offset::Aligned,
            values: Values::Exact,
            traffic: Traffic::of(call)[0],
        }
    }

    /// The same, less the arguments that its call does not take.
    pub(crate) fn legal(mut self) -> Self {
        if !self.call.reduces() {
            self.op = Op::Sum;
        }
        if !self.values_that_apply().contains(&self.values) {
            self.values = Values::Exact;
        }
        self.root = if self.call.has_root() { self.root % self.ranks } else { 0 };
        self.in_place &= self.call.has_in_place_form();
        self.apart_on_odd_ranks &= self.in_place && self.ranks > 1;
        if !Traffic::of(self.call).contains(&self.traffic) {
            self.traffic = Traffic::of(self.call)[0];
        }
        self
    }

    pub(crate) fn values_that_apply(&self) -> &'static [Values] {
        use Values::*;
        // NCCL's conversions to fp8 saturate.
        let is_wide = self.dtype.size() > 1;
        match (self.op.known(), self.dtype.is_float()) {
            _ if !self.call.reduces() => &[Exact, Sentinels],
            (KnownOp::Sum | KnownOp::PreMulSum, false) => &[Exact, Sentinels],
            (KnownOp::Min | KnownOp::Max, false) => &[Exact, Close],
            (KnownOp::Prod | KnownOp::Avg, false) => &[Exact],
            (KnownOp::Sum, true) if is_wide => {
                &[Exact, Rounding, NotFinite, Overflow, Subnormal, Sentinels]
            }
            (KnownOp::Min | KnownOp::Max, true) if is_wide => {
                &[Exact, NotFinite, Subnormal, Sentinels, Close, Largest]
            }
            (KnownOp::Min | KnownOp::Max, true) => &[Exact, NotFinite, Largest],
            (KnownOp::Prod, true) if is_wide => {
                &[Exact, Rounding, NotFinite, Sentinels, ZeroAndInfinity]
            }
            (KnownOp::Prod | KnownOp::PreMulSum, true) => &[Exact, Rounding, NotFinite, Sentinels],
            (KnownOp::Sum | KnownOp::Avg, true) => &[Exact, Rounding, NotFinite],
        }
    }

    /// A plain send needs another rank.
    pub(crate) fn is_possible(&self) -> bool {
        self.call != Call::Send || self.ranks > 1
    }

    /// Whether exactly one bit pattern is right for the outputs.
    pub(crate) fn is_exact(&self) -> bool {
        let divides = self.op == Op::Avg && self.dtype.is_float() && !self.ranks.is_power_of_two();
        self.values != Values::Rounding && !self.values.may_give_nan() && !divides
    }

    pub(crate) fn block_bytes(&self) -> usize {
        self.count * self.dtype.size()
    }

    /// At least the bytes of all buffers on any one rank.
    pub(crate) fn footprint(&self) -> usize {
        let side = |has_block_per_rank| if has_block_per_rank { self.ranks } else { 1 };
        let blocks = match self.call {
            Call::Send | Call::Batch if self.traffic == Traffic::Ring => 2,
            Call::Send | Call::Batch => 2 * self.ranks.max(5),
            Call::AllToAllV => 2 * self.ranks,
            collective => side(collective.splits_input()) + side(collective.gathers()),
        };
        self.block_bytes() * (blocks - usize::from(self.in_place && !self.apart_on_odd_ranks))
    }

    /// The rule that defines its result.
    pub(crate) fn result_rule(&self) -> Rule {
        match (self.call, self.values, self.op.known()) {
            (Call::AllToAllV, ..) => Rule::AllToAllV,
            (Call::Send, ..) => Rule::SendRecv,
            (Call::Batch, ..) => Rule::Batch,
            (call, ..) if !call.reduces() => Rule::Moves,
            (_, Values::Rounding, _) => Rule::Precision,
            (_, Values::NotFinite | Values::ZeroAndInfinity, _) => Rule::NotFinite,
            (_, Values::Overflow, _) => Rule::Overflow,
            (_, Values::Subnormal, _) => Rule::Subnormals,
            (.., KnownOp::Sum) => Rule::Sum,
            (.., KnownOp::Prod) => Rule::Prod,
            (.., KnownOp::Min | KnownOp::Max) => Rule::MinMax,
            (.., KnownOp::Avg) => Rule::Avg,
            (.., KnownOp::PreMulSum) => Rule::PreMulSum,
        }
    }

    /// The most particular rule that it tests.
    pub(crate) fn rule(&self) -> Rule {
        if self.footprint() > i32::MAX as usize {
            Rule::Large
        } else if self.in_place {
            Rule::InPlace
        } else if !matches!(self.offset, Offset::Aligned | Offset::Adjacent) {
            Rule::Alignment
        } else {
            self.result_rule()
        }
    }

    /// Reads an id, which must be spelt as [`Display`] spells it.
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let mut parts = id.split('/');
        let name = parts.next()?;
        let call = *CALLS.iter().find(|&&call| call_name(call) == name)?;
        let mut operation = Self::new(call, parts.next()?.parse().ok()?, 0, 0);
        for part in parts {
            match part.split_once('=') {
                Some(("ranks", ranks)) => operation.ranks = ranks.parse().ok()?,
                Some(("root", root)) => operation.root = root.parse().ok()?,
                Some(("count", count)) => operation.count = count.parse().ok()?,
                Some(("offset", word)) => operation.offset = Offset::parse(word)?,
                Some(("values", word)) => operation.values = Values::parse(word)?,
                Some(("traffic", word)) => operation.traffic = Traffic::parse(word)?,
                None if part == "in-place" => operation.in_place = true,
                None if part == "in-place-on-even-ranks" => {
                    (operation.in_place, operation.apart_on_odd_ranks) = (true, true);
                }
                _ => operation.op = part.parse().ok()?,
            }
        }
        let fits = (1..=MAX_RANKS).contains(&operation.ranks) && operation.count < 1 << 40;
        (fits && operation.is_possible() && operation.legal().to_string() == id)
            .then_some(operation)
    }
}

impl Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", call_name(self.call), self.dtype)?;
        if self.call.reduces() {
            write!(out, "/{}", self.op)?;
        }
        write!(out, "/ranks={}", self.ranks)?;
        if self.call.has_root() {
            write!(out, "/root={}", self.root)?;
        }
        write!(out, "/count={}", self.count)?;
        if self.in_place {
            write!(out, "/in-place")?;
        }
        if self.apart_on_odd_ranks {
            write!(out, "-on-even-ranks")?;
        }
        if self.offset != Offset::Aligned {
            write!(out, "/offset={}", self.offset)?;
        }
        if self.values != Values::Exact {
            write!(out, "/values={}", self.values)?;
        }
        if self.traffic != Traffic::of(self.call)[0] {
            write!(out, "/traffic={}", self.traffic)?;
        }
        Ok(())
    }
}
