//! What each chip can do, and HCCL's numbers for it.

use cclkit_adaptor::{Call::*, DType::*, Op::*, *};

use crate::sys::*;

/// `soc` is what `aclrtGetSocName` returns. An unknown chip gets what all known ones have.
pub(crate) fn capabilities(soc: &str) -> Result<Capabilities> {
    let model = soc.trim_start_matches("Ascend");
    let first_910 = matches!(model, "910" | "910A" | "910B") || model.starts_with("910Pr");
    let (a2_or_a3, is_950) = (model.starts_with("910") && !first_910, model.starts_with("950"));
    if model.starts_with("310") {
        return Err(Error::unavailable(format!("HCCL has no send or recv on the {soc}")));
    }
    let folds = [AllReduce, ReduceScatter];
    let wide: &[DType] = if is_950 { &[U64, F64] } else { &[] };
    let mut found = Capabilities::none()
        .reduces(&folds, &[&[I8, I32, I64, F16, F32], wide].concat(), &[Sum, Prod, Max, Min])
        .moves(&[Send, Recv, Batch, Broadcast, AllGather], DType::ALL)
        .with_max_messages_per_peer(1)
        .with_device_type("npu")
        .with(Feature::SpansHosts)
        .with(Feature::BlocksOnlyOnFirstUse)
        .with(Feature::Events)
        .with(Feature::AdoptStream);
    if a2_or_a3 || is_950 {
        // On the first 910, HcclAlltoAll works only for some placements of the ranks.
        found = found.moves(&[AllToAll], DType::ALL).reduces(&folds, &[BF16], &[Sum, Max, Min]);
    }
    found = if first_910 { found.without_world_sizes(&[3, 5, 6, 7]) } else { found };
    Ok(if first_910 || a2_or_a3 { found.with(Feature::AsyncError) } else { found })
}

pub(crate) fn reduction(call: Collective) -> Result<(HcclDataType, HcclReduceOp)> {
    let lacking = || {
        Err(Error::unsupported(format!(
            "HCCL has no {} reduction of {} values",
            call.op, call.dtype
        )))
    };
    let dtype = match call.dtype {
        I8 => HCCL_DATA_TYPE_INT8,
        I32 => HCCL_DATA_TYPE_INT32,
        I64 => HCCL_DATA_TYPE_INT64,
        U64 => HCCL_DATA_TYPE_UINT64,
        F16 => HCCL_DATA_TYPE_FP16,
        F32 => HCCL_DATA_TYPE_FP32,
        F64 => HCCL_DATA_TYPE_FP64,
        BF16 => HCCL_DATA_TYPE_BFP16,
        _ => return lacking(),
    };
    match call.op {
        Sum => Ok((dtype, HCCL_REDUCE_SUM)),
        Prod => Ok((dtype, HCCL_REDUCE_PROD)),
        Max => Ok((dtype, HCCL_REDUCE_MAX)),
        Min => Ok((dtype, HCCL_REDUCE_MIN)),
        _ => lacking(),
    }
}
