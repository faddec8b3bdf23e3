//! A plugin's graphs.

use std::ffi::c_void;
use std::sync::Arc;

use cclkit_adaptor::abi::{Extensible, cclkit_capture, cclkit_retain};

use super::device::Owned;
use super::{StreamHandle, call_slot};
use crate::{Error, Result, thread_builder};

pub(crate) struct GraphHandle(Owned);

impl StreamHandle {
    #[inline]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        let mut capture = cclkit_capture::empty();
        // SAFETY: both handles are live, and the struct outlives the call.
        unsafe { call_slot!(self.0 => capture_status(&mut capture)) }?;
        Ok(capture.is_capturing != 0)
    }

    pub(crate) fn begin_capture(&self) -> Result<()> {
        // SAFETY: both handles are live, and the struct outlives the call.
        unsafe { call_slot!(self.0 => begin_capture(&mut cclkit_capture::empty())) }
    }

    pub(crate) fn end_capture(&self) -> Result<GraphHandle> {
        let (device, mut capture) = (&self.0.device, cclkit_capture::empty());
        // SAFETY: both handles are live, and the struct and `out` outlive the call.
        let end = |out: *mut *mut c_void| unsafe {
            call_slot!(self.0 => end_capture(&mut capture)).map(|()| out.write(capture.graph))
        };
        device.own(None, None, end).map(GraphHandle)
    }

    /// Shares `owner` with the graph that is being captured, if the plugin can do that.
    pub(crate) fn retain_in_graph<T: Send + Sync + 'static>(&self, owner: &Arc<T>) -> Result<()> {
        if self.0.device.slots.0.retain_in_graph.is_none() {
            return Ok(());
        }
        let context = Arc::into_raw(Arc::clone(owner)).cast_mut().cast();
        let retain = cclkit_retain { release: Some(release::<T>), context, ..Extensible::empty() };
        // SAFETY: both handles are live, and `release` takes this context.
        unsafe { call_slot!(self.0 => retain_in_graph(&retain)) }
    }
}

/// A runtime calls this on a thread that must neither block nor call the runtime.
unsafe extern "C" fn release<T: Send + Sync + 'static>(context: *mut c_void) {
    // SAFETY: it came from `Arc::into_raw`, and the plugin releases it once.
    let Some(last) = Arc::into_inner(unsafe { Arc::from_raw(context.cast::<T>()) }) else { return };
    // It is leaked if no thread can start.
    let last = std::mem::ManuallyDrop::new(last);
    let free = move || drop(std::mem::ManuallyDrop::into_inner(last));
    drop(thread_builder("cclkit-release").spawn(free));
}

impl GraphHandle {
    /// # Safety
    /// As for the trait's `Graph::launch`.
    pub(crate) unsafe fn launch(&self, stream: &StreamHandle) -> Result<()> {
        if !Arc::ptr_eq(&self.0.device, &stream.0.device) {
            return Err(Error::invalid_argument(
                "the graph and the stream belong to different devices",
            ));
        }
        let mut capture = cclkit_capture { graph: self.0.raw.0, ..Extensible::empty() };
        // SAFETY: the handles are live and of one device, and the caller vouches for the buffers.
        unsafe { call_slot!(stream.0 => launch_graph(&mut capture)) }
    }
}

impl Drop for GraphHandle {
    fn drop(&mut self) {
        let Owned { device, raw, .. } = &self.0;
        if device.is_inherited() {
            return;
        }
        let capture = cclkit_capture { graph: raw.0, ..Extensible::empty() };
        // SAFETY: both handles are live, and this is the graph's last use.
        let outcome = unsafe { call_slot!(device.slots.0, destroy_graph(device.raw.0, &capture)) };
        if let Err(error) = outcome {
            tracing::warn!("releasing a graph: {error}");
        }
    }
}
