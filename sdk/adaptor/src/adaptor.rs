//! The trait that a vendor implements.

use std::ffi::c_void;
use std::time::Duration;

use crate::{
    AllToAllV, Capabilities, Collective, Error, Init, Library, Memcpy, Open, RankEnvironment,
    ReduceLocal, Result, Scale, Transfer,
};
#[cfg(doc)]
use crate::{ErrorKind, Feature};

/// How a wait with a time limit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    /// The work has finished.
    Done,
    /// The work has not finished yet. The host will ask again.
    Pending,
}

/// An event is a point in the work of a stream, as in CUDA. [`Adaptor::record_event`] creates it.
/// The host may destroy it before the stream has reached it.
pub trait Event<Stream>: Send + Sync {
    /// Waits up to the time limit for the stream to reach the event. With a limit of zero, it only
    /// checks.
    fn sync(&self, limit: Duration) -> Result<Progress>;

    /// Makes the later work on `stream` wait until the event is reached, as `cudaStreamWaitEvent`
    /// does.
    fn hold(&self, stream: &Stream) -> Result<()>;
}

/// A graph is captured work, as in CUDA. [`Adaptor::end_capture`] creates it. The host may destroy
/// it before its launches have finished.
pub trait Graph<Stream>: Send + Sync {
    /// Enqueues the captured work on `stream`, which can differ from the stream that was captured.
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

/// An adaptor connects a vendor's collective library to cclkit. The host is the part of cclkit that
/// calls it.
///
/// The ten functions from [`Adaptor::open`] to [`Adaptor::recv`] are required. All others are
/// optional, and so is every function that a later release adds. The host calls an optional
/// function that does work on the device only if [`Adaptor::capabilities`] declares it, and builds
/// the missing collectives from the others.
///
/// In Rust, a value of this type is one open device. Its `Drop` closes the device, and the `Drop`
/// of each other type destroys that object.
///
/// # Order
/// A call that takes a stream happens after the earlier work on that stream, and before the later
/// work. It may return at once, or block until the peers have made the matching call. While it
/// blocks, it should check [`Init::cancel`]. A `send` may wait for its `recv`.
///
/// # Threads
/// Any thread may call. The host makes one call at a time on a communicator. By default, it also
/// makes one call at a time across the communicators of a device. [`Feature::Threads`] and
/// [`Feature::IndependentTransfers`] allow more. `init`, `abort`, `async_error` and the functions
/// for memory and streams may be called at any time.
///
/// # Lifetimes
/// The host destroys streams, events and communicators before it closes their device. It destroys a
/// stream or a communicator, or frees memory, only after the work that uses it has finished. After
/// a failure, it does not release anything that may still be in use.
///
/// # Graph capture
/// This section applies with [`Feature::Capture`]. On a stream that is being captured, a call or a
/// copy within the device is recorded, and runs at each launch of the graph. The call may still
/// wait for its peers in order to connect. During a capture, the host may call `init`, and other
/// threads may query earlier events. Neither may break the capture.
///
/// The host does not see a framework launch a graph. So the adaptor must keep the launches and the
/// other calls of one communicator in the order in which they were made, even on different streams,
/// as NCCL does.
///
/// # Safety of calls
/// The host has checked the arguments of each call, and passes only what the capabilities declare.
/// It keeps every buffer valid, and does not touch it, until the call has finished on its stream.
/// Buffers are aligned to the size of their elements, and they do not always come from `alloc`.
#[expect(unused_variables, reason = "the defaults name their arguments for the docs")]
pub trait Adaptor: Sized + Send + Sync + 'static {
    /// The name by which users select the adaptor. It consists of lower-case letters, digits and
    /// `_`.
    const NAME: &'static str;

    /// The keys of the options that the adaptor reads. The host passes it no other keys, unless one
    /// of them is `*`.
    const OPTIONS: &'static [&'static str] = &[];

    /// A stream is a queue of work on the device. The host destroys it after its work has finished.
    type Stream: Send + Sync + 'static;

    /// A communicator, as one rank sees it. When the host destroys it, it must release everything
    /// that it holds.
    type Comm: Send + Sync + 'static;

    /// Opens a device. A process may open several devices, and the same device more than once.
    fn open(request: &Open) -> Result<Self>;

    /// Allocates device memory that is aligned to at least 8 bytes. `bytes` is never zero.
    fn alloc(&self, bytes: usize) -> Result<*mut c_void>;

    /// Frees memory that [`Adaptor::alloc`] returned for the same number of `bytes`. No work uses
    /// it any more.
    ///
    /// # Safety
    /// The caller guarantees both of these conditions.
    unsafe fn free(&self, memory: *mut c_void, bytes: usize) -> Result<()>;

    /// Copies to, from or within the device, in order with the other work on `stream`. Host memory,
    /// too, stays valid until the copy has finished.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn copy(&self, copy: Memcpy, stream: &Self::Stream) -> Result<()>;

    /// Creates a stream.
    fn create_stream(&self) -> Result<Self::Stream>;

    /// Waits up to the time limit for the work on `stream`. With a limit of zero, it only checks.
    ///
    /// In `stream_sync`, unfinished work is not an error: report that it is pending, and the host
    /// calls again. You may report that before the time limit has passed. If your library can only
    /// wait without a limit, do that. The host can then print a time-out, but cannot return it to
    /// the program.
    fn stream_sync(&self, stream: &Self::Stream, limit: Duration) -> Result<Progress>;

    /// Creates this rank's communicator. Every rank calls it at about the same time.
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

    /// Declares what this device can do. The host calls it once, after [`Adaptor::open`]. By
    /// default, `all_reduce` sums f32, and `send` and `recv` transfer u8.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Finds the vendor's library, and describes it for reports. It must work without a driver or a
    /// device.
    fn probe() -> Result<Library> {
        Ok(Library::default())
    }

    /// Gives the number of devices, or an error that says why there are none. If the number is
    /// unknown, which is the default, each rank opens the device of its local rank.
    ///
    /// In Rust, `None` means unknown.
    fn device_count() -> Result<Option<usize>> {
        Ok(None)
    }

    /// Gives the environment variables that the process of `local_rank` needs when `local_ranks`
    /// processes start on this machine. A variable that the user has set keeps its value.
    ///
    /// An error of the kind [`ErrorKind::Unsupported`] means that this machine cannot run that many
    /// ranks. The suite then skips that world size, and `cclkit run` and `cclkit bench` report the
    /// error.
    fn rank_environment(local_rank: usize, local_ranks: usize) -> Result<RankEnvironment> {
        Ok(RankEnvironment::default())
    }

    /// Gives the device that the calling thread has selected in the vendor's runtime, as
    /// `cudaGetDevice` does. The device is unknown if the thread has selected none, or if the
    /// runtime has no current device.
    ///
    /// In Rust, `None` means unknown.
    fn current_device() -> Result<Option<usize>> {
        Ok(None)
    }

    /// Selects the calling thread's device, as `cudaSetDevice` does. The suite uses it to check
    /// that no other function changes the selection.
    fn select_device(index: usize) -> Result<()> {
        Err(Error::unsupported("the adaptor does not implement `select_device`"))
    }

    /// Gives the device's model, for reports.
    fn device_name(&self) -> Option<String> {
        None
    }

    /// Multiplies a buffer by a factor. With it, avg and premulsum of floats stay on the device.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn scale(&self, call: Scale, stream: &Self::Stream) -> Result<()> {
        Err(missing("scale"))
    }

    /// Reduces one buffer into another on this device. With it, derived reductions transfer the
    /// least data.
    ///
    /// # Safety
    /// As the [trait](Adaptor#safety-of-calls) says.
    unsafe fn reduce_local(&self, call: ReduceLocal, stream: &Self::Stream) -> Result<()> {
        Err(missing("reduce_local"))
    }

    /// Creates an event that marks the end of the work that is on `stream` now.
    fn record_event(&self, stream: &Self::Stream) -> Result<Box<dyn Event<Self::Stream>>> {
        Err(missing("record_event"))
    }

    /// Wraps a stream that a framework owns, such as a `cudaStream_t`. `handle` is a stream of this
    /// device, or zero for its default stream, and it outlives the wrapper. Destroying the wrapper
    /// must not destroy the framework's stream.
    ///
    /// # Safety
    /// The caller guarantees what is said here of `handle`.
    unsafe fn adopt_stream(&self, handle: usize) -> Result<Self::Stream> {
        Err(missing("adopt_stream"))
    }

    /// Gives the handle of `stream`, in the form that [`Adaptor::adopt_stream`] takes.
    fn stream_handle(&self, stream: &Self::Stream) -> Result<usize> {
        Err(missing("stream_handle"))
    }

    optional_calls! {
        /// Runs sends and receives together, as an NCCL group does, so that none waits for another.
        /// Transfers with one peer in one direction keep their order. Each also matches a plain
        /// `send` or `recv` of the peer.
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

    /// Makes the later work on `stream` wait until every rank's stream has reached its barrier.
    fn barrier(&self, comm: &Self::Comm, stream: &Self::Stream) -> Result<()> {
        Err(missing("barrier"))
    }

    /// Ends the communicator's queued and blocked calls. It must not wait for a peer, or for a lock
    /// that a stuck call holds. Each call that it interrupts must give an error: from the call
    /// itself, from `stream_sync` or from `async_error`.
    ///
    /// The host calls it at most once for a communicator. Calls may still arrive after it: a call
    /// that another thread had already begun, and `async_error`. So keep what they need until the
    /// communicator is destroyed.
    fn abort(&self, comm: &Self::Comm) -> Result<()> {
        Err(missing("abort"))
    }

    /// Returns the error that the communicator has met in the background, or success if there is
    /// none. It must not block.
    fn async_error(&self, comm: &Self::Comm) -> Result<()> {
        Err(missing("async_error"))
    }

    /// Says whether `stream` is being captured. The host asks before every call, so it must be
    /// fast.
    fn is_capturing(&self, stream: &Self::Stream) -> Result<bool> {
        Err(missing("is_capturing"))
    }

    /// Starts to capture `stream`. Only the suite uses it, because frameworks call the vendor's
    /// runtime themselves.
    fn begin_capture(&self, stream: &Self::Stream) -> Result<()> {
        Err(missing("begin_capture"))
    }

    /// Ends the capture that this thread has begun, and gives a graph that is ready to launch.
    fn end_capture(&self, stream: &Self::Stream) -> Result<Box<dyn Graph<Self::Stream>>> {
        Err(missing("end_capture"))
    }

    /// Keeps an object of the host alive, as a CUDA user object does, for the graph into which
    /// `stream` is being captured. Release the object, from any thread, after the graph has been
    /// destroyed and its launches have finished. The object holds the communicator and the host's
    /// temporary memory.
    ///
    /// Without this function, a program must destroy its graphs before their communicators.
    ///
    /// In Rust, the object is `owner`, and dropping it releases it.
    fn retain_in_graph(&self, stream: &Self::Stream, owner: Box<dyn Send>) -> Result<()> {
        Ok(())
    }

    /// Prepares a range of device memory for the communicator's calls, as `ncclCommRegister` does.
    /// You choose the number that is returned as the registration's handle. Registering is a hint
    /// for this rank: it waits for no peer, and changes no result.
    ///
    /// The range is not empty, and stays allocated while it is registered. Ranges may overlap or
    /// repeat. Any thread may call this function at any time, even during another call. Destroying
    /// the communicator ends the remaining registrations.
    ///
    /// # Safety
    /// The caller guarantees what is said here of the range.
    unsafe fn register_buffer(
        &self,
        comm: &Self::Comm,
        start: *mut c_void,
        bytes: usize,
    ) -> Result<usize> {
        Err(missing("register_buffer"))
    }

    /// Ends one registration. The handle came from [`Adaptor::register_buffer`] on the same
    /// communicator, and is not used again. The memory may then be freed, and its address may be
    /// reused.
    ///
    /// # Safety
    /// The caller guarantees what is said here of the handle.
    unsafe fn deregister_buffer(&self, comm: &Self::Comm, handle: usize) -> Result<()> {
        Err(missing("deregister_buffer"))
    }
}

fn missing(method: &str) -> Error {
    Error::unsupported(format!("`{method}` is declared in the capabilities, but not implemented"))
        .with_help("implement it, or remove it from `capabilities`")
}
