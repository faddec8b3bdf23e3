//! The adaptor that hosts see. It passes every call through the chosen defect.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, AllToAllV, Capabilities, Collective, Error, Event, Feature, Graph, Init, Library,
    Memcpy, Open, Progress, Result, Transfer,
};
use cclkit_host::Config;
use cclkit_host::driver::{CommHandle, DeviceHandle, StreamHandle};
use parking_lot::{Mutex, RwLock};

use crate::block::MARGIN;
use crate::catalogue;
use crate::defect::{Defect, Joining};
use crate::graphs::{Captured, Graphs};
use crate::registration::{self, Registered};
use crate::request::{Request, Varied};
use crate::site::{Site, bits};
use crate::stream::{Node, Stream, Streams};
use crate::wrapped::{self, Comm};

thread_local!(static CURRENT_DEVICE: Cell<Option<usize>> = const { Cell::new(None) });

pub(crate) struct Defective {
    defect: &'static Defect,
    wrapped: Arc<DeviceHandle>,
    stream: Arc<StreamHandle>,
    index: usize,
    capabilities: Capabilities,
    has_joined: AtomicBool,
    default_stream: OnceLock<Stream>,
    /// Each communicator, and each stream, holds a clone.
    comm_token: Arc<()>,
    stream_token: Arc<()>,
}

impl Defective {
    /// # Safety
    /// As for the trait's method that `request` stands for.
    unsafe fn submit(&self, comm: &Arc<Comm>, request: Request, stream: &Stream) -> Result<()> {
        let defect = self.defect;
        if defect.selects_device {
            CURRENT_DEVICE.set(Some(self.index));
        }
        // SAFETY: the caller's promise, which holds for each launch too.
        unsafe {
            if let Some(nodes) = &mut *stream.capture.lock() {
                nodes.push(node(defect, comm, request.clone()));
                if defect.graphs != Some(Graphs::RunAtCapture) {
                    return Ok(());
                }
            }
            enqueue(defect, comm, request, stream)
        }
    }
}

/// # Safety
/// As for the trait's method that `request` stands for, now and at each use of the result.
unsafe fn node(defect: &'static Defect, comm: &Arc<Comm>, request: Request) -> Node {
    // SAFETY: the caller's promise.
    let input = unsafe { Site::new(comm, &request) }.input().read();
    let (comm, is_cold) = (Arc::clone(comm), comm.last_end.lock().is_none());
    *comm.last_captured.lock() = Some(request.clone());
    Box::new(move |stream| {
        let mut request = request.clone();
        match (defect.graphs, &mut request) {
            (Some(Graphs::FrozenInput), Request::Collective(call)) if !input.is_empty() => {
                call.send = input.as_ptr().cast();
            }
            (Some(Graphs::SharedArguments), request) => {
                comm.last_captured.lock().iter().for_each(|last| request.clone_from(last));
            }
            (Some(Graphs::NeedsWarmUp), _) if is_cold => return Ok(()),
            _ => {}
        }
        // SAFETY: the caller's promise. The suite keeps a graph until its launches have finished.
        unsafe { enqueue(defect, &comm, request, stream) }
    })
}

/// # Safety
/// As for the trait's method that `request` stands for.
unsafe fn enqueue(
    defect: &'static Defect,
    comm: &Arc<Comm>,
    mut request: Request,
    stream: &Stream,
) -> Result<()> {
    let mut last_end =
        defect.graphs.is_some_and(|it| it != Graphs::Unordered).then(|| comm.last_end.lock());
    last_end.iter().flat_map(|end| end.as_ref()).try_for_each(|end| end.hold(stream))?;
    let comm = Arc::clone(comm);
    let mut early_input = Vec::new();
    if defect.streams == Streams::ReadingEarly {
        // SAFETY: the memory is valid; that earlier work may still write it is the defect.
        early_input = unsafe { Site::new(&comm, &request) }.input().read();
        if let (Request::Collective(call), false) = (&mut request, early_input.is_empty()) {
            call.send = early_input.as_ptr().cast();
        }
    }
    comm.unfinished.lock().push_back(request.bytes());
    stream.communicate(move || {
        // Calls that overtake each other must still take turns in the wrapped adaptor.
        let _guard = match (defect.streams, defect.graphs) {
            (Streams::Unordered, _) | (_, Some(Graphs::Unordered)) => {
                (None, Some(comm.running.write()))
            }
            _ => (Some(comm.running.read()), None),
        };
        // SAFETY: the caller keeps the buffers until the stream has passed, and `alloc` gave
        // them their margin.
        let outcome = defect.run(&unsafe { Site::new(&comm, &request) });
        comm.unfinished.lock().pop_front();
        drop(early_input);
        outcome
    })?;
    last_end.iter_mut().for_each(|end| **end = Some(stream.record(defect.streams)));
    Ok(())
}

/// Declares methods that only hand their arguments to [`Defective::submit`].
macro_rules! submitted {
    ($arguments:ty => $request:expr; $($method:ident),+) => {$(
        unsafe fn $method(&self, comm: &Arc<Comm>, call: $arguments, stream: &Stream) -> Result<()> {
            // SAFETY: the caller's promise.
            unsafe { self.submit(comm, $request(call), stream) }
        }
    )+};
}

impl Adaptor for Defective {
    const NAME: &'static str = "defects";
    type Stream = Stream;
    type Comm = Arc<Comm>;

    fn probe() -> Result<Library> {
        catalogue::chosen()?;
        let mut library = Library::default();
        library.path = wrapped::load()?.path().map(Into::into);
        Ok(library)
    }

    fn open(request: &Open) -> Result<Self> {
        let defect = catalogue::chosen()?;
        let wrapped = wrapped::load()?.open_unchecked(&Open::new(request.index))?;
        Ok(Self {
            defect,
            stream: Arc::new(wrapped.create_stream()?),
            capabilities: capabilities(wrapped.capabilities()?, defect),
            wrapped,
            index: request.index,
            has_joined: AtomicBool::new(false),
            default_stream: OnceLock::new(),
            comm_token: Arc::default(),
            stream_token: Arc::default(),
        })
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn current_device() -> Result<Option<usize>> {
        Ok(CURRENT_DEVICE.get())
    }

    fn select_device(index: usize) -> Result<()> {
        CURRENT_DEVICE.set(Some(index));
        Ok(())
    }

    fn device_name(&self) -> Option<String> {
        Some(format!("CPU (defect: {})", self.defect))
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        Ok(self.wrapped.alloc(bytes.saturating_add(2 * MARGIN))?.wrapping_byte_add(MARGIN))
    }

    unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()> {
        if self.defect.registers {
            registration::note_free(memory.addr()..memory.addr() + bytes);
        }
        if !(self.defect.frees)(bytes) {
            return Ok(());
        }
        // SAFETY: the caller's promise, with the margins of `alloc` put back.
        unsafe { self.wrapped.free(memory.wrapping_byte_sub(MARGIN), bytes + 2 * MARGIN) }
    }

    unsafe fn copy(&self, mut copy: Memcpy, stream: &Stream) -> Result<()> {
        copy.bytes = (self.defect.copied)(copy.bytes);
        let run = move || {
            // Its fields alone, being pointers, could not go to another thread.
            let whole = copy;
            let Memcpy { dst, src, bytes, .. } = whole;
            // SAFETY: all memory is the host's, and the caller keeps it until the stream has passed.
            unsafe { dst.copy_from_nonoverlapping(src, bytes) };
            Ok(())
        };
        let mut capture = stream.capture.lock();
        let Some(nodes) = &mut *capture else {
            drop(capture);
            return stream.submit(run);
        };
        nodes.push(Box::new(move |stream| stream.submit(run)));
        Ok(())
    }

    fn create_stream(&self) -> Result<Stream> {
        (self.defect.create_stream)(Arc::strong_count(&self.stream_token) - 1)?;
        Ok(Stream::new(self.defect.streams, Arc::clone(&self.stream_token)))
    }

    unsafe fn adopt_stream(&self, handle: usize) -> Result<Stream> {
        // SAFETY: a handle is zero, or from `stream_handle` on a stream that still lives.
        let stream = unsafe { (handle as *const Stream).as_ref() };
        Ok(stream
            .unwrap_or_else(|| {
                self.default_stream.get_or_init(|| Stream::new(self.defect.streams, Arc::default()))
            })
            .clone())
    }

    /// The plugin's shim keeps each stream at one address.
    fn stream_handle(&self, stream: &Stream) -> Result<usize> {
        Ok(std::ptr::from_ref(stream) as usize)
    }

    fn stream_sync(&self, stream: &Stream, limit: Duration) -> Result<Progress> {
        stream.sync(limit)
    }

    fn record_event(&self, stream: &Stream) -> Result<Box<dyn Event<Stream>>> {
        (self.defect.record_event)()?;
        Ok(stream.record(self.defect.streams))
    }

    fn init(&self, init: &Init<'_>) -> Result<Arc<Comm>> {
        let is_first = !self.has_joined.swap(true, Ordering::Relaxed);
        let others = Arc::strong_count(&self.comm_token) - 1;
        let mut joining = Joining { init, is_first, others, rank: init.rank };
        (self.defect.init)(&mut joining)?;
        let processes = init.bootstrap.all_gather(&std::process::id().to_le_bytes())?;
        let mut config = Config::default();
        (config.name, config.timeout) = (init.name.into(), init.timeout);
        // The ABI wants it to last as long as the process.
        let cancel: &AtomicU32 = Box::leak(Box::default());
        let place = (joining.rank, init.world_size);
        Ok(Arc::new(Comm {
            handle: CommHandle::init(&self.wrapped, place, &config, cancel, init.bootstrap)?,
            stream: Arc::clone(&self.stream),
            cancel,
            rank: init.rank,
            world_size: init.world_size,
            first_on_device: is_first.then_some(self.index),
            processes: processes.iter().map(|id| bits(id)).collect(),
            sequence: AtomicU64::new(0),
            unfinished: Mutex::default(),
            running: RwLock::default(),
            last_end: Mutex::default(),
            last_captured: Mutex::default(),
            registrations: Mutex::default(),
            _token: Arc::clone(&self.comm_token),
        }))
    }

    submitted!(Collective => Request::Collective;
        all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather, scatter);
    submitted!(Transfer => Request::Transfer; send, recv);
    submitted!(&[Transfer] => |transfers: &[Transfer]| Request::Batch(transfers.to_vec()); batch);
    submitted!(AllToAllV<'_> => |call| Request::AllToAllV(Varied::new(&call)); all_to_all_v);

    fn barrier(&self, comm: &Arc<Comm>, stream: &Stream) -> Result<()> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.submit(comm, Request::Barrier, stream) }
    }

    fn abort(&self, comm: &Arc<Comm>) -> Result<()> {
        (self.defect.before_abort)(comm);
        comm.cancel.store(1, Ordering::Release);
        Ok(())
    }

    fn is_capturing(&self, stream: &Stream) -> Result<bool> {
        Ok(stream.capture.lock().is_some())
    }

    fn begin_capture(&self, stream: &Stream) -> Result<()> {
        *stream.capture.lock() = Some(Vec::new());
        Ok(())
    }

    fn end_capture(&self, stream: &Stream) -> Result<Box<dyn Graph<Stream>>> {
        let nodes = stream.capture.lock().take();
        Ok(Box::new(Captured(nodes.ok_or_else(|| Error::invalid_argument("there is no capture"))?)))
    }

    unsafe fn register_buffer(
        &self,
        comm: &Arc<Comm>,
        start: *mut c_void,
        bytes: usize,
    ) -> Result<usize> {
        let mut all = comm.registrations.lock();
        all.push(Registered::new(start.addr()..start.addr() + bytes));
        Ok(all.len() - 1)
    }

    unsafe fn deregister_buffer(&self, comm: &Arc<Comm>, handle: usize) -> Result<()> {
        comm.registrations.lock()[handle].is_live = false;
        Ok(())
    }
}

/// The wrapped adaptor's calls, and those of its promises that still hold on the defect's streams.
fn capabilities(theirs: Capabilities, defect: &Defect) -> Capabilities {
    let streams = defect.streams;
    let limit = defect.declared_limit;
    let mut calls = theirs.clone().with_max_communicators(limit).with_max_streams(limit);
    let raw = calls.raw_mut();
    (raw.features, raw.scale_dtypes) = (0, 0);
    (raw.reduce_local_dtypes, raw.more_reduce_local_dtypes) = Default::default();

    let queued = streams != Streams::Immediate;
    let kept = [Feature::Deterministic, Feature::Threads, Feature::SelfSend, Feature::SharedDevice];
    let features = kept.map(|feature| (feature, theirs.has(feature))).into_iter().chain([
        (Feature::Abort, true),
        (Feature::Capture, defect.graphs.is_some()),
        (Feature::Registration, defect.registers),
        (Feature::HostMemory, !queued),
        (Feature::IndependentTransfers, !queued && theirs.has(Feature::IndependentTransfers)),
        (Feature::NeverBlocks, queued),
        (Feature::AdoptStream, matches!(streams, Streams::Queued | Streams::BlindEvents)),
        // With events, the host could wait for one in place of the sync that hides the fork.
        (Feature::Events, streams != Streams::Forked),
    ]);
    let features = features.filter_map(|(feature, holds)| holds.then_some(feature));
    features.chain(defect.false_promise).fold(calls, Capabilities::with)
}
