//! An accelerator in software that is as unforgiving as a real one.
//!
//! A [`Device`] has memory that the host cannot read. It and a [`Comm`] turn calls into [`Work`],
//! which a [`Stream`] runs later, on a thread of its own. Misuse is an error that says so.
//!
//! ```
//! use cclkit_adaptor::{CopyKind, Memcpy};
//! use cclkit_sim_machine::{Delays, Device};
//!
//! let device = Device::new(0);
//! let stream = device.create_stream(Delays::default())?;
//! let memory = device.alloc(5)?;
//! let upload = Memcpy::new(CopyKind::ToDevice, memory, b"hello".as_ptr().cast(), 5);
//! // SAFETY: the text is static.
//! stream.submit(unsafe { device.copy(upload) }?)?;
//! stream.wait()?;
//! device.free(memory)?;
//! # Ok::<(), cclkit_adaptor::Error>(())
//! ```
//!
//! Memory and stream handles are shared by all that links one copy of this crate.
//!
//! It serves `sim` and the stand-ins, and is no part of the stable API. It may depend on
//! `cclkit-adaptor` and `cclkit-reduce`.

#![doc(hidden)]

mod capture;
mod captured_event;
mod collectives;
mod comm;
mod device;
mod join;
mod links;
mod mapping;
mod memory;
mod stream;
mod timeline;
mod tracker;
mod work;

pub use capture::{CaptureMode, Graph, Retained, check_unsafe_call};
pub use comm::{Comm, Join, Sharing};
pub use device::Device;
pub use join::Id;
pub use memory::{Location, Span, locate};
pub use stream::{Delays, Stream};
pub use timeline::Event;
pub use work::Work;
