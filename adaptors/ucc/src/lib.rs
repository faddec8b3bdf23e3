//! The `ucc` adaptor: collectives on host memory over UCC, which runs on TCP and RDMA under any
//! launcher. `docs/network-adaptors.md` describes it.
//!
//! `library` loads UCC through the bindings in `sys`. `arguments` turns each call into UCC's form,
//! and a `comm` runs that on its `team`. `progress` serves the peers between calls, `pacing` limits
//! how far a sender runs ahead, and `log` catches the failures that UCC only logs.
//!
//! It may depend on `cclkit-adaptor` and on the loader of `cclkit-nccl-like`.

mod adaptor;
mod arguments;
mod comm;
mod library;
mod log;
mod pacing;
mod progress;
mod shared_team;
// Written by `ucc_bindings` in scripts/ucc.sh. `scripts/interop ucc` holds it to the real headers.
#[allow(dead_code, nonstandard_style, unreachable_pub, reason = "bindgen wrote it")]
#[allow(clippy::undocumented_unsafe_blocks, reason = "bindgen wrote it")]
mod sys;
mod team;

cclkit_adaptor::register_adaptor!(adaptor::Cpu);
