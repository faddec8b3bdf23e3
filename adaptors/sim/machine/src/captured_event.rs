//! Events that were recorded in a capture.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use cclkit_adaptor::{Error, Result};

/// Whether a capture is still valid. Its address names the capture.
#[derive(Default)]
pub(crate) struct Validity(OnceLock<Error>);

impl Validity {
    /// Invalidates the capture, and returns the error for the call that did so.
    pub(crate) fn violate(&self, what: &str) -> Error {
        let error =
            Error::invalid_argument(format!("{what} is not permitted during a capture of a graph"));
        self.0.get_or_init(|| error.clone());
        error
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Some(error) = self.0.get() else { return Ok(()) };
        Err(error.clone().context("an earlier error invalidated the capture"))
    }
}

#[derive(Clone)]
pub(crate) struct CapturedEvent {
    pub(crate) validity: Arc<Validity>,
    /// The nodes that come before it.
    pub(crate) after: BTreeSet<usize>,
}
