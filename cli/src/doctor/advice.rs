//! The missing abilities that cost the most speed.

use cclkit::{Call, Capabilities, DType, Feature, Op};
use serde::Serialize;

/// Something to add to an adaptor, and what its lack costs.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Advice {
    pub(crate) add: &'static str,
    pub(crate) cost: &'static str,
}

/// The dtypes that models train in.
const TRAINED_IN: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

/// The costliest first: a trip through host memory, then more bytes on the links, then more steps.
/// `docs/writing-an-adaptor.md` has the same list.
pub(crate) fn advise(can: &Capabilities) -> Vec<Advice> {
    let reduces = |dtype, op| can.supports(Call::AllReduce, dtype, op);
    let averages = |dtype| reduces(dtype, Op::Avg) || can.supports_scale(dtype);
    let sums_locally = |dtype| can.supports_reduce_local(dtype, Op::Sum);
    // Where the device's memory is the host's, there is no trip to save and no stream to share.
    let on_host = can.has(Feature::HostMemory);
    let abilities = [
        (
            TRAINED_IN.iter().all(|&dtype| reduces(dtype, Op::Sum) || sums_locally(dtype)),
            "sums of f32, bf16 and f16 in all_reduce",
            "gradients are reduced in host memory",
        ),
        (
            TRAINED_IN.iter().all(|&dtype| !reduces(dtype, Op::Sum) || averages(dtype)),
            "scale",
            "avg and premulsum of floats are scaled in host memory",
        ),
        (
            can.has_call(Call::Batch),
            "batch",
            "an exchange among W ranks takes about 2W steps, not one",
        ),
        (
            can.has_call(Call::ReduceScatter) || TRAINED_IN.into_iter().any(sums_locally),
            "reduce_scatter, or else reduce_local",
            "each reduce_scatter, as in FSDP, costs a full all_reduce",
        ),
        (
            can.has_call(Call::AllGather),
            "all_gather",
            "all_gather, as in FSDP, is built from sends and receives",
        ),
        (
            can.has_call(Call::AllToAllV),
            "all_to_all_v",
            "all_to_all_v, as in MoE models, is built from sends and receives",
        ),
        (
            on_host || can.has(Feature::Events),
            "record_event",
            "the CPU must synchronize a stream before another stream can wait for it",
        ),
        (
            on_host || can.has(Feature::AdoptStream),
            "adopt_stream and stream_handle",
            "calls cannot run on a framework's own streams",
        ),
    ];
    let missing = abilities.into_iter().filter(|(present, ..)| !present);
    missing.map(|(_, add, cost)| Advice { add, cost }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(can: &Capabilities) -> &'static str {
        advise(can)[0].add
    }

    #[test]
    fn each_addition_uncovers_the_next_costliest() {
        let can = Capabilities::default();
        assert!(first(&can).starts_with("sums of"));
        let can = can.reduces(&[Call::AllReduce], &TRAINED_IN, &[Op::Sum]);
        assert_eq!(first(&can), "scale");
        let can = can.scales(&TRAINED_IN);
        assert_eq!(first(&can), "batch");
        let can = can.moves(&[Call::Batch], &[DType::U8]);
        assert!(first(&can).starts_with("reduce_scatter"));
        assert_eq!(first(&can.reduces_locally(&TRAINED_IN, &[Op::Sum])), "all_gather");
    }

    #[test]
    fn a_library_with_its_own_avg_is_not_asked_for_scale() {
        let can = Capabilities::default().reduces(&[Call::AllReduce], &TRAINED_IN, Op::KNOWN);
        assert_eq!(first(&can), "batch");
    }
}
