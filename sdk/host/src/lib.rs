//! Plugins, checks, routes and time limits. Programs use it through the crate `cclkit`.
//!
//! A call flows one way: `communicator` checks it, `routes` picks how to do it, and `driver`
//! passes it through the plugin's C table.
//!
//! It may depend on `cclkit-adaptor`, `cclkit-reduce` and `cclkit-rendezvous`. It starts no process,
//! names no adaptor, and holds nothing of the bridges.

mod buffer;
mod call_lock;
mod communicator;
mod deferred;
mod device;
#[doc(hidden)]
pub mod driver;
mod interruptible;
mod logging;
mod plugin;
mod reduction;
mod routes;
mod settings;
mod stream;

pub use buffer::Buffer;
#[doc(inline)]
pub use cclkit_adaptor::tables::{Element, F8E4M3, F8E5M2};
pub use cclkit_adaptor::{
    AllToAllV, Call, Capabilities, Collective, CopyKind, DType, Direction, Error, ErrorKind,
    Feature, Library, Memcpy, Op, Open, Options, Progress, RankEnvironment, Result, Scalar,
    Transfer, thread_builder,
};
#[doc(hidden)]
pub use cclkit_rendezvous::MAX_WORLD_SIZE;
pub use cclkit_rendezvous::{Launch, UniqueId};
#[doc(hidden)]
pub use communicator::checks;
pub use communicator::{Buffers, Communicator, Raw, Registration, Request};
pub use device::{Device, Memory};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use interruptible::keep_calls_on_their_threads;
#[doc(hidden)]
pub use logging::log_level;
pub use plugin::{Adaptor, BrokenPlugin, Discovery};
#[doc(hidden)]
pub use plugin::{PluginTrial, screen_plugins, set_packaged_plugins};
pub use reduction::Reduction;
pub use routes::Route;
pub use settings::Config;
#[doc(hidden)]
pub use settings::{hang_timeout, parse_timeout};
#[doc(hidden)]
pub use stream::Graph;
pub use stream::{Event, Stream};
