//! One test for each thing that real NCCL or the driver refuses, or hangs on.

#![expect(clippy::undocumented_unsafe_blocks, reason = "every host pointer is a local's")]

mod calls;
mod capture;
mod driver;
mod lifecycle;
mod rig;
