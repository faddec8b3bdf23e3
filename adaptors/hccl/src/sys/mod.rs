//! bindgen's output for `bindings/minimal.h`, which `bindings/generate` writes.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
#![allow(dead_code, non_camel_case_types, non_snake_case, unreachable_pub, reason = "generated")]

mod acl;
mod hccl;

pub(crate) use acl::*;
pub(crate) use hccl::*;
