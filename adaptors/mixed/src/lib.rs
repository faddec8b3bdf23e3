//! The `mixed` adaptor: one communicator over ranks with different adaptors, or on different
//! hosts. `docs/network-adaptors.md` describes it.
//!
//! It is a host of other adaptors. `settings` says which of them a rank opens, `layout` groups a
//! communicator's ranks into islands, and `comm` joins the communicators that it is made of.
//! `collectives` and `transfers` cut each call into chunks for the `pipeline`, in which a
//! `crossing` of the link overlaps the islands' work on the next chunk.
//!
//! It may depend on `cclkit`, `cclkit-adaptor` and `cclkit-reduce`, and names no other adaptor.

mod adaptor;
mod collectives;
mod comm;
mod crossing;
mod layout;
mod pipeline;
mod settings;
mod transfers;

cclkit_adaptor::register_adaptor!(adaptor::Mixed);
