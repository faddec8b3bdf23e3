//! What a vendor supplies.

use std::ffi::c_void;
use std::path::PathBuf;

use cclkit_adaptor::{
    Capabilities, Collective, DType, Error, Memcpy, Op, Progress, RankEnvironment, Result,
};

use crate::SharedLibrary;

/// The bytes of a library's unique id. No other crate can name this, so only arrays have it.
pub trait IdBytes: Copy + AsMut<[u8]> + Send + 'static {}

impl<const N: usize> IdBytes for [u8; N] {}

/// A library shaped like NCCL, and one open device of its runtime.
///
/// The library's functions are [`PREFIX`](Self::PREFIX) and then NCCL's name for them:
///
/// | | |
/// |---|---|
/// | required | `GetUniqueId`, `CommInitRank`, `CommDestroy`, `AllReduce`, `Send`, `Recv` |
/// | collectives | `Reduce`, `Broadcast`, `AllGather`, `ReduceScatter`, `AlltoAll`, `Gather`, `Scatter` |
/// | `batch` | `GroupStart` with `GroupEnd` |
/// | PreMulSum | `RedOpCreatePreMulSum` with `RedOpDestroy` |
/// | failure | `CommAbort`, `CommGetAsyncError`, `GetErrorString`, `GetLastError` |
/// | reports | `GetVersion` |
/// | registration | `CommRegister` with `CommDeregister`, if [`REGISTRATION`](Self::REGISTRATION) is set |
///
/// If `AlltoAll`, `Gather` or `Scatter` is made of the library's own `Send` and `Recv`, as NCCL's
/// are, it can take a program's message. Give it an empty name in [`RENAMED`](Self::RENAMED), and
/// the host derives it on a channel of its own.
///
/// The methods on memory, streams and events run inside [`on_device`](Self::on_device). Streams and
/// events are the runtime's own handles; the caller of an `unsafe` method passes live ones.
///
/// # Safety
/// Each of those functions that the library exports has NCCL's prototype, with zero for success.
#[expect(unused_variables, reason = "the defaults name their arguments for the docs")]
#[expect(clippy::missing_safety_doc, reason = "the trait's docs state it once")]
pub unsafe trait Vendor: Sized + Send + Sync + 'static {
    /// The adaptor's name. `CCLKIT_<NAME>_LIBRARY` picks the library's file.
    const NAME: &'static str;

    /// The file names of the collective library, the best first.
    const LIBRARY: &'static [&'static str];

    /// What stands for `nccl` in its functions' names.
    const PREFIX: &'static str;

    /// Functions with other names, as `("AlltoAll", "acclAllToAll")`. An empty name keeps an
    /// optional function from being used.
    const RENAMED: &'static [(&'static str, &'static str)] = &[];

    /// The dtypes that it has, with their numbers. U8 or I8 must be among them.
    const DTYPES: &'static [(DType, i32)];

    /// The ops that it has, with their numbers. PreMulSum has none, and is not listed.
    const OPS: &'static [(Op, i32)];

    /// Its unique id: `[u8; N]`, as `[u8; 128]` is NCCL's.
    type Id: IdBytes;

    /// Whether `CommInitRank` takes a pointer to the id. NCCL's takes the id itself.
    const ID_BY_POINTER: bool = false;

    /// The lowest number from `GetVersion` that will do.
    const OLDEST_VERSION: i32 = 0;

    /// Whether `CommInitRankConfig` makes non-blocking communicators as NCCL's does. With them, an
    /// abort ends `init` and a call that waits for a peer inside the library too.
    const NON_BLOCKING: bool = false;

    /// Whether the library connects as NCCL does: on first use, and in a step that both ranks must
    /// group alike. Before two ranks' first transfer, each then makes one group of an empty send and
    /// an empty receive, under [`without_running`](Self::without_running).
    ///
    /// On a blocking communicator, a call that may connect runs on a thread of
    /// its own, so that a time-out or abort ends the wait for it.
    const CONNECTS_ON_FIRST_USE: bool = false;

    /// Whether a group may hold a send and a receive between a rank and itself.
    const SELF_SEND: bool = false;

    /// Whether the four methods on events are implemented.
    const EVENTS: bool = false;

    /// Whether the library's calls can be captured in a graph as NCCL's can, and the methods from
    /// [`is_capturing`](Self::is_capturing) to [`destroy_graph`](Self::destroy_graph) are implemented.
    const CAPTURE: bool = false;

    /// Whether `CommRegister` and `CommDeregister` are used, where the library exports them.
    const REGISTRATION: bool = false;

    /// How many devices there are. `library` is the collective library, which also reaches the
    /// functions of a runtime that it is linked to.
    fn device_count(library: &SharedLibrary) -> Result<usize>;

    /// Opens a device. `index` is below the count.
    fn open(library: &SharedLibrary, index: usize) -> Result<Self>;

    /// Runs `work` with this device current on the calling thread, which may be any thread.
    fn on_device<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T>;

    /// Allocates device memory. `bytes` is never zero.
    fn alloc(&self, bytes: usize) -> Result<*mut c_void>;

    /// Frees what `alloc` returned.
    unsafe fn free(&self, memory: *mut c_void) -> Result<()>;

    /// Copies to, from or on the device, in the stream's order.
    unsafe fn copy(&self, copy: Memcpy, stream: *mut c_void) -> Result<()>;

    /// Makes a stream.
    fn create_stream(&self) -> Result<*mut c_void>;

    /// Releases an idle stream.
    unsafe fn destroy_stream(&self, stream: *mut c_void) -> Result<()>;

    /// Whether the stream's work is finished. A runtime that cannot ask may wait instead.
    unsafe fn query_stream(&self, stream: *mut c_void) -> Result<Progress>;

    /// Where the library is installed, if the system's loader may not know.
    fn folders() -> Vec<PathBuf> {
        Vec::new()
    }

    /// The device that the calling thread has selected, if any. With it,
    /// [`on_device`](Self::on_device) must put that device back.
    fn current_device(library: &SharedLibrary) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Selects the calling thread's device, for the suite.
    fn select_device(library: &SharedLibrary, index: usize) -> Result<()> {
        Err(Error::unsupported("the adaptor does not implement `select_device`"))
    }

    /// The device's model, for reports.
    fn device_name(&self) -> Option<String> {
        None
    }

    /// Whether this `version` of the library has a listed dtype. The host moves others as bytes.
    fn knows(&self, version: Option<i32>, dtype: DType) -> bool {
        true
    }

    /// Whether this device, with this `version` of the library, reduces a listed dtype with `op`.
    fn reduces(&self, version: Option<i32>, dtype: DType, op: Op) -> bool {
        true
    }

    /// Whether [`NON_BLOCKING`](Self::NON_BLOCKING) communicators are safe to use in this `version`.
    /// An error fails `init`.
    fn allows_non_blocking(version: Option<i32>) -> Result<bool> {
        Ok(true)
    }

    /// Does a collective on a communicator of one rank, for which libraries often have separate
    /// code. `library` makes the library's own call, and may be given other arguments.
    unsafe fn on_one_rank(
        &self,
        call: Collective,
        stream: *mut c_void,
        library: &dyn Fn(Collective) -> Result<()>,
    ) -> Result<()> {
        library(call)
    }

    /// Gives `calls` a stream whose work is thrown away, as in a graph that is never launched. Only
    /// for [`CONNECTS_ON_FIRST_USE`](Self::CONNECTS_ON_FIRST_USE).
    fn without_running(&self, calls: &dyn Fn(*mut c_void) -> Result<()>) -> Result<()> {
        Err(Error::unsupported(
            "a bug in the adaptor: `CONNECTS_ON_FIRST_USE` is true, but `without_running` is not implemented",
        ))
    }

    /// Whether its streams are a runtime's, which a framework may pass in too.
    #[doc(hidden)]
    fn has_streams(&self) -> bool {
        true
    }

    /// Adds limits, promises or a device type to what was found in the library.
    fn capabilities(&self, found: Capabilities) -> Capabilities {
        found
    }

    /// The variables that `local_rank` needs when the machine has fewer devices than ranks.
    fn share_devices(version: Option<i32>, local_rank: usize) -> Result<RankEnvironment> {
        Ok(RankEnvironment::default())
    }

    /// Makes an event that marks the end of the work that is on `stream` now.
    unsafe fn record_event(&self, stream: *mut c_void) -> Result<*mut c_void> {
        Err(no_events())
    }

    /// Whether the event is reached.
    unsafe fn query_event(&self, event: *mut c_void) -> Result<Progress> {
        Err(no_events())
    }

    /// Holds back later work on `stream` until the event is reached.
    unsafe fn wait_for_event(&self, event: *mut c_void, stream: *mut c_void) -> Result<()> {
        Err(no_events())
    }

    /// Releases an event, which may not be reached yet.
    unsafe fn destroy_event(&self, event: *mut c_void) -> Result<()> {
        Err(no_events())
    }

    /// Whether the stream is being captured.
    unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        Err(no_capture())
    }

    /// Starts to capture the stream.
    unsafe fn begin_capture(&self, stream: *mut c_void) -> Result<()> {
        Err(no_capture())
    }

    /// Ends the capture, and returns a graph that is ready to launch, such as a `cudaGraphExec_t`.
    unsafe fn end_capture(&self, stream: *mut c_void) -> Result<*mut c_void> {
        Err(no_capture())
    }

    /// Puts the graph's work on the stream.
    unsafe fn launch_graph(&self, graph: *mut c_void, stream: *mut c_void) -> Result<()> {
        Err(no_capture())
    }

    /// Releases a graph, whose launches may be unfinished.
    unsafe fn destroy_graph(&self, graph: *mut c_void) -> Result<()> {
        Err(no_capture())
    }

    /// As [`Adaptor::retain_in_graph`](cclkit_adaptor::Adaptor::retain_in_graph).
    unsafe fn retain_in_graph(&self, stream: *mut c_void, owner: Box<dyn Send>) -> Result<()> {
        Ok(())
    }
}

fn no_events() -> Error {
    Error::unsupported(
        "a bug in the adaptor: `EVENTS` is true, but a method on events is not implemented",
    )
}

fn no_capture() -> Error {
    Error::unsupported(
        "a bug in the adaptor: `CAPTURE` is true, but a method on graphs is not implemented",
    )
}
