//! What a rank holds from case to case, and the steps that cases are made of.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use cclkit::{
    Adaptor, Call, Communicator, Config, DType, Device, Error, ErrorKind, Feature, Op, Open,
    Stream, UniqueId,
};

use super::link::Link;
use super::memory::{Arena, Staged};
use super::thread_state::{Signals, float_mode};
use crate::cases::{Operation, Values};
use crate::external::External;
use crate::fault::{Fault, Symptom};
use crate::image::Image;
use crate::key::Key;
use crate::protocol::{Evidence, Place, Reply, Setup, State, Verdict};
use crate::report::Route;
use crate::rule::Rule;

/// Why a case cannot run. Every rank comes to the same one.
pub(super) struct Skip(pub(super) String);

/// Above this, copies to and from a device that is the host's memory are left out.
const MOST_COPIED: usize = 64 << 10;

pub(super) struct Rig {
    pub(super) link: &'static Link,
    /// Before the stream, so that it is dropped first.
    pub(super) world: Communicator,
    pub(super) stream: Stream,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) setup: Setup,
    /// As they were before the device was opened.
    pub(super) float_mode_at_start: Option<u64>,
    pub(super) signals_at_start: Signals,
}

impl Rig {
    pub(super) fn join(link: &'static Link, setup: &Setup) -> cclkit::Result<Self> {
        let (float_mode_at_start, signals_at_start) = (float_mode(), Signals::now());
        link.doing("opening its device", None);
        let (device, config) = open(setup)?;
        let declares_shared_device = device.capabilities().has(Feature::SharedDevice);
        link.say(&Reply::Opened { declares_shared_device });
        let world = init(link, &device, &share_id(link, setup)?, setup, &config)?;
        link.doing("creating a stream", None);
        let stream = link.must(device.create_stream());
        Ok(Self {
            link,
            world,
            stream,
            rank: setup.rank,
            ranks: setup.ranks,
            setup: setup.clone(),
            float_mode_at_start,
            signals_at_start,
        })
    }

    /// The same rank on another `world`, with a stream that no other communicator has used.
    pub(super) fn on(&self, world: Communicator) -> Self {
        let (rank, ranks) = (world.rank(), world.world_size());
        let (stream, setup) = (self.new_stream(), self.setup.clone());
        Self { world, stream, rank, ranks, setup, signals_at_start: Signals::now(), ..*self }
    }

    /// Moves to a new communicator, and drops the one that it had.
    pub(super) fn outlive_world(&mut self) {
        let (world, stream) = (self.new_world(), self.new_stream());
        self.link.doing("dropping a communicator", None);
        self.world = world;
        self.stream = stream;
    }

    /// Closes the device, which nothing else may hold, and opens it again.
    pub(super) fn start_over(self) -> Self {
        let Self { link, world, stream, setup, float_mode_at_start, signals_at_start, .. } = self;
        link.doing("closing its device", None);
        drop((world, stream));
        link.barrier();
        Self { float_mode_at_start, signals_at_start, ..link.must(Self::join(link, &setup)) }
    }

    /// Runs a results case.
    pub(super) fn run(
        &self,
        arena: &mut Arena,
        operation: Operation,
        key: Key,
    ) -> Result<Evidence, Skip> {
        self.require(operation.call, operation.dtype, operation.op)?;
        let excuse = match operation.values {
            Values::Overflow => Some(Feature::SaturatesFloats),
            Values::Subnormal => Some(Feature::FlushesSubnormals),
            _ => None,
        };
        if let Some(difference) = excuse.filter(|&difference| self.has(difference)) {
            return Err(Skip(format!("the adaptor declares {difference}")));
        }
        let [mut staged] = self.place_each(arena, [Image::new(operation, self.rank, key)]);
        self.spare_copies(&mut staged);
        self.load([&staged]);
        // Reading the signals takes longer than a small call, so larger worlds do without.
        let (mode, signals) = (float_mode(), (self.ranks <= 4).then(Signals::now));
        self.call(&staged, &self.world, &self.stream);
        self.sync(&self.stream);
        self.expect_thread_as_it_was(mode, signals);
        self.fetch([&staged]);
        let checked = staged.check();
        checked.fault.into_iter().for_each(|it| self.link.note_fault(self.with_cause(it, &staged)));
        let (inputs, exact) = (staged.image.input_digest(), operation.is_exact());
        Ok(Evidence { inputs, outputs: checked.digest, error: checked.error, exact })
    }

    fn expect_thread_as_it_was(&self, mode: Option<u64>, signals: Option<Signals>) {
        let breach = |rule, change: &str| {
            let message = format!("after the call, {change}");
            self.link.note_fault(Fault::new(Symptom::Breach, message).under(rule));
        };
        if float_mode() != mode {
            breach(Rule::FloatMode, "the thread has another floating-point mode");
        }
        signals
            .and_then(|before| before.change(true))
            .into_iter()
            .for_each(|change| breach(Rule::Signals, &change));
    }

    /// A wrong output may only be the effect of a fault that is not in the call's arithmetic.
    fn with_cause(&self, fault: Fault, staged: &Staged<'_>) -> Fault {
        // Thousands of cases may fail. A diagnosis has new ranks, and so gets the longer wait.
        static LOOKS: AtomicUsize = AtomicUsize::new(0);
        let is_early = LOOKS.fetch_add(1, Ordering::Relaxed) < 3;
        let settle = || std::thread::sleep(Duration::from_millis(if is_early { 40 } else { 1 }));
        settle();
        self.fetch([staged]);
        let is_inexact = matches!(
            staged.image.operation.values,
            Values::Rounding | Values::Subnormal | Values::Overflow
        );
        let is_output = fault.symptom == Symptom::WrongOutput;
        let (rule, shape) = if is_output && staged.check().fault.is_none() {
            (Rule::BeforeLaterWork, "the output was complete only after the stream's sync")
        } else if is_output && is_inexact && float_mode() != self.float_mode_at_start {
            (Rule::FloatMode, "the thread's floating-point mode was changed")
        } else if is_early && !self.survives_copies(staged, settle) {
            (Rule::Copies, "the data changes when it is only copied to the device and back")
        } else {
            return fault;
        };
        Fault { shape: Some(shape.to_owned()), ..fault.under(rule) }
    }

    /// `settle` gives the copies time, in case it is the sync that does not wait.
    fn survives_copies(&self, staged: &Staged<'_>, settle: impl Fn()) -> bool {
        settle();
        self.load([staged]);
        settle();
        let loaded = blake3::hash(&staged.contents());
        staged.wipe_mirror();
        self.fetch([staged]);
        settle();
        blake3::hash(&staged.contents()) == loaded
    }

    pub(super) fn spare_copies(&self, staged: &mut Staged<'_>) {
        if staged.image.bytes > MOST_COPIED && self.has(Feature::HostMemory) {
            staged.keep_on_device();
        }
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.world.capabilities().has(feature)
    }

    pub(super) fn route(
        comm: &Communicator,
        call: Call,
        dtype: DType,
        op: Op,
    ) -> Result<Route, Skip> {
        match comm.route(call, dtype, op) {
            Ok(cclkit::Route::Native) => Ok(Route::Native),
            Ok(cclkit::Route::Derived) => Ok(Route::Derived),
            Ok(cclkit::Route::Emulated) => Ok(Route::Emulated),
            Err(error) => Err(Skip(error.message().to_owned())),
        }
    }

    pub(super) fn allows(&self, route: Route) -> bool {
        !self.setup.strict || route != Route::Emulated
    }

    /// An error if the library refuses the call, although its adaptor declares it.
    pub(super) fn is_taken(&self, call: Call, dtype: DType, op: Op) -> Result<(), Skip> {
        self.setup.refusals.get((call, dtype, op)).map_or(Ok(()), |why| Err(Skip(why.to_owned())))
    }

    /// The route of a call that the case cannot do without.
    pub(super) fn require(&self, call: Call, dtype: DType, op: Op) -> Result<Route, Skip> {
        self.is_taken(call, dtype, op)?;
        let route = Self::route(&self.world, call, dtype, op)?;
        self.link.note_route(route);
        let refusal = || Skip("emulated through host memory, which strict mode refuses".to_owned());
        self.allows(route).then_some(route).ok_or_else(refusal)
    }

    pub(super) fn note_route(&self, comm: &Communicator, operation: &Operation) {
        if let Ok(route) = Self::route(comm, operation.call, operation.dtype, operation.op) {
            self.link.note_route(route);
        }
    }

    /// Another communicator over all ranks.
    pub(super) fn new_world(&self) -> Communicator {
        self.link.must(self.join_world(&self.share_id()))
    }

    /// A new id, the same on all ranks.
    pub(super) fn share_id(&self) -> UniqueId {
        self.link.must(share_id(self.link, &self.setup))
    }

    pub(super) fn join_world(&self, id: &UniqueId) -> cclkit::Result<Communicator> {
        init(self.link, self.world.device(), id, &self.setup, self.world.config())
    }

    /// Starts a thread that may enter the adaptor.
    pub(super) fn spawn<'scope, T: Send + 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        body: impl FnOnce() -> T + Send + 'scope,
    ) -> ScopedJoinHandle<'scope, T> {
        let thread = cclkit::thread_builder("cclkit-case").spawn_scoped(scope, body);
        self.link.must(thread.map_err(|cause| Error::system("starting a thread", cause)))
    }

    /// Runs `body` on a thread that has never entered the adaptor.
    pub(super) fn on_new_thread<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        let outcome = std::thread::scope(|scope| self.spawn(scope, body).join());
        outcome.expect("a failure ends the rank without a panic")
    }

    pub(super) fn new_stream(&self) -> Stream {
        self.link.doing("creating a stream", None);
        self.link.must(self.world.device().create_stream())
    }

    pub(super) fn release(&self, comm: Communicator) {
        self.link.doing("dropping a communicator", None);
        drop(comm);
    }

    pub(super) fn place<'a>(&self, arena: &'a mut Arena, images: Vec<Image>) -> Vec<Staged<'a>> {
        self.link.doing("allocating memory", None);
        let is_large = images.iter().any(|image| image.bytes > 256 << 20);
        arena.place(self.world.device(), images).unwrap_or_else(|error| {
            if !is_large && error.kind() != ErrorKind::OutOfMemory {
                self.link.give_up(&error);
            }
            let reason = format!("the case does not fit in the device's memory: {error}");
            self.link.retire(Verdict::Skipped(reason), State::Stopped)
        })
    }

    pub(super) fn place_sparing_copies<'a>(
        &self,
        arena: &'a mut Arena,
        images: Vec<Image>,
    ) -> Vec<Staged<'a>> {
        let mut staged = self.place(arena, images);
        staged.iter_mut().for_each(|staged| self.spare_copies(staged));
        staged
    }

    pub(super) fn place_each<'a, const N: usize>(
        &self,
        arena: &'a mut Arena,
        images: [Image; N],
    ) -> [Staged<'a>; N] {
        self.place(arena, images.into()).try_into().ok().expect("each image has a place")
    }

    /// Puts the images on the device, and waits for that.
    pub(super) fn load<'a>(&self, staged: impl IntoIterator<Item = &'a Staged<'a>>) {
        for staged in staged {
            self.link.doing("copying in the inputs of", Some(staged.image.operation));
            staged.fill();
            self.link.must(staged.upload(&self.stream));
        }
        self.link.must(self.stream.sync());
    }

    pub(super) fn call(&self, staged: &Staged<'_>, comm: &Communicator, stream: &Stream) {
        self.link.note_call(staged.image.operation);
        self.link.must(staged.call(comm, stream));
        self.link.doing("waiting for", Some(staged.image.operation));
    }

    pub(super) fn sync(&self, stream: &Stream) {
        self.link.must(stream.sync());
    }

    /// Brings the images back to the host, and waits for that.
    pub(super) fn fetch<'a>(&self, staged: impl IntoIterator<Item = &'a Staged<'a>>) {
        for staged in staged {
            self.link.doing("copying out the results of", Some(staged.image.operation));
            self.link.must(staged.download(&self.stream));
        }
        self.link.must(self.stream.sync());
    }

    pub(super) fn fetch_and_verify<'a>(
        &self,
        staged: impl IntoIterator<Item = &'a Staged<'a>> + Copy,
    ) {
        self.fetch(staged);
        self.verify(staged);
    }

    /// Checks the images of a scenario's calls, which are on the host.
    pub(super) fn verify<'a>(&self, staged: impl IntoIterator<Item = &'a Staged<'a>>) {
        for (index, staged) in staged.into_iter().enumerate() {
            if let Some(mut fault) = staged.check().fault {
                let operation = staged.image.operation;
                fault.call = Some(operation.to_string());
                self.link.note_fault(fault.at(format_args!("call {index} ({operation})")));
            }
        }
    }
}

fn open(setup: &Setup) -> cclkit::Result<(Device, Config)> {
    let adaptor = Adaptor::find(&setup.adaptor)?;
    External::prepare_rank(&adaptor);
    let mut config = Config::from_env()?;
    config.options = setup.options.iter().map(|(key, value)| (&key[..], &value[..])).collect();
    // The suite refuses emulation by itself, and the supervisor is the first to see a hang.
    config.strict = false;
    config.timeout = config.timeout.max(20 * setup.hang_timeout);

    let devices = match setup.devices.len() {
        0 => adaptor.device_count()?,
        chosen => Some(chosen),
    };
    if setup.shifts_device && devices == Some(1) {
        return Err(Error::unsupported("there is only one device"));
    }
    let Place { job_rank, local_rank, job_size, .. } = setup.place;
    let shifted = local_rank + usize::from(setup.shifts_device);
    let turn = shifted % devices.unwrap_or(job_size).max(1);
    let mut request = Open::new(setup.devices.get(turn).copied().unwrap_or(turn));
    (request.options, request.job_rank) = (config.options.clone(), Some(job_rank));
    Ok((adaptor.open(&request)?, config))
}

fn share_id(link: &Link, setup: &Setup) -> cclkit::Result<UniqueId> {
    let new_id = || setup.place.first_host.map_or_else(UniqueId::new, UniqueId::at);
    let ours = if setup.rank == 0 { new_id()?.to_bytes().to_vec() } else { Vec::new() };
    let shares = link.try_share(&ours);
    let shares = shares.ok_or_else(|| Error::unavailable("another rank could not start"))?;
    UniqueId::from_bytes(&shares[0])
}

fn init(
    link: &Link,
    device: &Device,
    id: &UniqueId,
    setup: &Setup,
    config: &Config,
) -> cclkit::Result<Communicator> {
    link.doing("in init", None);
    Communicator::init(device, id, setup.rank, setup.ranks, config)
}
