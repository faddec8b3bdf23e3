//! Finds the plainest and smallest call that still fails.

use cclkit_adaptor::{Call, DType, Op};

use crate::cases::{Offset, Operation, Traffic, Values};
use crate::fault::Fault;

/// Runs an operation, and gives its fault if it fails in the same way.
pub(super) type Probe<'a> = &'a mut dyn FnMut(Operation) -> Option<Fault>;

/// Each takes away one condition. The op goes first, since the others may only matter with it.
const SIMPLIFICATIONS: [fn(Operation) -> Operation; 8] = [
    |case| Operation { op: Op::Sum, ..case },
    |case| Operation { in_place: false, ..case },
    |case| Operation { apart_on_odd_ranks: false, ..case },
    |case| Operation { offset: Offset::Aligned, ..case },
    |case| Operation { values: Values::Exact, ..case },
    |case| Operation { traffic: Traffic::of(case.call)[0], ..case },
    |case| Operation {
        call: if case.call.reduces() { Call::AllReduce } else { case.call },
        ..case
    },
    |case| {
        let count = case.block_bytes().div_ceil(DType::F32.size());
        Operation { dtype: DType::F32, count, ..case }
    },
];

/// Whether `other` has every condition that `shrunk` could not do without.
pub(super) fn has_conditions_of(other: &Operation, shrunk: &Operation) -> bool {
    let same_call =
        other.call == shrunk.call || shrunk.call == Call::AllReduce && other.call.reduces();
    same_call
        && (shrunk.op == Op::Sum || other.op == shrunk.op)
        && (!shrunk.in_place || other.in_place)
        && (!shrunk.apart_on_odd_ranks || other.apart_on_odd_ranks)
        && (shrunk.offset == Offset::Aligned || other.offset != Offset::Aligned)
        && (shrunk.values == Values::Exact || other.values == shrunk.values)
        && (shrunk.traffic == Traffic::of(shrunk.call)[0] || other.traffic == shrunk.traffic)
        && (shrunk.dtype == DType::F32 || other.dtype == shrunk.dtype)
}

pub(super) struct Shrinker<'a> {
    pub(super) case: Operation,
    pub(super) fault: Fault,
    pub(super) probe: Probe<'a>,
}

impl Shrinker<'_> {
    pub(super) fn shrink(&mut self) {
        for simplify in SIMPLIFICATIONS {
            self.attempt(simplify(self.case));
        }
        self.attempt(Operation { root: 0, ..self.case });
        self.shrink_count();
        for ranks in 1..self.case.ranks {
            let root = self.case.root.min(ranks - 1);
            if self.attempt(Operation { ranks, root, ..self.case }) {
                return self.shrink_count();
            }
        }
    }

    /// Tries the smallest counts one by one, since tails matter there, and then halves the range.
    fn shrink_count(&mut self) {
        const SMALL: usize = 9;
        for count in 1..self.case.count.min(SMALL + 1) {
            if self.attempt(Operation { count, ..self.case }) {
                return;
            }
        }
        let mut passes = SMALL;
        while passes + 1 < self.case.count {
            let count = passes.midpoint(self.case.count);
            if !self.attempt(Operation { count, ..self.case }) {
                passes = count;
            }
        }
    }

    /// Takes `candidate` as the case if it fails in the same way.
    fn attempt(&mut self, candidate: Operation) -> bool {
        let candidate = candidate.legal();
        if candidate == self.case || !candidate.is_possible() {
            return false;
        }
        let Some(fault) = (self.probe)(candidate) else { return false };
        // More wrong elements tell more about the bug, so the first shape stands. But one that was
        // seen with another dtype or op may have fitted only by chance.
        let is_same_arithmetic = (candidate.dtype, candidate.op) == (self.case.dtype, self.case.op);
        let known = self.fault.shape.take().filter(|_| is_same_arithmetic);
        let known = known.map(|shape| (Some(shape), self.fault.rule));
        let (shape, rule) = known.unwrap_or((fault.shape, fault.rule));
        (self.case, self.fault) = (candidate, Fault { shape, rule, ..fault });
        true
    }
}
