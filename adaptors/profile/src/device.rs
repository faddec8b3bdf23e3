//! A profile's open device: a runtime's, or the host's own memory.

use std::ffi::c_void;
use std::ptr::null_mut;

use cclkit_adaptor::{
    Capabilities, DType, Error, ErrorKind, Feature, Memcpy, Op, Progress, Result,
};
use cclkit_nccl_like::{SharedLibrary, Vendor, out};

use crate::runtime::{Name, Runtime};

type Handle = *mut c_void;

/// A cache line, unless the profile asks for more.
const HOST_ALIGNMENT: usize = 64;

/// The number of `cudaStreamCaptureModeRelaxed`.
const RELAXED: i32 = 2;

/// What a profile declares beyond the library's functions.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub(crate) features: Vec<Feature>,
    pub(crate) device_type: Option<String>,
    pub(crate) max_world_size: u32,
    pub(crate) max_communicators: u32,
    pub(crate) max_streams: u32,
    pub(crate) alignment: u32,
    pub(crate) unsupported: Vec<(DType, Op)>,
}

pub struct Device {
    /// `None` for host memory, on which every call has finished when it returns.
    pub(crate) runtime: Option<Runtime>,
    pub(crate) index: usize,
    pub(crate) declared: Declared,
}

impl Device {
    pub(crate) fn has_events(&self) -> bool {
        use Name::*;
        let needed = [EventCreate, EventRecord, EventQuery, StreamWaitEvent, EventDestroy];
        self.runtime.as_ref().is_some_and(|runtime| needed.iter().all(|&name| runtime.has(name)))
    }

    /// Does nothing on host memory.
    unsafe fn call(&self, name: Name, parameters: &[usize]) -> Result<()> {
        // SAFETY: the caller vouches for the parameters.
        self.runtime.as_ref().map_or(Ok(()), |runtime| unsafe { runtime.call(name, parameters) })
    }

    /// Runs `calls` that have nothing to do with any capture, and must not invalidate one.
    fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let (name, mut mode) = (Name::ThreadExchangeStreamCaptureMode, RELAXED);
        if !self.runtime.as_ref().is_some_and(|runtime| runtime.has(name)) {
            return calls();
        }
        // SAFETY: it swaps one mode with the thread's.
        let mut swap = || unsafe { self.call(name, &[&raw mut mode as usize]) };
        swap()?;
        let (outcome, restored) = (calls(), swap());
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// The handle that `name` leaves in its last parameter; null on host memory.
    unsafe fn make(&self, name: Name, before: &[usize]) -> Result<Handle> {
        // SAFETY: the caller vouches for the other parameters.
        out(|handle: *mut Handle| unsafe {
            self.call(name, &[before, &[handle as usize]].concat())
        })
    }
}

thread_local! {
    /// Whether the thread is one of cclkit's. Nobody relies on its current device, and going back to
    /// the default one would start that device up.
    static IS_OURS: bool = std::thread::current().name().is_some_and(|name| name.starts_with("cclkit-"));
}

fn through_factory<T>() -> Result<T> {
    Err(Error::new(
        ErrorKind::Internal,
        "a bug in cclkit: the device of a profile (a TOML adaptor) was opened without its profile",
    ))
}

// SAFETY: whoever loads a profile vouches for it, as for a plugin. The engine passes live handles.
unsafe impl Vendor for Device {
    // The profile's description stands in place of these, and its factory of the two functions.
    const NAME: &str = "profile";
    const LIBRARY: &[&str] = &[];
    const PREFIX: &str = "";
    const DTYPES: &[(DType, i32)] = &[];
    const OPS: &[(Op, i32)] = &[];
    type Id = [u8; 0];

    fn device_count(_: &SharedLibrary) -> Result<usize> {
        through_factory()
    }

    fn open(_: &SharedLibrary, _: usize) -> Result<Self> {
        through_factory()
    }

    fn reduces(&self, _version: Option<i32>, dtype: DType, op: Op) -> bool {
        !self.declared.unsupported.contains(&(dtype, op))
    }

    fn has_streams(&self) -> bool {
        self.runtime.is_some()
    }

    fn capabilities(&self, found: Capabilities) -> Capabilities {
        let Declared { features, device_type, max_world_size, alignment, .. } = &self.declared;
        let detects = self.runtime.as_ref().is_some_and(|it| it.has(Name::StreamIsCapturing));
        let features = features.iter().copied().chain(detects.then_some(Feature::CaptureStatus));
        let found = features.fold(found, Capabilities::with);
        let found = device_type.iter().fold(found, |found, name| found.with_device_type(name));
        found
            .with_max_world_size(*max_world_size)
            .with_alignment(*alignment)
            .with_max_communicators(self.declared.max_communicators)
            .with_max_streams(self.declared.max_streams)
    }

    /// Puts a framework's own current device back afterwards, where the runtime can say which it is.
    #[inline]
    fn on_device<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(runtime) = &self.runtime else { return work() };
        let is_ours = IS_OURS.with(|&is_ours| is_ours);
        let theirs = (!is_ours).then(|| runtime.current_device()).flatten().unwrap_or(self.index);
        // SAFETY: it takes an index.
        let switch = |index| unsafe { runtime.call(Name::SetDevice, &[index]) };
        switch(self.index)?;
        let outcome = work();
        if theirs != self.index {
            switch(theirs)?;
        }
        outcome
    }

    fn alloc(&self, bytes: usize) -> Result<Handle> {
        let Some(runtime) = &self.runtime else {
            let (mut memory, alignment) =
                (null_mut(), HOST_ALIGNMENT.max(self.declared.alignment as usize));
            // SAFETY: it writes one address.
            return match unsafe { libc::posix_memalign(&raw mut memory, alignment, bytes) } {
                0 => Ok(memory),
                _ => Err(Error::new(
                    ErrorKind::OutOfMemory,
                    format!("the device has not enough memory for {bytes} bytes"),
                )),
            };
        };
        // SAFETY: it writes one address.
        out(|memory: *mut Handle| unsafe { runtime.call(Name::Malloc, &[memory as usize, bytes]) })
    }

    unsafe fn free(&self, memory: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the memory, which `alloc` made in the same way.
        unsafe {
            if self.runtime.is_none() {
                libc::free(memory);
            }
            self.call(Name::Free, &[memory as usize])
        }
    }

    unsafe fn copy(&self, copy: Memcpy, stream: Handle) -> Result<()> {
        let Memcpy { dst, src, bytes, .. } = copy;
        // SAFETY: the caller vouches for both ranges and the stream.
        unsafe {
            let Some(runtime) = &self.runtime else {
                src.cast::<u8>().copy_to(dst.cast(), bytes);
                return Ok(());
            };
            let parameters =
                [dst as usize, src as usize, bytes, runtime.copy_kind(copy.kind), stream as usize];
            if runtime.has(Name::MemcpyAsync) {
                return runtime.call(Name::MemcpyAsync, &parameters);
            }
            // A copy that takes no stream keeps the order only once the stream is idle.
            let _done =
                cclkit_nccl_like::poll(std::time::Duration::MAX, || self.query_stream(stream))?;
            runtime.call(Name::Memcpy, &parameters)
        }
    }

    fn create_stream(&self) -> Result<Handle> {
        // SAFETY: it has no other parameter.
        unsafe { self.make(Name::StreamCreate, &[]) }
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.call(Name::StreamDestroy, &[stream as usize]) }
    }

    unsafe fn query_stream(&self, stream: Handle) -> Result<Progress> {
        // SAFETY: the caller vouches for the stream.
        unsafe {
            match self.runtime.as_ref().filter(|runtime| runtime.has(Name::StreamQuery)) {
                Some(runtime) => {
                    self.beside_captures(|| runtime.query(Name::StreamQuery, stream as usize))
                }
                None => {
                    self.call(Name::StreamSynchronize, &[stream as usize]).map(|()| Progress::Done)
                }
            }
        }
    }

    fn without_running(&self, calls: &dyn Fn(Handle) -> Result<()>) -> Result<()> {
        let stream = self.create_stream()?;
        // SAFETY: the stream is new, and the graph is the one that its capture made.
        unsafe {
            self.call(Name::StreamBeginCapture, &[stream as usize])?;
            let outcome = calls(stream);
            let dropped = self
                .make(Name::StreamEndCapture, &[stream as usize])
                .and_then(|graph| self.call(Name::GraphDestroy, &[graph as usize]));
            // After a failure the library's own thread may still use the stream, so it is leaked.
            outcome.and(dropped).and_then(|()| self.destroy_stream(stream))
        }
    }

    unsafe fn record_event(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the caller vouches for the stream, and the event is new.
        unsafe {
            let event = self.make(Name::EventCreate, &[])?;
            let recorded = self.call(Name::EventRecord, &[event as usize, stream as usize]);
            recorded.map(|()| event).inspect_err(|_| drop(self.destroy_event(event)))
        }
    }

    unsafe fn query_event(&self, event: Handle) -> Result<Progress> {
        let Some(runtime) = &self.runtime else { return Ok(Progress::Done) };
        // SAFETY: the caller vouches for the event.
        self.beside_captures(|| unsafe { runtime.query(Name::EventQuery, event as usize) })
    }

    unsafe fn wait_for_event(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for both.
        unsafe { self.call(Name::StreamWaitEvent, &[stream as usize, event as usize]) }
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the event.
        unsafe { self.call(Name::EventDestroy, &[event as usize]) }
    }

    #[inline]
    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the caller vouches for the stream, and it writes one number, of any width.
        let ask = |status: *mut usize| unsafe {
            self.call(Name::StreamIsCapturing, &[stream as usize, status as usize])
        };
        Ok(out(ask)? != 0)
    }

    unsafe fn begin_capture(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.call(Name::StreamBeginCapture, &[stream as usize]) }
    }

    unsafe fn end_capture(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the caller vouches for the stream, and the graph is the one that its capture made.
        unsafe {
            let graph = self.make(Name::StreamEndCapture, &[stream as usize])? as usize;
            let made =
                out(|made: *mut Handle| self.call(Name::GraphInstantiate, &[made as usize, graph]));
            self.call(Name::GraphDestroy, &[graph]).and(made)
        }
    }

    unsafe fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for both.
        unsafe { self.call(Name::GraphLaunch, &[graph as usize, stream as usize]) }
    }

    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the graph.
        unsafe { self.call(Name::GraphExecDestroy, &[graph as usize]) }
    }
}
