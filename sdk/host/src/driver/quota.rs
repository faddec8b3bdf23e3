//! Holds a device to the number of communicators and streams that its adaptor declares.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

/// How many of one thing a device holds, and may hold.
pub(super) struct Quota {
    things: &'static str,
    most: AtomicUsize,
    held: Arc<AtomicUsize>,
}

/// Counts as one until it is dropped.
pub(super) struct Permit(Arc<AtomicUsize>);

impl Quota {
    pub(super) fn unlimited(things: &'static str) -> Self {
        Self { things, most: usize::MAX.into(), held: Arc::default() }
    }

    pub(super) fn set(&self, most: Option<usize>) {
        self.most.store(most.unwrap_or(usize::MAX), Relaxed);
    }

    pub(super) fn take(&self) -> Result<Permit> {
        let (things, most) = (self.things, self.most.load(Relaxed));
        match self.held.fetch_update(Relaxed, Relaxed, |held| (held < most).then_some(held + 1)) {
            Ok(_) => Ok(Permit(Arc::clone(&self.held))),
            Err(_) => Err(Error::unsupported(format!(
                "the device already has {most} {things}, which is the adaptor's limit"
            ))
            .with_help(format!(
                "release one first; the calls that cclkit builds from other calls also use {things}"
            ))),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
