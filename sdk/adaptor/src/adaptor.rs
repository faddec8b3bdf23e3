//! The trait that a vendor implements.

use std::ffi::c_void;
use std::time::Duration;

use crate::{
    AllToAllV, Capabilities, Collective, Error, Init, Library, Memcpy, Open, RankEnvironment,
    ReduceLocal, Result, Scale, Transfer,
};

/// How a wait with a time limit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    /// The work is finished.
    Done,
    /// Not yet; the host will ask again.
    Pending,
}

/// A point in a stream's work, from [`Adaptor::record_event`]. `Drop` releases it, maybe before
/// it is reached.
pub trait Event<Stream>: Send + Sync {
    /// Waits up to `limit` for the point to be reached. A zero limit only asks.
    fn sync(&self, limit: Duration) -> Result<Progress>;

    /// Holds back later work on `stream` until the point is reached.
    fn hold(&self, stream: &Stream) -> Result<()>;
}

/// Captured work, from [`Adaptor::end_capture`]. `Drop` releases it, maybe before its launches have
/// finished.
pub trait Graph<Stream>: Send + Sync {
    /// Puts the captured work on `stream`, which need not be the one that was captured.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says, for each captured call.
    unsafe fn launch(&self, stream: &Stream) -> Result<()>;
}

/// Declares optional methods that take a communicator, a call and a stream.
macro_rules! optional_calls {
    ($($(#[$doc:meta])* $method:ident($arguments:ty);)+) => {$(
        $(#[$doc])*
        ///
        /// # Safety
        /// As the [trait](Adaptor#safety-of-calls) says.
        unsafe fn $method(&self, comm: &Self::Comm, call: $arguments, stream: &Self::Stream) -> Result<()> {
            Err(missing(stringify!($method)))
        }
    )+};
}

/// One open device of a vendor's collective library.
///
/// Ten methods are required. The host calls an optional one only where
/// [`capabilities`](Self::capabilities) declares it, and derives what is missing. Whatever a later
/// release adds to this trait is optional too.
///
/// # Order
/// A call that takes a stream happens after the earlier work on that stream, and before the later.
/// It may return at once, or block until the peers have made the matching call, watching
/// [`Init::cancel`] if it can. `send` may wait for its `recv`.
///
/// # Threads
/// Any thread may call. The host makes one call at a time on a communicator, and by default one
/// at a time across the communicators of a device; [`Feature::Threads`](crate::Feature::Threads)
/// and [`Feature::IndependentTransfers`](crate::Feature::IndependentTransfers) lift that. `init`,
/// `abort`, `async_error` and the methods on memory and streams may come at any time.
///
/// # Lifetimes
/// The host drops streams, events and communicators before their device. It drops a stream or
/// communicator, or frees memory, only once the work that uses it has finished; after a failure
/// it leaks what it cannot be sure of.
///
/// # Graph capture
/// With [`Feature::Capture`](crate::Feature::Capture), a call or a copy on the device that is made on
/// a stream that is being captured is recorded, and runs at each launch of the graph. It may still
/// wait for its peers in order to connect. `init` may come during a capture, and other threads may
/// ask about earlier events; neither may break it. The host does not see a framework's launches, so
/// the adaptor keeps the launches and the other calls of one communicator in the order in which they
/// were made, on whichever streams they are, as NCCL does.
///
/// # Safety of calls
/// The caller of an `unsafe` method has checked the arguments, passes only what the capabilities
/// declare, and keeps every buffer valid and otherwise untouched until the stream has passed the
/// call. Buffers are aligned to their element, and need not come from `alloc`.
#[expect(unused_variables, reason = "the defaults name their arguments for the docs")]
pub trait Adaptor: Sized + Send + Sync + 'static {
    /// The name that users select it by: lower-case letters, digits and `_`.
    const NAME: &'static str;

    /// The option keys that it reads. It is given no other; `"*"` lets all through.
    const OPTIONS: &'static [&'static str] = &[];

    /// A queue of work on the device.
    type Stream: Send + Sync + 'static;

    /// One rank's end of a communicator.
    type Comm: Send + Sync + 'static;

    /// Opens a device. A process may open several, and the same one more than once.
    fn open(request: &Open) -> Result<Self>;

    /// Allocates device memory, aligned to 8 bytes at least. `bytes` is never zero.
    fn alloc(&self, bytes: usize) -> Result<*mut c_void>;

    /// Frees device memory.
    ///
    /// # Safety
    /// `memory` came from [`alloc`](Self::alloc) with these `bytes`, and nothing uses it any more.
    unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()>;

    /// Copies to, from or on the device.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says, for host memory too.
    unsafe fn copy(&self, copy: Memcpy, stream: &Self::Stream) -> Result<()>;

    /// Makes a stream.
    fn create_stream(&self) -> Result<Self::Stream>;

    /// Waits up to `limit` for the work on `stream`. A zero limit only asks.
    ///
    /// It may answer [`Progress::Pending`] early. If the library can only wait without a limit,
    /// do that: the host then prints a time-out that it cannot return.
    fn stream_sync(&self, stream: &Self::Stream, limit: Duration) -> Result<Progress>;

    /// Joins a communicator. Every rank calls this at about the same time.
    fn init(&self, init: &Init<'_>) -> Result<Self::Comm>;

    /// Gives every rank the reduction of all inputs, with the same bits on each.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn all_reduce(
        &self,
        comm: &Self::Comm,
        call: Collective,
        stream: &Self::Stream,
    ) -> Result<()>;

    /// Sends one message.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn send(&self, comm: &Self::Comm, call: Transfer, stream: &Self::Stream) -> Result<()>;

    /// Receives one message.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn recv(&self, comm: &Self::Comm, call: Transfer, stream: &Self::Stream) -> Result<()>;

    /// What this device can do. The host asks once, after `open`.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Finds the vendor's library, without needing a driver or a device.
    fn probe() -> Result<Library> {
        Ok(Library::default())
    }

    /// How many devices there are, or why there are none. With `None`, each rank opens the device
    /// of its local rank.
    fn device_count() -> Result<Option<usize>> {
        Ok(None)
    }

    /// The variables that `local_rank` needs when `local_ranks` processes start on this machine.
    /// An [`Error::unsupported`] says that the machine cannot hold that many.
    fn rank_environment(local_rank: usize, local_ranks: usize) -> Result<RankEnvironment> {
        Ok(RankEnvironment::default())
    }

    /// The device that the calling thread has selected in the vendor's runtime, as `cudaGetDevice`
    /// gives it. `None` if it has selected none, or if the runtime has no such notion.
    fn current_device() -> Result<Option<usize>> {
        Ok(None)
    }

    /// Selects the calling thread's device, as `cudaSetDevice` does. The suite uses it to check that
    /// no other method changes the selection.
    fn select_device(index: usize) -> Result<()> {
        Err(Error::unsupported("the adaptor has no current device"))
    }

    /// The device's model, for reports.
    fn device_name(&self) -> Option<String> {
        None
    }

    /// Multiplies by a factor. With it, avg and PreMulSum of floats stay on the device.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn scale(&self, call: Scale, stream: &Self::Stream) -> Result<()> {
        Err(missing("scale"))
    }

    /// Folds one buffer into another. With it, derived reductions move the least data.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn reduce_local(&self, call: ReduceLocal, stream: &Self::Stream) -> Result<()> {
        Err(missing("reduce_local"))
    }

    /// Marks the end of the work that is on `stream` now.
    fn record_event(&self, stream: &Self::Stream) -> Result<Box<dyn Event<Self::Stream>>> {
        Err(missing("record_event"))
    }

    /// Wraps a stream that a framework owns, such as a `cudaStream_t`. Dropping the wrapper leaves
    /// the stream alone.
    ///
    /// # Safety
    /// `handle` is a stream of this device, or zero for its default stream, and outlives the wrapper.
    unsafe fn adopt_stream(&self, handle: usize) -> Result<Self::Stream> {
        Err(missing("adopt_stream"))
    }

    /// The handle of `stream`, as [`adopt_stream`](Self::adopt_stream) takes it.
    fn stream_handle(&self, stream: &Self::Stream) -> Result<usize> {
        Err(missing("stream_handle"))
    }

    optional_calls! {
        /// Runs sends and receives together, so that none waits for another. Those to one peer in
        /// one direction keep their order, and each matches a plain `send` or `recv` as well.
        batch(&[Transfer]);
        /// Gives the root the reduction of all inputs.
        reduce(Collective);
        /// Gives every rank the root's input.
        broadcast(Collective);
        /// Gives every rank all inputs.
        all_gather(Collective);
        /// Gives each rank its block of the reduction of all inputs.
        reduce_scatter(Collective);
        /// Gives each rank its block of every input.
        all_to_all(Collective);
        /// Gives each rank its block of every input, where blocks differ in size.
        all_to_all_v(AllToAllV<'_>);
        /// Gives the root all inputs.
        gather(Collective);
        /// Gives each rank its block of the root's input.
        scatter(Collective);
    }

    /// Holds back `stream` until every rank's stream has reached its own barrier.
    fn barrier(&self, comm: &Self::Comm, stream: &Self::Stream) -> Result<()> {
        Err(missing("barrier"))
    }

    /// Ends the communicator's calls, queued or blocked, without waiting for a peer or for a lock
    /// that a stuck call holds. What it cut short must give an error: from its call, `stream_sync`
    /// or `async_error`.
    ///
    /// The host calls it at most once. A call that another thread had already begun may still arrive
    /// afterwards, and so may `async_error`: keep what they need until `comm` is dropped.
    fn abort(&self, comm: &Self::Comm) -> Result<()> {
        Err(missing("abort"))
    }

    /// The error that the communicator has met in the background, if any. It must not block.
    fn async_error(&self, comm: &Self::Comm) -> Result<()> {
        Err(missing("async_error"))
    }

    /// Whether `stream` is being captured. The host asks before every call, so it must be quick.
    fn is_capturing(&self, stream: &Self::Stream) -> Result<bool> {
        Err(missing("is_capturing"))
    }

    /// Starts to capture `stream`. The suite uses it; frameworks ask the runtime themselves.
    fn begin_capture(&self, stream: &Self::Stream) -> Result<()> {
        Err(missing("begin_capture"))
    }

    /// Ends the capture that this thread has begun, and returns a graph that is ready to launch.
    fn end_capture(&self, stream: &Self::Stream) -> Result<Box<dyn Graph<Self::Stream>>> {
        Err(missing("end_capture"))
    }

    /// Keeps `owner` until the graph into which `stream` is being captured has been destroyed and
    /// its launches have finished, as a CUDA user object does. It holds the communicator and the
    /// host's scratch memory, and any thread may drop it.
    ///
    /// By default it is dropped at once. A program must then destroy its graphs before their
    /// communicators.
    fn retain_in_graph(&self, stream: &Self::Stream, owner: Box<dyn Send>) -> Result<()> {
        Ok(())
    }

    /// Prepares a range of device memory for the communicator's calls, and returns any number that
    /// names the registration. It is a local hint: it waits for no peer, and changes no result.
    ///
    /// Ranges may overlap or repeat. It may come from any thread at any time, also during a call.
    /// Dropping the communicator ends the registrations that are left.
    ///
    /// # Safety
    /// The range is not empty, and stays allocated while it is registered.
    unsafe fn register_buffer(
        &self,
        comm: &Self::Comm,
        start: *mut c_void,
        bytes: usize,
    ) -> Result<usize> {
        Err(missing("register_buffer"))
    }

    /// Ends one registration. The memory may then be freed, and its address used again.
    ///
    /// # Safety
    /// `handle` came from [`register_buffer`](Self::register_buffer) on `comm`, and this is its last
    /// use.
    unsafe fn deregister_buffer(&self, comm: &Self::Comm, handle: usize) -> Result<()> {
        Err(missing("deregister_buffer"))
    }
}

fn missing(method: &str) -> Error {
    Error::unsupported(format!("`{method}` is declared in the capabilities, but not implemented"))
        .with_help("implement it, or remove it from `capabilities`")
}
