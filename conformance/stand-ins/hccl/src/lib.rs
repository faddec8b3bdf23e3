//! A strict imitation of Ascend's HCCL and ACL, on the CPU, in one library.
//!
//! `STAND_IN_SOC` names the chip. `docs/device-adaptors.md` lists what it enforces.

#![allow(non_camel_case_types, non_snake_case, reason = "Huawei's names")]

mod acl;
mod calls;
mod chip;
mod comm;
mod connect;
mod failure;
#[allow(missing_docs, reason = "Huawei's headers document them")]
mod types;

pub use acl::*;
pub use calls::*;
pub use comm::*;
pub use types::*;
