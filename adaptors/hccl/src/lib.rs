//! The adaptor `hccl`: Ascend's HCCL and ACL, both loaded at run time. See `docs/hccl.md`.

mod adaptor;
mod cann;
mod chip;
mod runtime;
mod sys;

cclkit_adaptor::register_adaptor!(adaptor::Ascend);
