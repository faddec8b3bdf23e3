//! Picks how a call is done, from nothing but what every rank knows.

use std::fmt;

use cclkit_adaptor::tables::{Encoding, KnownCall, KnownOp};

use crate::{Call, Capabilities, DType, Error, Op, Result};

/// How a call is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    /// By the adaptor's method of that name, which may get the data as bytes, or realigned.
    Native,
    /// On the device, from the adaptor's other methods.
    Derived,
    /// Through host memory, for arithmetic that the device lacks.
    Emulated,
}

impl Route {
    /// The route of a call among `world_size` ranks that have these capabilities, or why there
    /// is none. `op` counts only where the call reduces.
    pub fn of(
        capabilities: &Capabilities,
        world_size: usize,
        call: Call,
        dtype: DType,
        op: Op,
    ) -> Result<Self> {
        let planner = Planner { agreed: capabilities, ranks: world_size };
        planner.route(call, dtype, op).ok_or_else(|| no_route(call, dtype, op))
    }

    /// The name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Derived => "derived",
            Self::Emulated => "emulated",
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// The outermost piece of a call's schedule. Some pieces make further calls, with plans of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// The adaptor's method of that name, given this dtype.
    Native(DType),
    /// A lone rank's copy.
    Alone,
    /// Sends and receives.
    Transfers,
    /// Sends and receives, with `reduce_local` on what arrives.
    FoldOnDevice(Reduction),
    /// Sends and receives, with arithmetic on the host.
    FoldOnHost(Reduction),
    /// A native `reduce` to each rank in turn.
    ViaReduce,
    /// A native `all_reduce`, of which each rank keeps its part.
    ViaAllReduce,
    /// A `reduce` to one rank, and a `broadcast` from it.
    ReduceThenBroadcast,
    /// A sum of scaled inputs.
    ScaleThenSum,
    /// A sum, divided by the number of ranks.
    SumThenDivide,
}

/// The reductions that have schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reduction {
    ToAll,
    ToRoot,
    Scattered,
}

/// What the ranks of a communicator have in common.
#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub(super) agreed: &'a Capabilities,
    pub(super) ranks: usize,
}

impl Planner<'_> {
    pub(super) fn plan(self, call: Call, dtype: DType, op: Op) -> Option<Plan> {
        let moved =
            || self.carrier(&[call], dtype).map(Plan::Native).or_else(|| self.movement(dtype));
        match call.known() {
            KnownCall::AllReduce => self.reduction(Reduction::ToAll, call, dtype, op),
            KnownCall::Reduce => self.reduction(Reduction::ToRoot, call, dtype, op),
            KnownCall::ReduceScatter => self.reduction(Reduction::Scattered, call, dtype, op),
            KnownCall::Broadcast | KnownCall::AllGather | KnownCall::AllToAll => moved(),
            // Only the start of a buffer can be staged, not each block of unknown size.
            KnownCall::AllToAllV if self.agreed.alignment() > 1 => self.movement(dtype),
            KnownCall::AllToAllV | KnownCall::Gather | KnownCall::Scatter => moved(),
            KnownCall::Send | KnownCall::Recv => self.wire(dtype).map(Plan::Native),
            KnownCall::Batch => self.wire(dtype).map(|wire| match self.batches(wire) {
                true => Plan::Native(wire),
                false => Plan::Transfers,
            }),
            KnownCall::Barrier if self.agreed.has_call(call) => Some(Plan::Native(dtype)),
            KnownCall::Barrier => {
                self.alone().or(self.any_all_reduce().map(|_| Plan::ViaAllReduce))
            }
            // It is a new `init`, and has no schedule.
            KnownCall::Split => None,
        }
    }

    pub(super) fn route(self, call: Call, dtype: DType, op: Op) -> Option<Route> {
        if call == Call::Split {
            return Some(Route::Derived);
        }
        Some(match self.plan(call, dtype, op)? {
            Plan::Native(_) => Route::Native,
            Plan::FoldOnHost(_) => Route::Emulated,
            Plan::ScaleThenSum | Plan::SumThenDivide if !self.scales(dtype) => Route::Emulated,
            Plan::ScaleThenSum | Plan::SumThenDivide => {
                self.route(call, dtype, Op::Sum)?.max(Route::Derived)
            }
            _ => Route::Derived,
        })
    }

    /// Whether a collective's schedule may hold sends and receives, on any rank.
    pub(super) fn moves_messages(self, call: Call, dtype: DType, op: Op) -> bool {
        let moves = |call, op| self.moves_messages(call, dtype, op);
        self.plan(call, dtype, op).is_some_and(|plan| match plan {
            Plan::Native(_) | Plan::Alone | Plan::ViaReduce | Plan::ViaAllReduce => false,
            Plan::FoldOnHost(Reduction::ToRoot) => moves(Call::Gather, op),
            Plan::Transfers | Plan::FoldOnDevice(_) | Plan::FoldOnHost(_) => true,
            Plan::ReduceThenBroadcast => moves(Call::Reduce, op) || moves(Call::Broadcast, op),
            Plan::ScaleThenSum | Plan::SumThenDivide => moves(call, Op::Sum),
        })
    }

    /// The dtype that messages of `dtype` travel as. It is the same for `send`, `recv` and `batch`,
    /// since they must match each other.
    pub(super) fn wire(self, dtype: DType) -> Option<DType> {
        let batched = self.carrier(&[Call::Send, Call::Recv, Call::Batch], dtype);
        batched.or_else(|| self.carrier(&[Call::Send, Call::Recv], dtype))
    }

    pub(super) fn batches(self, wire: DType) -> bool {
        self.agreed.supports(Call::Batch, wire, Op::Sum)
    }

    pub(super) fn scales(self, dtype: DType) -> bool {
        dtype.is_float() && self.agreed.supports_scale(dtype)
    }

    /// Something that the native `all_reduce` takes, with no factor.
    pub(super) fn any_all_reduce(self) -> Option<(DType, Op)> {
        let ops = [Op::Sum, Op::Max, Op::Min, Op::Prod].into_iter();
        let mut pairs = ops.flat_map(|op| DType::KNOWN.iter().map(move |&dtype| (dtype, op)));
        pairs.find(|&(dtype, op)| self.agreed.supports(Call::AllReduce, dtype, op))
    }

    /// `dtype` itself, or else one no wider, that all of `calls` move.
    fn carrier(self, calls: &[Call], dtype: DType) -> Option<DType> {
        let mut candidates = [dtype, DType::U8].into_iter().chain(DType::KNOWN.iter().copied());
        candidates.find(|&carrier| {
            let is_moved = calls.iter().all(|&call| self.agreed.supports(call, carrier, Op::Sum));
            is_moved && carrier.size() <= dtype.size()
        })
    }

    fn alone(self) -> Option<Plan> {
        (self.ranks == 1).then_some(Plan::Alone)
    }

    fn movement(self, dtype: DType) -> Option<Plan> {
        self.alone().or_else(|| self.wire(dtype).map(|_| Plan::Transfers))
    }

    fn reduction(self, kind: Reduction, call: Call, dtype: DType, op: Op) -> Option<Plan> {
        if self.agreed.supports(call, dtype, op) {
            return Some(Plan::Native(dtype));
        }
        let sum = || self.reduction(kind, call, dtype, Op::Sum);
        let on_device = || self.alone().or_else(|| self.on_device(kind, dtype, op));
        let on_host = || self.wire(dtype).map(|_| Plan::FoldOnHost(kind));
        let from_sum = || match (sum()?, dtype.encoding()) {
            (Plan::FoldOnHost(_), _) => None,
            // Their sum would overflow where their average does not.
            (_, Encoding::Float { exponent: ..8, .. }) => Some(Plan::ScaleThenSum),
            _ => Some(Plan::SumThenDivide),
        };
        match op.known() {
            KnownOp::PreMulSum => sum().map(|_| Plan::ScaleThenSum),
            KnownOp::Avg => on_device().or_else(from_sum).or_else(on_host),
            KnownOp::Sum | KnownOp::Prod | KnownOp::Max | KnownOp::Min => {
                on_device().or_else(on_host)
            }
        }
    }

    /// The way that moves the least data, among those that stay on the device.
    fn on_device(self, kind: Reduction, dtype: DType, op: Op) -> Option<Plan> {
        let has = |call| self.agreed.supports(call, dtype, op);
        let folds = op != Op::Avg
            && self.agreed.supports_reduce_local(dtype, op)
            && self.wire(dtype).is_some();
        match kind {
            Reduction::ToAll => {
                let broadcasts = self.plan(Call::Broadcast, dtype, op).is_some();
                (broadcasts && (has(Call::Reduce) || folds)).then_some(Plan::ReduceThenBroadcast)
            }
            Reduction::ToRoot | Reduction::Scattered if folds => Some(Plan::FoldOnDevice(kind)),
            Reduction::Scattered if has(Call::Reduce) => Some(Plan::ViaReduce),
            Reduction::ToRoot | Reduction::Scattered => {
                has(Call::AllReduce).then_some(Plan::ViaAllReduce)
            }
        }
    }
}

#[cold]
pub(super) fn no_route(call: Call, dtype: DType, op: Op) -> Error {
    if call == Call::Barrier {
        return Error::unsupported(
            "a barrier is not possible: the adaptor has neither barrier nor all_reduce",
        );
    }
    let with_op = if call.reduces() { format!(" with {op}") } else { String::new() };
    Error::unsupported(format!(
        "the adaptor has no {call} of {dtype}{with_op}, and no send and recv to derive it from"
    ))
    .with_help("declare send and recv for u8 in its capabilities, on every rank")
}
