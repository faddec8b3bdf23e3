//! The rest of NCCL's symbols. Clients link against them, so they exist, and refuse.
//!
//! In C the caller cleans up the arguments, so a function may ignore those that it is passed.

use std::ffi::c_int;

use crate::results::{misuse, note};

fn refuse(function: &str) -> c_int {
    note(&misuse(format!("{function}: cclkit's libnccl.so.2 does not have this call")))
}

macro_rules! refuse {
    ($result:ty, $answer:expr; $($name:ident)+) => {$(
        export!($name() -> $result { $answer(refuse(stringify!($name))) });
    )+};
}

refuse! { c_int, std::convert::identity;
    ncclAllGatherConfig ncclAllReduceConfig ncclAlltoAllConfig ncclBroadcastConfig
    ncclGatherConfig ncclReduceConfig ncclReduceScatterConfig ncclScatterConfig

    ncclCommGetUniqueId ncclCommGrow
    ncclCommMemStats ncclCommQueryProperties ncclCommResume ncclCommSuspend ncclSetEncryption

    ncclPutSignal ncclSignal ncclWaitSignal ncclWinGetUserPtr

    ncclDevCommCreate ncclDevCommDestroy ncclGetCftDeviceLeInfo ncclGetLsaDevicePointer
    ncclGetLsaMultimemDevicePointer ncclGetMultimemDeviceLeInfo ncclGetMultimemDevicePointer
    ncclGetPeerDeviceLeInfo ncclGetPeerDevicePointer ncclGinBarrierCreateRequirement
    ncclGinInboxA2ACreateRequirement ncclGinOutboxCreateRequirement ncclLLA2ACreateRequirement
    ncclLsaBarrierCreateRequirement

    ncclParamBind ncclParamGet ncclParamGetAllParameterKeys ncclParamGetParameter ncclParamGetStr
    ncclParamGetI8 ncclParamGetI16 ncclParamGetI32 ncclParamGetI64
    ncclParamGetU8 ncclParamGetU16 ncclParamGetU32 ncclParamGetU64
}

// These have no result code. They print the refusal, and return no number, no team or nothing.
refuse! { c_int, |_| -1; ncclLLA2ACalcSlots ncclTeamRankToLsa ncclTeamRankToWorld }
refuse! { Team, |_| Team([0; 3]);
    ncclTeamCft ncclTeamCftMultimem ncclTeamLsa ncclTeamRail ncclTeamWorld
}
refuse! { (), |_| (); ncclParamDumpAll ncclResetDebugInit ncclResetDebugInitInternal }

/// `ncclTeam_t`: a size, a rank and a stride.
#[repr(C)]
struct Team([c_int; 3]);
