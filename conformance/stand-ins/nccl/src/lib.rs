//! A strict imitation of NCCL and the CUDA driver, on the CPU, in one library.
//!
//! It has the symbols of 2.30 with the feature `recent`, and otherwise those of 2.27.
//! `STAND_IN_NCCL_VERSION` picks its behaviour. `docs/device-adaptors.md` lists what it enforces.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "NVIDIA's names")]

mod calls;
mod capture;
mod comm;
mod cuda;
mod group;
#[allow(missing_docs, reason = "NVIDIA's headers document them")]
mod types;
mod user_objects;
mod version;

pub use calls::*;
pub use capture::*;
pub use comm::*;
pub use cuda::*;
pub use group::*;
pub use types::*;
pub use user_objects::*;
