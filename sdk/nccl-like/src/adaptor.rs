//! [`Adaptor`] for any [`Vendor`].

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, Call, Cancel, Capabilities, Collective, Error, Event, Feature, Graph, Init, Library,
    Memcpy, Op, Open, Progress, RankEnvironment, Result, Transfer,
};

use crate::api::Api;
use crate::comm::Comm;
use crate::description::Description;
use crate::stream::{Queue, Stream};
use crate::{SharedLibrary, Vendor};

/// The adaptor of `V`, to pass to `register_adaptor!`.
pub struct NcclLike<V: Vendor> {
    api: Arc<Api>,
    device: Arc<V>,
}

/// For profiles, whose [`Description`] stands in place of the constants of `V`.
#[doc(hidden)]
impl<V: Vendor> NcclLike<V> {
    /// # Safety
    /// `description` is true of `library`.
    pub unsafe fn described(
        library: SharedLibrary,
        description: Description,
        (index, device): (usize, V),
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let api = unsafe { Api::new(library, description, index) }?;
        Ok(Self { api: Arc::new(api), device: Arc::new(device) })
    }

    /// # Safety
    /// As above.
    pub unsafe fn describe(library: SharedLibrary, description: Description) -> Result<Library> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Api::new(library, description, 0) }?.describe())
    }

    /// As `init`, where `share` gives every rank the bytes of rank 0.
    pub fn join(
        &self,
        rank: usize,
        ranks: usize,
        cancel: Cancel,
        share: &dyn Fn(&mut [u8]) -> Result<()>,
    ) -> Result<Comm<V>> {
        Comm::join((&self.api, &self.device), (rank, ranks), cancel, share)
    }
}

macro_rules! collectives {
    ($($method:ident),+) => {$(
        unsafe fn $method(&self, comm: &Comm<V>, call: Collective, stream: &Stream<V>) -> Result<()> {
            // SAFETY: the host vouches for the buffers.
            unsafe { comm.collective(call, stream) }
        }
    )+};
}

impl<V: Vendor> Adaptor for NcclLike<V> {
    const NAME: &'static str = V::NAME;
    type Stream = Stream<V>;
    type Comm = Comm<V>;

    fn probe() -> Result<Library> {
        Ok(Api::load::<V>()?.describe())
    }

    fn device_count() -> Result<Option<usize>> {
        devices::<V>(&Api::load::<V>()?).map(Some)
    }

    fn current_device() -> Result<Option<usize>> {
        V::current_device(&Api::load::<V>()?.library)
    }

    fn select_device(index: usize) -> Result<()> {
        V::select_device(&Api::load::<V>()?.library, index)
    }

    fn rank_environment(local_rank: usize, local_ranks: usize) -> Result<RankEnvironment> {
        let api = Api::load::<V>()?;
        if local_ranks <= devices::<V>(&api)? {
            return Ok(RankEnvironment::default());
        }
        V::share_devices(api.version, local_rank)
    }

    fn open(request: &Open) -> Result<Self> {
        let (api, index) = (Api::load::<V>()?, request.index);
        let count = devices::<V>(&api)?;
        if index >= count {
            let message = format!("there is no device {index}: this process sees {count}");
            return Err(Error::invalid_argument(message));
        }
        Ok(Self { device: Arc::new(V::open(&api.library, index)?), api: Arc::new(api) })
    }

    fn device_name(&self) -> Option<String> {
        self.device.device_name()
    }

    fn capabilities(&self) -> Capabilities {
        let api = &*self.api;
        let groups = api.GroupStart.is_some() && api.GroupEnd.is_some();
        let (reductions, movements): (Vec<_>, Vec<_>) = present([
            (Call::AllReduce, true),
            (Call::Send, true),
            (Call::Recv, true),
            (Call::Batch, groups),
            (Call::Reduce, api.Reduce.is_some()),
            (Call::ReduceScatter, api.ReduceScatter.is_some()),
            (Call::Broadcast, api.Broadcast.is_some()),
            (Call::AllGather, api.AllGather.is_some()),
            (Call::AllToAll, api.AlltoAll.is_some()),
            (Call::Gather, api.Gather.is_some()),
            (Call::Scatter, api.Scatter.is_some()),
        ])
        .partition(|call| call.reduces());
        let scales = api.RedOpCreatePreMulSum.is_some() && api.RedOpDestroy.is_some();
        let ops =
            api.description.ops.iter().map(|&(op, _)| op).chain(scales.then_some(Op::PreMulSum));

        let mut found = Capabilities::none();
        for &(dtype, _) in
            api.description.dtypes.iter().filter(|entry| self.device.knows(api.version, entry.0))
        {
            let reduces = |&op: &Op| self.device.reduces(api.version, dtype, op);
            let ops: Vec<Op> = ops.clone().filter(reduces).collect();
            found = found.moves(&movements, &[dtype]).reduces(&reductions, &[dtype], &ops);
        }
        let features = present([
            (Feature::AdoptStream, self.device.has_streams()),
            (Feature::Events, api.description.events),
            (Feature::SelfSend, api.description.self_send && groups),
            (Feature::Abort, api.CommAbort.is_some()),
            (Feature::AsyncError, api.CommGetAsyncError.is_some()),
            (Feature::Capture, V::CAPTURE),
            (Feature::Registration, V::REGISTRATION && api.has_registration()),
        ]);
        self.device.capabilities(features.fold(found, Capabilities::with))
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        self.device.on_device(|| self.device.alloc(bytes))
    }

    unsafe fn free(&self, memory: *mut c_void, _bytes: usize) -> Result<()> {
        // SAFETY: the host vouches for the memory.
        self.device.on_device(|| unsafe { self.device.free(memory) })
    }

    unsafe fn copy(&self, copy: Memcpy, stream: &Stream<V>) -> Result<()> {
        // SAFETY: the host vouches for both ranges.
        self.device.on_device(|| unsafe { self.device.copy(copy, stream.raw()) })
    }

    fn create_stream(&self) -> Result<Stream<V>> {
        let handle = self.device.on_device(|| self.device.create_stream())? as usize;
        Ok(Arc::new(Queue { device: Arc::clone(&self.device), handle, adopted: false }))
    }

    unsafe fn adopt_stream(&self, handle: usize) -> Result<Stream<V>> {
        Ok(Arc::new(Queue { device: Arc::clone(&self.device), handle, adopted: true }))
    }

    fn stream_handle(&self, stream: &Stream<V>) -> Result<usize> {
        Ok(stream.handle)
    }

    fn stream_sync(&self, stream: &Stream<V>, limit: Duration) -> Result<Progress> {
        stream.sync(limit)
    }

    fn record_event(&self, stream: &Stream<V>) -> Result<Box<dyn Event<Stream<V>>>> {
        stream.record()
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm<V>> {
        self.join(init.rank, init.world_size, init.cancel, &|id| init.bootstrap.broadcast(0, id))
    }

    collectives!(
        all_reduce,
        reduce,
        reduce_scatter,
        broadcast,
        all_gather,
        all_to_all,
        gather,
        scatter
    );

    unsafe fn send(&self, comm: &Comm<V>, call: Transfer, stream: &Stream<V>) -> Result<()> {
        // SAFETY: the host vouches for the buffer.
        unsafe { comm.transfer(call, stream) }
    }

    unsafe fn recv(&self, comm: &Comm<V>, call: Transfer, stream: &Stream<V>) -> Result<()> {
        // SAFETY: the host vouches for the buffer.
        unsafe { comm.transfer(call, stream) }
    }

    unsafe fn batch(&self, comm: &Comm<V>, calls: &[Transfer], stream: &Stream<V>) -> Result<()> {
        // SAFETY: the host vouches for the buffers.
        unsafe { comm.batch(calls, stream) }
    }

    fn abort(&self, comm: &Comm<V>) -> Result<()> {
        comm.abort()
    }

    fn async_error(&self, comm: &Comm<V>) -> Result<()> {
        comm.async_error()
    }

    #[inline]
    fn is_capturing(&self, stream: &Stream<V>) -> Result<bool> {
        // SAFETY: the stream is alive.
        self.device.on_device(|| unsafe { self.device.is_capturing(stream.raw()) })
    }

    fn begin_capture(&self, stream: &Stream<V>) -> Result<()> {
        // SAFETY: the stream is alive.
        self.device.on_device(|| unsafe { self.device.begin_capture(stream.raw()) })
    }

    fn end_capture(&self, stream: &Stream<V>) -> Result<Box<dyn Graph<Stream<V>>>> {
        stream.end_capture()
    }

    fn retain_in_graph(&self, stream: &Stream<V>, owner: Box<dyn Send>) -> Result<()> {
        // SAFETY: the stream is alive.
        self.device.on_device(|| unsafe { self.device.retain_in_graph(stream.raw(), owner) })
    }

    unsafe fn register_buffer(
        &self,
        comm: &Comm<V>,
        start: *mut c_void,
        bytes: usize,
    ) -> Result<usize> {
        // SAFETY: the host vouches for the range.
        unsafe { comm.register(start, bytes) }
    }

    unsafe fn deregister_buffer(&self, comm: &Comm<V>, handle: usize) -> Result<()> {
        // SAFETY: the host vouches for the handle.
        unsafe { comm.deregister(handle) }
    }
}

fn devices<V: Vendor>(api: &Api) -> Result<usize> {
    match V::device_count(&api.library)? {
        0 => Err(Error::unavailable(format!("{} finds no device", api.library.path().display()))),
        count => Ok(count),
    }
}

fn present<T>(table: impl IntoIterator<Item = (T, bool)>) -> impl Iterator<Item = T> {
    table.into_iter().filter_map(|(item, present)| present.then_some(item))
}
