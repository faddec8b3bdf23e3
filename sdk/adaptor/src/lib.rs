//! All that a vendor sees of cclkit: implement [`Adaptor`], then call [`register_adaptor!`].
//!
//! The crate then works as an `rlib` that a program bundles, and as a `cdylib` that any host
//! loads. Both go through the C table of `include/cclkit_adaptor.h`.
//!
//! Every plugin compiles this crate, so it depends on no other crate of cclkit, and on few others.

#[doc(hidden)]
pub mod abi;
mod adaptor;
#[doc(hidden)]
pub mod backoff;
mod call;
mod capabilities;
#[doc(hidden)]
pub mod cgroup;
mod element;
mod error;
#[doc(hidden)]
pub mod limits;
mod named;
mod options;
mod plugin;
mod released;
mod setup;
mod thread;
pub mod tracing;

pub use adaptor::{Adaptor, Event, Graph, Progress};
pub use call::{
    AllToAllV, Call, Collective, CopyKind, Direction, Memcpy, ReduceLocal, Scale, Transfer,
};
pub use capabilities::{Capabilities, Feature};
pub use element::{DType, Op, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use options::Options;
#[doc(hidden)]
pub use plugin::factory;
pub use setup::{Bootstrap, Cancel, Init, Library, Open, RankEnvironment};
pub use thread::thread_builder;

/// What cclkit's own crates know of each call, dtype and op; no part of the stable API.
#[doc(hidden)]
pub mod tables {
    pub use crate::call::{Flow, KnownCall, Output, Shape};
    pub use crate::element::{Element, Encoding, F8E4M3, F8E5M2, KnownDType, KnownOp};
}

/// For [`register_adaptor!`] and the host crate; no part of the stable API.
#[doc(hidden)]
pub mod __private {
    pub use crate::capabilities::Limit;
    pub use crate::plugin::logging::{WARNING, or_print, print_warning};
    pub use crate::plugin::{Registration, bundled};
    pub extern crate inventory;
    pub extern crate tracing;
}
