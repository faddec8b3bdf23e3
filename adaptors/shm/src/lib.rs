//! The `shm` adaptor: collectives between the processes or threads of one machine, with the CPU
//! as its device. `docs/shm.md` describes it. Like a vendor's adaptor, it may depend on
//! `cclkit-adaptor` and `cclkit-reduce`, and never on the host.
//!
//! To see how an adaptor is written, read `adaptor.rs`. The rest is the collective library that a
//! vendor would already have.

mod adaptor;
mod collectives;
mod comm;
mod copy;
mod fd_passing;
mod in_heaps;
mod join;
mod memory;
mod prefetch;
mod segment;
mod shared;
mod signal;
mod steps;
mod sys;
#[cfg(test)]
mod tests;
mod traffic;
mod transfers;
mod tuning;
mod wait;

pub use adaptor::Shm;

cclkit_adaptor::register_adaptor!(Shm);
