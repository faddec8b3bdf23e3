//! NCCL's ABI over the adaptor that `CCLKIT_ADAPTOR` names. `docs/frameworks.md` is its manual.
//! It may depend on the SDK, the bundle and `cclkit-bridge`, and on nothing of NVIDIA's.
//!
//! Each function takes the arguments of its namesake in `nccl.h`, on NCCL's terms: that is the
//! "caller's promise" of the safety comments.

#[macro_use]
mod export;

mod calls;
mod comm;
mod config;
mod devices;
mod group;
mod init;
mod recovery;
mod refused;
mod registration;
mod results;
mod task;

use cclkit_bundle as _;
