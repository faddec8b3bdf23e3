//! The trait, implemented. The device, its memory and its streams are the island's.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::time::Duration;

use cclkit::{Config, Device, Launch, Memory, Route, Stream};
use cclkit_adaptor::{
    Adaptor, AllToAllV, Call, Capabilities, Collective, DType, Error, Event, Feature, Init,
    Library, Memcpy, Op, Open, Progress, Result, Transfer, tracing,
};
use parking_lot::Mutex;

use crate::collectives::Across;
use crate::comm::{Comm, after_a_pause};
use crate::settings::{NAME, Settings};

/// The host derives the rest, in which no element crosses the link twice anyway.
const CALLS: [Call; 9] = [
    Call::AllReduce,
    Call::Reduce,
    Call::ReduceScatter,
    Call::Broadcast,
    Call::AllGather,
    Call::AllToAll,
    Call::AllToAllV,
    Call::Send,
    Call::Recv,
];
/// Those whose sums can be divided afterwards. The host derives the others' averages.
const AVERAGED: [DType; 3] = [DType::F32, DType::F64, DType::BF16];
const FEATURES_OF_ISLAND: [Feature; 5] = [
    Feature::HostMemory,
    Feature::SharedDevice,
    Feature::Events,
    Feature::AdoptStream,
    Feature::AsyncError,
];
const FEATURES_OF_BOTH: [Feature; 3] = [Feature::Deterministic, Feature::Threads, Feature::Abort];

/// The adaptors that this process's devices have named, by their choice. A probe gets no options, so
/// it answers for these.
static NAMED: Mutex<BTreeMap<String, cclkit::Adaptor>> = Mutex::new(BTreeMap::new());

pub(crate) struct Mixed {
    settings: Settings,
    /// This rank's place in the option `islands`.
    entry: usize,
    island: Device,
    link: Device,
    strict: bool,
    allocations: Mutex<BTreeMap<usize, Memory>>,
}

/// Each is the island's own call where there is only one island.
macro_rules! collectives {
    ($($method:ident => $across:ident,)+) => {$(
        unsafe fn $method(&self, comm: &Comm, call: Collective, stream: &Stream) -> Result<()> {
            // SAFETY: the host checked the call, and keeps its buffers.
            comm.call(stream, |across| unsafe {
                match across {
                    Some(across) => across.$across(&call),
                    None => comm.island.raw().collective(&call, stream),
                }
            })
        }
    )+};
}

impl Adaptor for Mixed {
    const NAME: &'static str = NAME;
    /// The manual's table of options is generated from this list.
    ///
    /// - `islands` (default: `shm`): Write `ADAPTOR:RANKS` for each island, in the order of the
    ///   job's ranks, and join the entries with `+`. If the last entry has no `:RANKS`, it takes
    ///   all remaining ranks. Otherwise the list repeats when the job has more ranks.
    /// - `link` (default: `shm`, `mpi` or `ucc`): This adaptor connects the islands. It must accept
    ///   host memory.
    /// - `KEY`: Any other option is passed to each of these adaptors that accepts it.
    /// - `NAME.KEY`: The option is passed only to the adaptor `NAME`, as in `sim.methods=all`.
    const OPTIONS: &'static [&'static str] = &["islands", "link", "*"];

    type Stream = Stream;
    type Comm = Comm;

    fn probe() -> Result<Library> {
        let (named, mut library) = (NAMED.lock().clone(), Library::default());
        library.stand_in = named.values().any(is_stand_in);
        Ok(library)
    }

    fn open(request: &Open) -> Result<Self> {
        let settings = Settings::read(&request.options)?;
        NAMED.lock().extend(settings.adaptors().map(|adaptor| (adaptor.choice(), adaptor.clone())));
        let job_rank = match request.job_rank {
            Some(rank) => rank,
            None => Launch::detect()?.map_or(request.index, |launch| launch.rank),
        };
        let open = |adaptor: &cclkit::Adaptor| {
            let mut own = Open::new(adaptor.device_index(request.index)?);
            (own.options, own.job_rank) = (settings.options_for(adaptor), Some(job_rank));
            adaptor.open(&own)
        };
        // Every rank opens the link, needed or not: MPI waits for the whole job to.
        let link = open(&settings.link).map_err(|error| error.context("the link"))?;
        if !link.capabilities().has(Feature::HostMemory) {
            let text = format!(
                "{:?} cannot be the link: it does not support host memory",
                settings.link.name()
            );
            return Err(Error::unsupported(text).with_help("use link=shm, link=ucc or link=mpi"));
        }
        let (entry, adaptor) = settings.island_of(job_rank);
        tracing::info!(job_rank, adaptor = adaptor.name(), "mixed has {}", settings.describe());
        let island = open(adaptor).map_err(|error| error.context("the island"))?;
        let strict = Config::from_env()?.strict;
        Ok(Self { settings, entry, island, link, strict, allocations: Mutex::default() })
    }

    fn capabilities(&self) -> Capabilities {
        let (island, link) = (self.island.capabilities(), self.link.capabilities());
        let mut can = Capabilities::none();
        for (call, &dtype) in
            CALLS.iter().flat_map(|&call| DType::KNOWN.iter().map(move |it| (call, it)))
        {
            let takes = |&op: &Op| {
                let route = Route::of(island, 2, call, dtype, op);
                route.is_ok_and(|route| !self.strict || route != Route::Emulated)
                    && (op != Op::Avg || AVERAGED.contains(&dtype))
                    && (op == Op::Sum || call.reduces())
            };
            let ops: Vec<_> = Op::KNOWN.iter().copied().filter(takes).collect();
            can = can.reduces(&[call], &[dtype], &ops);
        }
        let both = island.intersection(link);
        let features = (FEATURES_OF_ISLAND.into_iter().filter(|&feature| island.has(feature)))
            .chain(FEATURES_OF_BOTH.into_iter().filter(|&feature| both.has(feature)))
            .chain(Feature::DIFFERENCES.into_iter().filter(|&feature| both.has(feature)))
            .chain(Some(Feature::SpansHosts).filter(|&feature| link.has(feature)));
        let can = can.with_device_type(&island.device_type().unwrap_or_default());
        features.fold(can, Capabilities::with)
    }

    fn device_name(&self) -> Option<String> {
        let adaptor = self.island.adaptor();
        let name = self.island.name().ok().flatten().unwrap_or_else(|| adaptor.name().to_owned());
        let note = if is_stand_in(adaptor) { ", on a stand-in library" } else { "" };
        Some(format!("{name}{note}, with {}", self.settings.describe()))
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        let memory = self.island.alloc(bytes)?;
        let start = memory.as_ptr();
        self.allocations.lock().insert(start.addr(), memory);
        Ok(start)
    }

    unsafe fn free(&self, start: *mut c_void, _bytes: usize) -> Result<()> {
        let memory = self.allocations.lock().remove(&start.addr());
        memory.map(drop).ok_or_else(|| Error::invalid_argument("cannot free this memory: this device of the adaptor `mixed` did not allocate it, or it was freed already"))
    }

    unsafe fn copy(&self, copy: Memcpy, stream: &Stream) -> Result<()> {
        // SAFETY: the host checked both ranges, and keeps them.
        unsafe { stream.copy(copy) }
    }

    fn create_stream(&self) -> Result<Stream> {
        self.island.create_stream()
    }

    unsafe fn adopt_stream(&self, handle: usize) -> Result<Stream> {
        // SAFETY: the host's promise; the island keeps only the stream of the latest call.
        unsafe { self.island.adopt_stream(handle) }
    }

    fn stream_handle(&self, stream: &Stream) -> Result<usize> {
        stream.native_handle()
    }

    fn stream_sync(&self, stream: &Stream, limit: Duration) -> Result<Progress> {
        // The host has had the error, and now asks whether it may release what the work used.
        let wait = || stream.sync_for(limit).map_err(after_a_pause);
        stream.progress_after_failure().map_or_else(wait, Ok)
    }

    fn record_event(&self, stream: &Stream) -> Result<Box<dyn Event<Stream>>> {
        Ok(Box::new(IslandEvent(stream.record()?)))
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm> {
        let settings = Settings::read(init.options)?;
        if settings.describe() != self.settings.describe() {
            let text = format!("the device was opened with {}", self.settings.describe());
            return Err(Error::invalid_argument(format!("{text}, not {}", settings.describe()))
                .with_help("give both options when the device is opened"));
        }
        let [island, link] = [&self.island, &self.link]
            .map(|device| (device, settings.options_for(device.adaptor())));
        Comm::join(init, self.entry, island, link)
    }

    collectives! {
        all_reduce => reduce,
        reduce => reduce,
        reduce_scatter => reduce_scatter,
        broadcast => broadcast,
        all_gather => all_gather,
        all_to_all => all_to_all,
    }

    unsafe fn all_to_all_v(&self, comm: &Comm, call: AllToAllV<'_>, stream: &Stream) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffers.
        comm.call(stream, |across| unsafe {
            match across {
                Some(across) => across.all_to_all_v(&call),
                None => comm.island.raw().all_to_all_v(&call, stream),
            }
        })
    }

    unsafe fn send(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        // SAFETY: the host checked the call, and keeps its buffer.
        comm.call(stream, |across| unsafe {
            match across {
                Some(across) => across.transfer(call),
                None => comm.island.raw().transfer(&call, stream),
            }
        })
    }

    unsafe fn recv(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        // SAFETY: the host's promise is the same, and the call says which way it goes.
        unsafe { self.send(comm, call, stream) }
    }

    fn abort(&self, comm: &Comm) -> Result<()> {
        comm.abort()
    }

    fn async_error(&self, comm: &Comm) -> Result<()> {
        comm.async_error()
    }
}

/// The library of another host's island may be missing here.
fn is_stand_in(adaptor: &cclkit::Adaptor) -> bool {
    adaptor.probe().is_ok_and(|library| library.stand_in)
}

impl Drop for Mixed {
    fn drop(&mut self) {
        // What the host has not freed, it means to leak.
        std::mem::take(self.allocations.get_mut()).into_values().for_each(std::mem::forget);
    }
}

impl Comm {
    fn call(
        &self,
        stream: &Stream,
        run: impl FnOnce(Option<Across<'_>>) -> Result<()>,
    ) -> Result<()> {
        let across =
            self.links.as_ref().map(|links| Across { island: &self.island, links, stream });
        run(across).map_err(|error| self.explain(error))
    }
}

struct IslandEvent(cclkit::Event);

impl Event<Stream> for IslandEvent {
    fn sync(&self, limit: Duration) -> Result<Progress> {
        self.0.sync_for(limit).map_err(after_a_pause)
    }

    fn hold(&self, stream: &Stream) -> Result<()> {
        stream.wait_event(&self.0)
    }
}
