//! Several ranks on one GPU, which NCCL refuses by default.

use std::env;

use cclkit_adaptor::RankEnvironment;

const SWITCH: &str = "NCCL_MULTI_RANK_GPU_ENABLE";
const FIRST_WITH_SWITCH: i32 = 23000;
const HOST_ID: &str = "NCCL_HOSTID";

fn switch() -> Option<bool> {
    env::var(SWITCH).ok().and_then(|value| value.trim().parse::<i64>().ok()).map(|on| on != 0)
}

pub(crate) fn is_set_up() -> bool {
    switch() == Some(true) || env::var_os(HOST_ID).is_some()
}

pub(crate) fn environment(version: Option<i32>, local_rank: usize) -> RankEnvironment {
    let host = format!("cclkit-rank-{local_rank}");
    let (variables, how): (&[(&str, &str)], _) =
        if version >= Some(FIRST_WITH_SWITCH) && switch() != Some(false) {
            // Every rank's kernel must fit on the GPU at once.
            (&[(SWITCH, "1"), ("NCCL_MAX_CTAS", "4")], "by NCCL_MULTI_RANK_GPU_ENABLE=1")
        } else {
            (
                &[(HOST_ID, &host), ("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1")],
                "with a separate NCCL_HOSTID for each rank, over loopback",
            )
        };
    let mut environment = RankEnvironment::default();
    let variables = variables.iter().chain(&[("NCCL_NVLS_ENABLE", "0")]);
    environment.variables = variables.map(|&(name, value)| (name.into(), value.into())).collect();
    environment.note = Some(format!(
        "there are fewer GPUs than ranks, so ranks share GPUs, {how}; timings are not meaningful"
    ));
    environment
}
