//! The trait's methods: each checks its call, and hands it to the machine.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, AllToAllV, Call, Capabilities, Collective, Error, Event, Feature, Graph, Init, Memcpy,
    Open, Progress, ReduceLocal, Result, Scale, Transfer,
};
use cclkit_sim_machine::{CaptureMode, Delays, Device, Id, Join, Sharing, Stream, Work};

use crate::connections::{Comm, Connection};
use crate::rules::Rules;
use crate::settings::{DEVICES, KEYS, Settings, check_index};

thread_local!(static CURRENT_DEVICE: Cell<Option<usize>> = const { Cell::new(None) });

/// Makes a call's work: once, or for each launch of a graph.
trait Maker: Fn() -> Result<Work> + Send + Sync + 'static {}

impl<T: Fn() -> Result<Work> + Send + Sync + 'static> Maker for T {}

/// One opening of a simulated device.
pub(crate) struct Sim {
    device: Device,
    rules: Rules,
    blocking: bool,
    delays: Delays,
    latency: Duration,
    streams_made: AtomicU64,
    is_in_call: AtomicBool,
}

impl Sim {
    fn has(&self, feature: Feature) -> bool {
        self.rules.0.has(feature)
    }

    fn next_delays(&self) -> Delays {
        let number = self.streams_made.fetch_add(1, Ordering::Relaxed);
        Delays { seed: self.delays.seed ^ number << 16, ..self.delays }
    }

    fn check_own(&self, noun: &str, device: usize) -> Result<()> {
        match self.device.index() {
            own if own == device => Ok(()),
            own => Err(Error::invalid_argument(format!(
                "the {noun} belongs to device {device}, not to device {own}"
            ))),
        }
    }

    fn submit(&self, work: impl Maker, stream: &Stream) -> Result<()> {
        self.check_own("stream", stream.device())?;
        stream.enqueue(work)
    }

    /// Queues a call on a communicator, which may have to be the only one on the device.
    fn call(
        &self,
        comm: &Comm,
        work: impl Maker,
        needed: Vec<Connection>,
        stream: &Stream,
    ) -> Result<()> {
        if self.has(Feature::Threads) {
            return self.free_call(comm, work, needed, stream);
        }
        if self.is_in_call.swap(true, Ordering::AcqRel) {
            return Err(Error::invalid_argument("two threads are in calls on the device at once")
                .with_help("make one call at a time, or add features=threads"));
        }
        let outcome = self.free_call(comm, work, needed, stream);
        self.is_in_call.store(false, Ordering::Release);
        outcome
    }

    fn free_call(
        &self,
        comm: &Comm,
        work: impl Maker,
        needed: Vec<Connection>,
        stream: &Stream,
    ) -> Result<()> {
        self.check_own("communicator", comm.device().index())?;
        comm.status()?;
        if self.has(Feature::Capture) {
            comm.serialise_around_graphs();
        } else if stream.is_capturing() {
            self.rules.feature(Feature::Capture)?;
        }
        let latency = self.latency;
        self.submit(move || Ok(work()?.after(latency)), stream)?;
        let connects = self.has(Feature::BlocksOnlyOnFirstUse)
            && !self.has(Feature::NeverBlocks)
            && comm.connect(needed);
        if (self.blocking || connects) && !stream.is_capturing() { stream.wait() } else { Ok(()) }
    }

    fn transfer(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        self.rules.transfer(&call, comm.rank())?;
        self.transfers(comm, &[call], stream)
    }

    fn transfers(&self, comm: &Comm, calls: &[Transfer], stream: &Stream) -> Result<()> {
        let needed = calls.iter().map(|call| Connection::Peer(call.peer, call.direction)).collect();
        let (end, calls) = (comm.end(), calls.to_vec());
        let work = move || end.transfers(&calls);
        if self.has(Feature::IndependentTransfers) {
            return self.free_call(comm, work, needed, stream);
        }
        self.call(comm, work, needed, stream)
    }

    /// Fails on every rank if two are on one device, and either does not allow it.
    fn check_sharing(&self, comm: &Comm) -> Result<()> {
        let cards =
            comm.exchange(&[self.device.index() as u8, self.has(Feature::SharedDevice).into()])?;
        let is_shared = |device| cards.iter().filter(|card| card[0] == device).count() > 1;
        match cards.iter().find(|card| card[1] == 0 && is_shared(card[0])) {
            Some(card) => Err(Error::unsupported(format!("two ranks are on device {}", card[0]))
                .with_help("give each rank of a communicator a device of its own")),
            None => Ok(()),
        }
    }
}

macro_rules! collectives {
    ($($method:ident),+) => {$(
        unsafe fn $method(&self, comm: &Comm, call: Collective, stream: &Stream) -> Result<()> {
            self.rules.collective(&call)?;
            let needed = Connection::Collective(call.call, call.block_bytes().checked_ilog2());
            let end = comm.end();
            self.call(comm, move || end.collective(call), vec![needed], stream)
        }
    )+};
}

impl Adaptor for Sim {
    const NAME: &'static str = "sim";
    /// The manual's table of options is generated from this list.
    ///
    /// - `methods` (default: `none`): The optional methods to declare: `batch`, `reduce`,
    ///   `broadcast`, `all_gather`, `reduce_scatter`, `all_to_all`, `all_to_all_v`, `gather`,
    ///   `scatter`, `barrier`, `scale`, `reduce_local`, `events`, `adopt_stream`, `abort`,
    ///   `async_error`, `capture_status`, `capture`, `registration`
    /// - `features` (default: `none`): The features to declare: `deterministic`, `never_blocks`,
    ///   `threads`, `independent_transfers`, `self_send`, `blocks_only_on_first_use`,
    ///   `host_memory`. `all` leaves out the last two. With `blocks_only_on_first_use`, a first use
    ///   returns only when it has finished. With `host_memory`, the CPU can read device memory.
    /// - `without` (default: `none`): The methods and features to remove from those lists. You can
    ///   also remove `shared_device`, which is on by default.
    /// - `dtypes` (default: `f32+bf16+i32`): The dtypes that `sim` reduces and scales
    /// - `ops` (default: `sum+prod+max+min`): The ops of its reductions. You can add `avg` and
    ///   `premulsum`.
    /// - `moves` (default: `u8`): The dtypes of the calls that do not reduce
    /// - `alignment` (default: 1): The alignment that every buffer needs, up to 4096 bytes
    /// - `messages_per_peer` (default: no limit): The maximum number of messages per peer and
    ///   direction in a `batch`
    /// - `max_ranks` (default: no limit): The largest world size
    /// - `blocking` (default: `false`): Whether a call on a communicator returns only when it has
    ///   finished
    /// - `devices` (default: 8): The number of distinct devices. Index `i` opens device `i mod
    ///   devices`.
    /// - `device_type` (default: `sim`): The device's name in frameworks
    /// - `seed` (default: 0): The seed of the delays
    /// - `delay_one_in` (default: 32): One in this many operations is delayed. With 0, none is.
    /// - `delay_us` (default: 200): The longest delay, in microseconds. The shortest is half as
    ///   long.
    /// - `latency_ms` (default: 0): The minimum time, in milliseconds, that each call on a
    ///   communicator takes on its stream
    const OPTIONS: &'static [&'static str] = KEYS;

    type Stream = Stream;
    type Comm = Comm;

    fn open(request: &Open) -> Result<Self> {
        let Settings { device, capabilities, blocking, delays, latency } = Settings::read(request)?;
        let mut device = Device::new(device);
        if capabilities.has(Feature::HostMemory) {
            // SAFETY: buffers reach it only through the trait's unsafe methods, which promise this.
            device = unsafe { device.with_host_memory() };
        }
        let (streams_made, is_in_call) = Default::default();
        Ok(Self {
            device,
            rules: Rules(capabilities),
            blocking,
            delays,
            latency,
            streams_made,
            is_in_call,
        })
    }

    fn capabilities(&self) -> Capabilities {
        self.rules.0.clone()
    }

    fn device_count() -> Result<Option<usize>> {
        Ok(Some(DEVICES))
    }

    fn current_device() -> Result<Option<usize>> {
        Ok(CURRENT_DEVICE.get())
    }

    fn select_device(index: usize) -> Result<()> {
        check_index(index).map(|()| CURRENT_DEVICE.set(Some(index)))
    }

    fn device_name(&self) -> Option<String> {
        Some("simulated accelerator".to_owned())
    }

    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        self.device.alloc(bytes)
    }

    unsafe fn free(&self, memory: *mut c_void, _bytes: usize) -> Result<()> {
        self.device.free(memory)
    }

    unsafe fn copy(&self, copy: Memcpy, stream: &Stream) -> Result<()> {
        let device = self.device.clone();
        // SAFETY: the caller keeps host memory valid until the stream has passed the copy.
        self.submit(move || unsafe { device.copy(copy) }, stream)
    }

    unsafe fn scale(&self, call: Scale, stream: &Stream) -> Result<()> {
        self.rules.scale(&call)?;
        let device = self.device.clone();
        self.submit(move || device.scale(call), stream)
    }

    unsafe fn reduce_local(&self, call: ReduceLocal, stream: &Stream) -> Result<()> {
        self.rules.reduce_local(&call)?;
        let device = self.device.clone();
        self.submit(move || device.reduce_local(call), stream)
    }

    fn create_stream(&self) -> Result<Stream> {
        self.device.create_stream(self.next_delays())
    }

    fn stream_sync(&self, stream: &Stream, limit: Duration) -> Result<Progress> {
        stream.sync(limit)
    }

    fn record_event(&self, stream: &Stream) -> Result<Box<dyn Event<Stream>>> {
        self.rules.feature(Feature::Events)?;
        Ok(Box::new(SimEvent(stream.record())))
    }

    unsafe fn adopt_stream(&self, handle: usize) -> Result<Stream> {
        self.rules.feature(Feature::AdoptStream)?;
        let stream = match handle {
            0 => self.device.default_stream(self.next_delays())?,
            _ => Stream::from_handle(handle)?,
        };
        self.check_own("stream", stream.device()).map(|()| stream)
    }

    fn stream_handle(&self, stream: &Stream) -> Result<usize> {
        self.rules.feature(Feature::AdoptStream).map(|()| stream.handle())
    }

    fn init(&self, init: &Init<'_>) -> Result<Comm> {
        if !self.rules.0.supports_world_size(init.world_size) {
            return Err(Error::unsupported(format!("{} ranks exceed max_ranks", init.world_size))
                .with_help("use fewer ranks, or raise sim's option `max_ranks`"));
        }
        check_one_machine(init)?;
        let mut id = Id::random()?;
        init.bootstrap.broadcast(0, &mut id.0)?;
        let is_independent = self.has(Feature::IndependentTransfers);
        let join = Join {
            cancel: Some(init.cancel),
            sharing: if is_independent { Sharing::Independent } else { Sharing::Exclusive },
            ..Join::new(id, init.rank, init.world_size)
        };
        let comm = Comm::new(cclkit_sim_machine::Comm::join(&self.device, join)?);
        self.check_sharing(&comm).map(|()| comm)
    }

    collectives!(all_reduce, reduce, broadcast, all_gather, reduce_scatter);
    collectives!(all_to_all, gather, scatter);

    unsafe fn all_to_all_v(&self, comm: &Comm, call: AllToAllV<'_>, stream: &Stream) -> Result<()> {
        self.rules.all_to_all_v(&call)?;
        let needed = vec![Connection::Collective(Call::AllToAllV, None)];
        self.call(comm, comm.all_to_all_v_maker(call), needed, stream)
    }

    unsafe fn send(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        self.transfer(comm, call, stream)
    }

    unsafe fn recv(&self, comm: &Comm, call: Transfer, stream: &Stream) -> Result<()> {
        self.transfer(comm, call, stream)
    }

    unsafe fn batch(&self, comm: &Comm, calls: &[Transfer], stream: &Stream) -> Result<()> {
        self.rules.batch(calls, comm.rank())?;
        self.transfers(comm, calls, stream)
    }

    fn barrier(&self, comm: &Comm, stream: &Stream) -> Result<()> {
        self.rules.barrier()?;
        let (end, needed) = (comm.end(), vec![Connection::Collective(Call::Barrier, None)]);
        self.call(comm, move || Ok(end.barrier()), needed, stream)
    }

    fn abort(&self, comm: &Comm) -> Result<()> {
        self.rules.feature(Feature::Abort).map(|()| comm.abort())
    }

    fn async_error(&self, comm: &Comm) -> Result<()> {
        self.rules.feature(Feature::AsyncError).and_then(|()| comm.status())
    }

    fn is_capturing(&self, stream: &Stream) -> Result<bool> {
        let declared = self.rules.feature(Feature::Capture);
        declared.or_else(|_| self.rules.feature(Feature::CaptureStatus))?;
        Ok(stream.is_capturing())
    }

    fn begin_capture(&self, stream: &Stream) -> Result<()> {
        self.rules.feature(Feature::Capture)?;
        stream.begin_capture(CaptureMode::ThreadLocal)
    }

    fn end_capture(&self, stream: &Stream) -> Result<Box<dyn Graph<Stream>>> {
        Ok(Box::new(SimGraph(stream.end_capture()?)))
    }

    fn retain_in_graph(&self, stream: &Stream, owner: Box<dyn Send>) -> Result<()> {
        stream.retained().map(|retained| retained.lock().push(owner))
    }

    unsafe fn register_buffer(
        &self,
        comm: &Comm,
        start: *mut c_void,
        bytes: usize,
    ) -> Result<usize> {
        self.rules.feature(Feature::Registration)?;
        Ok(comm.register(self.device.span(start, bytes)?))
    }

    unsafe fn deregister_buffer(&self, comm: &Comm, handle: usize) -> Result<()> {
        comm.deregister(handle)
    }
}

struct SimGraph(cclkit_sim_machine::Graph);

impl Graph<Stream> for SimGraph {
    unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        self.0.launch(stream)
    }
}

struct SimEvent(cclkit_sim_machine::Event);

impl Event<Stream> for SimEvent {
    fn sync(&self, limit: Duration) -> Result<Progress> {
        self.0.sync(limit)
    }

    fn hold(&self, stream: &Stream) -> Result<()> {
        stream.hold(&self.0);
        stream.check_capture()
    }
}

/// Ranks on different machines would wait for each other in vain.
fn check_one_machine(init: &Init<'_>) -> Result<()> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let boots = init.bootstrap.all_gather(&boot)?;
    let Some(rank) = boots.iter().position(|boot| *boot != boots[0]) else { return Ok(()) };
    Err(Error::unsupported(format!(
        "sim connects only the ranks of one machine, but ranks 0 and \
         {rank} are on different machines"
    ))
    .with_help("connect the machines with the adaptor `mixed`"))
}
