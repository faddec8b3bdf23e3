//! Finding and loading adaptors.

mod adaptor;
mod discovery;
mod loader;
pub(crate) mod screen;

pub use adaptor::Adaptor;
pub use discovery::{BrokenPlugin, Discovery};
