//! How ranks find each other, and hear of each other's end.
//!
//! A [`UniqueId`] leads to a short-lived `root_server`, which tells each rank its place in a
//! `tree`. The tree's connections stay open for the communicator's life, under a `monitor` thread.
//! They carry the bootstrap's bytes and word of failures, never a collective's data. `health`
//! holds whether a communicator still works, and times its calls. After a failure, `shrink` finds
//! the ranks that are left.
//!
//! It depends on `cclkit-adaptor` for errors and the names of calls. It loads no adaptor and no MPI.
#![allow(missing_docs, reason = "only `Launch` and `UniqueId` are part of the stable API")]

mod address;
mod bootstrap;
mod children;
mod codec;
pub mod control_channel;
mod exchange;
mod fork;
mod framework;
mod fuzzing;
pub mod health;
mod id;
mod id_sharing;
mod joining;
mod launcher;
mod link;
mod local_socket;
mod loss;
mod message;
mod monitor;
mod pending_init;
mod poller;
mod registry;
mod root_server;
mod session;
mod settings;
mod shared;
mod shrink;
pub mod store;
#[cfg(test)]
mod tests;
mod torchrun;
mod tree;

use cclkit_adaptor::{
    Call, Collective, DType, Error, ErrorKind, Op, Result, Transfer, thread_builder,
};
pub use exchange::Gathered;
pub use fuzzing::check_rendezvous_bytes;
pub use id::UniqueId;
pub use id_sharing::IdTransport;
pub use launcher::{Launch, Pmi};
pub use session::Session;
pub use settings::{Settings, variable};
pub use shared::Senders;

/// The most ranks in one communicator.
pub const MAX_WORLD_SIZE: usize = 1 << 20;

fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> crate::Result<std::thread::JoinHandle<T>> {
    crate::thread_builder(name)
        .spawn(body)
        .map_err(|cause| crate::Error::system("starting a thread", cause))
}

fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    Ok(bytes)
}
