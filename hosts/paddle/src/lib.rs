//! A PaddlePaddle custom device over the adaptor that `CCLKIT_ADAPTOR` names. `docs/frameworks.md`
//! is its manual. It may depend on the SDK, the bundle and `cclkit-bridge`, and links to no Paddle.
//!
//! Each entry takes the arguments of its namesake in Paddle's `device_ext.h`, on Paddle's terms:
//! that is the "caller's promise" of the safety comments.

#[macro_use]
mod entry;

mod dtype;
mod kernels;
mod layout;
mod memory;
mod pending;
mod plugin;
mod python;
mod runtime;
#[cfg(test)]
mod tests;
mod transfers;
mod xccl;

use cclkit_bundle as _;
