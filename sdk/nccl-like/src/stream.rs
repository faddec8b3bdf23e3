//! Streams, events and graphs.

use std::sync::Arc;
use std::time::Duration;

use cclkit_adaptor::{Event, Graph, Progress, Result, tracing};

use crate::api::Handle;
use crate::{Vendor, poll};

/// A stream of the vendor's runtime. A call that is left blocked keeps it alive.
pub(crate) type Stream<V> = Arc<Queue<V>>;

/// What a [`Stream`] shares.
pub struct Queue<V: Vendor> {
    pub(crate) device: Arc<V>,
    pub(crate) handle: usize,
    pub(crate) adopted: bool,
}

impl<V: Vendor> Queue<V> {
    pub(crate) fn raw(&self) -> Handle {
        self.handle as Handle
    }

    pub(crate) fn sync(&self, limit: Duration) -> Result<Progress> {
        // SAFETY: the stream is alive.
        self.device.on_device(|| poll(limit, || unsafe { self.device.query_stream(self.raw()) }))
    }

    pub(crate) fn record(&self) -> Result<Box<dyn Event<Stream<V>>>> {
        // SAFETY: the stream is alive.
        let event = self.device.on_device(|| unsafe { self.device.record_event(self.raw()) })?;
        Ok(Box::new(Recorded { device: Arc::clone(&self.device), handle: event as usize }))
    }

    pub(crate) fn end_capture(&self) -> Result<Box<dyn Graph<Stream<V>>>> {
        // SAFETY: the stream is alive.
        let graph = self.device.on_device(|| unsafe { self.device.end_capture(self.raw()) })?;
        Ok(Box::new(Captured { device: Arc::clone(&self.device), handle: graph as usize }))
    }
}

impl<V: Vendor> Drop for Queue<V> {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and the host drops only idle ones.
        let destroy = || unsafe { self.device.destroy_stream(self.raw()) };
        if !self.adopted
            && let Err(error) = self.device.on_device(destroy)
        {
            tracing::warn!("releasing a stream: {error}");
        }
    }
}

struct Recorded<V: Vendor> {
    device: Arc<V>,
    handle: usize,
}

impl<V: Vendor> Event<Stream<V>> for Recorded<V> {
    fn sync(&self, limit: Duration) -> Result<Progress> {
        // SAFETY: the event is alive.
        let query = || unsafe { self.device.query_event(self.handle as Handle) };
        self.device.on_device(|| poll(limit, query))
    }

    fn hold(&self, stream: &Stream<V>) -> Result<()> {
        // SAFETY: both are alive.
        let wait = || unsafe { stream.device.wait_for_event(self.handle as Handle, stream.raw()) };
        stream.device.on_device(wait)
    }
}

impl<V: Vendor> Drop for Recorded<V> {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        let destroy = || unsafe { self.device.destroy_event(self.handle as Handle) };
        if let Err(error) = self.device.on_device(destroy) {
            tracing::warn!("releasing an event: {error}");
        }
    }
}

struct Captured<V: Vendor> {
    device: Arc<V>,
    handle: usize,
}

impl<V: Vendor> Graph<Stream<V>> for Captured<V> {
    unsafe fn launch(&self, stream: &Stream<V>) -> Result<()> {
        // SAFETY: both are alive, and the caller vouches for the buffers.
        let launch = || unsafe { self.device.launch_graph(self.handle as Handle, stream.raw()) };
        self.device.on_device(launch)
    }
}

impl<V: Vendor> Drop for Captured<V> {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        let destroy = || unsafe { self.device.destroy_graph(self.handle as Handle) };
        if let Err(error) = self.device.on_device(destroy) {
            tracing::warn!("releasing a graph: {error}");
        }
    }
}
