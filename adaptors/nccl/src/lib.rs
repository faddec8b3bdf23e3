//! The adaptor `nccl`: NVIDIA's NCCL and CUDA driver, both loaded at run time.
//!
//! `docs/device-adaptors.md` is its manual. It may depend on the crates for vendors, and never on
//! the host.

mod driver;
mod folders;
mod gpu;
mod graphs;
mod one_rank;
mod sharing;

cclkit_adaptor::register_adaptor!(cclkit_nccl_like::NcclLike<gpu::Gpu>);
