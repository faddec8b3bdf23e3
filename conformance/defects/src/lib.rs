//! A plugin that tests the conformance suite. It wraps `libcclkit_shm.so`, which it loads from
//! beside its own file, and plants the defect that `CCLKIT_DEFECT` names.
//!
//! It may depend on `sdk/`, but shares no code with the suite's cases or its oracle.

mod adaptor;
mod block;
mod catalogue;
mod defect;
mod generated;
mod graphs;
mod queue;
mod registration;
mod request;
mod site;
mod stream;
mod wrapped;

pub use generated::Draw;

cclkit_adaptor::register_adaptor!(adaptor::Defective);
