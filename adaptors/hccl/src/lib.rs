//! The adaptor `hccl`: Ascend's HCCL and ACL, both loaded at run time.
//!
//! `docs/device-adaptors.md` is its manual. It may depend on the crates for vendors, and never on
//! the host.

mod adaptor;
mod cann;
mod chip;
mod joining;
mod runtime;
mod sys;
mod time_limits;

cclkit_adaptor::register_adaptor!(adaptor::Ascend);
