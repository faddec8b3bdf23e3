//! Every call's route, worked out once, so that a call only looks it up.

use super::plan::{Plan, Planner, Route};
use super::scratch::{Region, Scratch};
use crate::{Call, Capabilities, DType, Op};

/// Aligned, so that finding one takes a shift.
#[derive(Clone, Copy)]
#[repr(align(4))]
pub(super) struct Entry {
    pub(super) route: Option<Route>,
    /// The adaptor takes the call just as it is.
    pub(super) is_direct: bool,
    /// It is a collective that is made of sends and receives.
    pub(super) moves_messages: bool,
}

pub(super) struct Table(Box<[[[Entry; Op::KNOWN.len()]; DType::KNOWN.len()]; Call::KNOWN.len()]>);

impl Table {
    pub(super) fn new(agreed: &Capabilities, ranks: usize) -> Self {
        let planner = Planner { agreed, ranks };
        let entry = |call: Call, dtype: DType, op| {
            // The two ends of a message may count it in different dtypes, and must cut it alike.
            let met = if call.shape().is_some() { dtype.size() } else { 1 };
            let is_native = planner.plan(call, dtype, op) == Some(Plan::Native(dtype));
            let is_direct = is_native && planner.agreed.alignment() <= met;
            let is_collective = call.shape().is_some() || call == Call::AllToAllV;
            let moves_messages = is_collective && planner.moves_messages(call, dtype, op);
            Entry { route: planner.route(call, dtype, op), is_direct, moves_messages }
        };
        Self(Box::new(std::array::from_fn(|call| {
            std::array::from_fn(|dtype| {
                std::array::from_fn(|op| {
                    entry(Call::KNOWN[call], DType::KNOWN[dtype], Op::KNOWN[op])
                })
            })
        })))
    }

    #[inline]
    pub(super) fn get(&self, call: Call, dtype: DType, op: Op) -> Entry {
        self.0[call as usize][dtype as usize][op as usize]
    }

    /// Whether `call` is derived or emulated for anything.
    fn ever_lacks(&self, call: Call) -> bool {
        self.0[call as usize].as_flattened().iter().any(|entry| entry.route > Some(Route::Native))
    }

    /// How much of the scratch layout these routes can touch.
    pub(super) fn scratch_bytes(&self, scratch: &Scratch, alignment: usize) -> usize {
        if alignment > 1 {
            Region::COUNT * scratch.region_bytes
        } else if Call::KNOWN.iter().any(|&call| call.reduces() && self.ever_lacks(call)) {
            Region::StagedInput as usize * scratch.region_bytes
        } else {
            usize::from(self.ever_lacks(Call::Barrier)) * size_of::<u64>()
        }
    }
}
