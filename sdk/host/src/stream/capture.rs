//! Capturing a stream's work in a graph, and launching that.

use super::{Inner, Stream};
use crate::driver::GraphHandle;
use crate::{Feature, Result};

/// Captured work. Programs get their graphs from the vendor's runtime; this serves the suite.
#[doc(hidden)]
pub struct Graph(GraphHandle);

impl Stream {
    /// Whether its work is being captured in a graph. An adaptor that cannot tell says no.
    #[inline]
    pub fn is_capturing(&self) -> Result<bool> {
        self.0.is_capturing()
    }

    /// From now on, work on this stream is recorded and does not run.
    #[doc(hidden)]
    pub fn begin_capture(&self) -> Result<()> {
        self.device().require(Feature::Capture)?;
        self.handle().begin_capture().map_err(|error| error.context("begin_capture"))
    }

    /// Ends the capture that this thread has begun.
    #[doc(hidden)]
    pub fn end_capture(&self) -> Result<Graph> {
        self.device().require(Feature::Capture)?;
        self.handle().end_capture().map(Graph).map_err(|error| error.context("end_capture"))
    }
}

impl Inner {
    #[inline]
    pub(super) fn is_capturing(&self) -> Result<bool> {
        if !self.device.capabilities().detects_capture() {
            return Ok(false);
        }
        let asked = self.handle().is_capturing();
        asked.map_err(|error| error.context("asking whether the stream is being captured"))
    }
}

impl Graph {
    /// Puts the captured work on `stream`.
    ///
    /// # Safety
    /// As [`Raw`](crate::Raw#safety-of-calls) says, for each captured call. Their communicators
    /// are alive, unless the adaptor implements `retain_in_graph`.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        stream.check()?;
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(stream.handle()) }.map_err(|error| error.context("launch_graph"))
    }
}
