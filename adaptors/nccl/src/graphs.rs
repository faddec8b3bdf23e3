//! CUDA's stream capture and graphs.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use cclkit_adaptor::Result;
use cclkit_nccl_like::out;
use cudarc::driver::sys::{CUgraphExec, CUstream, CUstreamCaptureMode, CUuserObject_flags};

use crate::driver::{Driver, cuda};

/// Each unsafe method takes a live stream of the current context.
impl Driver {
    /// Runs `calls` that have nothing to do with any capture. In CUDA's default mode, an allocation
    /// or a query on any thread would invalidate every capture of the process.
    pub(crate) fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps one mode with the thread's.
        let mut swap = || unsafe { cuda!(self, cuThreadExchangeStreamCaptureMode(&raw mut mode)) };
        swap()?;
        let (outcome, restored) = (calls(), swap());
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// A capture that is invalidated counts too, until it is ended.
    #[inline]
    pub(crate) unsafe fn is_capturing(&self, stream: CUstream) -> Result<bool> {
        // SAFETY: the caller vouches for the stream, and the status is an int.
        let ask =
            |status: *mut c_int| unsafe { cuda!(self, cuStreamIsCapturing(stream, status.cast())) };
        Ok(out(ask)? != 0)
    }

    pub(crate) unsafe fn end_capture(&self, stream: CUstream) -> Result<CUgraphExec> {
        // SAFETY: the caller vouches for the stream, and the graph is the one that its capture made.
        unsafe {
            let graph = out(|graph| cuda!(self, cuStreamEndCapture(stream, graph)))?;
            let made = out(|made| cuda!(self, cuGraphInstantiateWithFlags(made, graph, 0)));
            cuda!(self, cuGraphDestroy(graph)).and(made)
        }
    }

    pub(crate) unsafe fn retain_in_graph(
        &self,
        stream: CUstream,
        owner: Box<dyn Send>,
    ) -> Result<()> {
        unsafe extern "C" fn destroy(owner: *mut c_void) {
            // SAFETY: it is the box from below, and the driver calls this once.
            drop(unsafe { Box::from_raw(owner.cast::<Box<dyn Send>>()) });
        }
        let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as c_uint;
        let mut status: c_int = 0;
        let status = (&raw mut status).cast();
        // SAFETY: the caller vouches for the stream, and the object's own reference is released once.
        unsafe {
            let graph = out(|graph| {
                cuda!(
                    self,
                    cuStreamGetCaptureInfo_v2(
                        stream,
                        status,
                        null_mut(),
                        graph,
                        null_mut(),
                        null_mut()
                    )
                )
            })?;
            let owner = Box::into_raw(Box::new(owner)).cast();
            let object = out(|object| {
                cuda!(self, cuUserObjectCreate(object, owner, Some(destroy), 1, flags))
            })
            .inspect_err(|_| destroy(owner))?;
            let retained = cuda!(self, cuGraphRetainUserObject(graph, object, 1, 0));
            retained.and(cuda!(self, cuUserObjectRelease(object, 1)))
        }
    }
}
