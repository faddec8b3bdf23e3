//! A communicator's queue of calls. It decides where each runs: on the caller's thread or a
//! worker's, on which stream, and after what.

mod completion;
mod in_flight;
mod job;
mod staging;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cclkit::{Collective, Communicator, Direction, Event, Feature, Progress, Result, Stream};
use parking_lot::{Condvar, Mutex};

use self::completion::{Completion, Enqueued};
use self::in_flight::{InFlight, Lane, State, Tracker};
use self::job::{Dependency, Job};
pub use self::job::{Hook, Owners, SharedDevice, Step};
use crate::footprint::View;
use crate::launch_order::{IsStalled, PERIOD, Ticket};
use crate::operation::Operation;

/// Steps, and where their memory is.
pub struct Program {
    pub steps: Vec<Step>,
    pub owners: Owners,
    pub on_host: bool,
    /// The framework's current stream.
    pub stream: Option<usize>,
}

/// One rank's calls on one communicator.
///
/// # Safety of calls
/// Each address is as [`Raw`](cclkit::Raw#safety-of-calls) says for as long as its owners live,
/// and each handle is a stream that the framework never destroys.
pub struct Queue {
    pub comm: Communicator,
    pub shared: Arc<SharedDevice>,
    own_stream: OnceLock<Stream>,
    /// By the framework's handle. A failure ruins a `Stream`, so groups do not share them.
    streams: Mutex<HashMap<usize, Stream>>,
    /// Oldest first.
    in_flight: Mutex<Vec<Arc<InFlight>>>,
    completion: Arc<Completion>,
    is_stalled: IsStalled,
}

impl Queue {
    pub fn new(comm: Communicator, shared: Arc<SharedDevice>) -> Arc<Self> {
        let (own_stream, streams, in_flight, completion, is_stalled) = Default::default();
        Arc::new(Self { comm, shared, own_stream, streams, in_flight, completion, is_stalled })
    }

    /// The stream of calls that are given none.
    #[inline]
    pub fn own_stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.own_stream.get() {
            return Ok(stream);
        }
        let _one_thread = self.streams.lock();
        let made = self
            .own_stream
            .get()
            .cloned()
            .map_or_else(|| self.comm.device().create_stream(), Ok)?;
        Ok(self.own_stream.get_or_init(|| made))
    }

    fn stream(&self, handle: Option<usize>) -> Result<Stream> {
        let Some(handle) = handle else { return self.own_stream().cloned() };
        let mut streams = self.streams.lock();
        if let Some(stream) = streams.get(&handle) {
            return Ok(stream.clone());
        }
        // SAFETY: the promise of whoever passed the handle.
        let stream = unsafe { self.comm.device().adopt_stream(handle) }?;
        Ok(streams.entry(handle).or_insert(stream).clone())
    }

    /// Whether any call is unfinished, but for receives that progress on their own.
    pub fn is_busy(&self) -> bool {
        self.unfinished().iter().any(|call| !matches!(call.lane, Lane::Recv(_)))
            || self.is_awaited()
    }

    /// Whether a stream of the framework's still waits for any call.
    pub fn is_awaited(&self) -> bool {
        self.unfinished().iter().any(|call| call.is_awaited.load(Ordering::Relaxed))
    }

    /// Makes the calls on this thread. They are finished when it returns, or else ordered on the
    /// framework's stream.
    ///
    /// # Safety
    /// As [`Queue`] says.
    #[inline]
    pub unsafe fn run(&self, program: Program) -> Result<()> {
        self.for_each_job(program, |mut job, handle| {
            let (stream, earlier) = (self.stream(handle)?, self.unfinished());
            let lane = handle.map_or(Lane::Group, Lane::Framework);
            if !earlier.is_empty() {
                job.dependencies =
                    self.dependencies(&job, lane, &job.footprint(&self.comm), &earlier);
            }
            job.ticket = self.shared.order.ticket(&self.is_stalled);
            if handle.is_some() {
                let tracker = self.track(&job, lane);
                self.enqueue(job, &stream, tracker)?;
            } else {
                job.issue(&self.comm, &stream).complete(stream.sync(), &stream)?;
            }
            // Whoever has waited for one collective may count on all before it.
            for call in earlier.iter().filter(|call| call.lane.is_main() && call.has_host_steps) {
                while !call.wait_until(State::is_done, PERIOD).is_done() {
                    self.comm.check()?;
                }
            }
            Ok(())
        })
    }

    /// As [`run`](Self::run) for one collective on the queue's own stream. It allocates nothing if
    /// it need not wait for another call or stage its memory.
    ///
    /// # Safety
    /// The call's memory is valid until this returns. After an error, it is valid until
    /// [`Stream::release_after_work`] on [that stream](Self::own_stream) lets it go.
    #[inline]
    pub unsafe fn run_one(&self, call: &Collective, on_host: bool) -> Result<()> {
        if self.stages(on_host) || self.shared.order.is_needed() || !self.unfinished().is_empty() {
            let (steps, owners) = (vec![Operation::Collective(*call).into()], Owners::new(()));
            // SAFETY: the caller's promise.
            return unsafe { self.run(Program { steps, owners, on_host, stream: None }) };
        }
        let stream = self.own_stream()?;
        // SAFETY: the caller's promise.
        unsafe { self.comm.raw().collective(call, stream) }.and(stream.sync())
    }

    #[inline]
    fn stages(&self, on_host: bool) -> bool {
        on_host && !self.comm.device().capabilities().has(Feature::HostMemory)
    }

    /// Whether the framework's `stream` is being captured in a graph.
    ///
    /// # Safety
    /// As [`Queue`] says.
    pub unsafe fn is_capturing(&self, stream: usize) -> Result<bool> {
        // If the device has failed, the call itself finds that, and tells the peers.
        Ok(self.stream(Some(stream))?.is_capturing().unwrap_or(false))
    }

    /// Records the calls on the framework's stream, which is being captured, or refuses them all.
    /// Nothing follows them afterwards: the framework keeps a graph's memory.
    ///
    /// # Safety
    /// As [`Queue`] says, at each launch of the graph.
    pub unsafe fn capture(&self, program: Program) -> Result<()> {
        let mut signatures = program.steps.iter().map(|step| step.operation.signature());
        signatures.try_for_each(|(call, dtype, op)| self.comm.check_capture(call, dtype, op))?;
        self.for_each_job(program, |mut job, handle| {
            job.ticket = self.shared.order.ticket(&self.is_stalled);
            let stream = self.stream(handle)?;
            job.issue(&self.comm, &stream).complete(Ok(()), &stream)
        })
    }

    /// The last call that [`run`](Self::run) has left unfinished on the framework's `stream`.
    pub fn last_on(self: &Arc<Self>, stream: usize) -> Option<Pending> {
        let in_flight = self.in_flight.lock();
        let call = Arc::clone(in_flight.iter().rfind(|call| call.lane == Lane::Framework(stream))?);
        Some(Pending { call, is_stream_ordered: true, queue: Arc::downgrade(self) })
    }

    /// Starts the calls after the work on the framework's stream, and does not wait for any peer.
    ///
    /// # Safety
    /// As [`Queue`] says.
    pub unsafe fn start(self: &Arc<Self>, program: Program) -> Result<Vec<Pending>> {
        let (ready, mut started) = (self.ready(program.stream)?, Vec::new());
        self.for_each_job(program, |mut job, _| {
            let (lane, earlier) = (self.lane(&job.step.operation), self.unfinished());
            let tracker = self.track(&job, lane);
            let call = Arc::clone(&tracker.0);
            job.dependencies = self.dependencies(&job, lane, &call.footprint, &earlier);
            job.ready = ready.clone();

            let is_on_stream =
                |call: &InFlight| !call.has_host_steps && call.state.lock().is_issued();
            let is_independent = self.is_independent(&job.step.operation);
            if !is_independent {
                job.ticket = self.shared.order.ticket(&self.is_stalled);
            }
            let is_stream_ordered = ready.is_some() && !call.has_host_steps;
            let is_enqueued = is_stream_ordered
                && !job.step.operation.may_block(&self.comm)
                && job.ticket.as_ref().is_none_or(Ticket::is_next)
                && earlier.iter().all(|call| !call.lane.is_main() || is_on_stream(call))
                && job.dependencies.iter().all(|dependency| is_on_stream(&dependency.call));
            if is_independent {
                self.spawn_transfers(job, tracker)?;
            } else if is_enqueued {
                self.enqueue(job, &self.stream(None)?, tracker)?;
            } else {
                self.spawn(job, tracker)?;
            }
            started.push(Pending { call, is_stream_ordered, queue: Arc::downgrade(self) });
            Ok(())
        })?;
        Ok(started)
    }

    /// Refuses the whole program if any step has no route.
    #[inline]
    fn for_each_job(
        &self,
        Program { steps, owners, on_host, stream }: Program,
        mut take: impl FnMut(Job, Option<usize>) -> Result<()>,
    ) -> Result<()> {
        let is_staged = self.stages(on_host);
        let mut signatures = steps.iter().map(|step| step.operation.signature());
        let routed =
            signatures.try_for_each(|(call, dtype, op)| self.comm.route(call, dtype, op).map(drop));
        let job = |step: Step| {
            let kernels = step.kernels.map(|handle| self.stream(Some(handle))).transpose()?;
            let (shared, group) = (Arc::clone(&self.shared), Arc::clone(&self.is_stalled));
            let (owners, (ready, dependencies, ticket)) = (owners.clone(), Default::default());
            Ok(Job { step, owners, shared, is_staged, kernels, ready, dependencies, group, ticket })
        };
        routed.and_then(|()| steps.into_iter().try_for_each(|step| take(job(step)?, stream)))
    }

    /// The end of the work that is on the framework's stream now.
    fn ready(&self, stream: Option<usize>) -> Result<Option<Arc<Event>>> {
        let ready = stream.map(|handle| self.stream(Some(handle))?.record()).transpose()?;
        if self.comm.device().capabilities().has(Feature::Events) {
            return Ok(ready.map(Arc::new));
        }
        // Later, this wait would take in the stream's later work too.
        ready.iter().try_for_each(Event::sync).map(|()| None)
    }

    /// Whether it has transfers that progress on their own.
    fn is_independent(&self, operation: &Operation) -> bool {
        let transfers = operation.transfers().unwrap_or_default();
        self.comm.transfers_are_independent()
            && transfers.iter().any(|one| one.peer != self.comm.rank())
    }

    fn lane(&self, operation: &Operation) -> Lane {
        match operation.transfers() {
            Some([only]) if self.is_independent(operation) => match only.direction {
                Direction::Send => Lane::Send(only.peer),
                Direction::Recv => Lane::Recv(only.peer),
            },
            _ => Lane::Group,
        }
    }

    #[inline]
    fn unfinished(&self) -> Vec<Arc<InFlight>> {
        let mut in_flight = self.in_flight.lock();
        in_flight.retain(|call| !call.is_done());
        in_flight.clone()
    }

    fn track(&self, job: &Job, lane: Lane) -> Tracker {
        let call = Arc::new(InFlight {
            lane,
            footprint: job.footprint(&self.comm),
            is_transfer: job.step.operation.transfers().is_some(),
            has_host_steps: job.has_host_steps(),
            is_awaited: matches!(lane, Lane::Framework(_)).into(),
            state: Mutex::new(State::Queued),
            changed: Condvar::new(),
        });
        self.in_flight.lock().push(Arc::clone(&call));
        Tracker(call)
    }

    fn dependencies(
        &self,
        job: &Job,
        lane: Lane,
        footprint: &[View],
        earlier: &[Arc<InFlight>],
    ) -> Vec<Dependency> {
        let has_events = self.comm.device().capabilities().has(Feature::Events);
        let dependency = |call: &Arc<InFlight>| {
            // With no events, a call's end shows only while nothing is behind it on the stream.
            let is_in_the_way = !has_events && lane == Lane::Group && call.lane == lane;
            let is_on_device = !(is_in_the_way || job.has_host_steps() || call.has_host_steps)
                && (has_events || call.lane == lane);
            let is_in_order = is_on_device && call.lane == lane;
            (is_in_the_way || !is_in_order && call.conflicts_with(footprint))
                .then(|| Dependency { call: Arc::clone(call), is_on_device })
        };
        earlier.iter().filter_map(dependency).collect()
    }

    /// Issues a job on this thread.
    fn enqueue(&self, job: Job, stream: &Stream, tracker: Tracker) -> Result<()> {
        let issued = job.issue(&self.comm, stream);
        let outcome = issued.outcome.clone();
        self.completion.later(Enqueued::new(issued, stream, tracker)?).and(outcome)
    }

    /// Issues a job on the worker of the communicator's main lane.
    fn spawn(&self, job: Job, tracker: Tracker) -> Result<()> {
        let (stream, completion) = (self.stream(None)?, Arc::clone(&self.completion));
        let issue = move |comm: &Communicator, _: &Stream| {
            completion.now_or_later(Enqueued::new(job.issue(comm, &stream), &stream, tracker)?)
        };
        self.comm.spawn(issue).map(drop)
    }

    /// Runs a job to its end on a worker, which holds the lanes of its transfers until then.
    fn spawn_transfers(&self, job: Job, tracker: Tracker) -> Result<()> {
        let transfers = job.step.operation.transfers().unwrap_or_default();
        let ways: Vec<_> = transfers.iter().map(|one| (one.direction, one.peer)).collect();
        let run = move |comm: &Communicator, stream: &Stream| {
            Enqueued::new(job.issue(comm, stream), stream, tracker).map(Enqueued::complete)
        };
        match ways[..] {
            [(direction, peer)] => self.comm.spawn_transfer(direction, peer, run).map(drop),
            _ => self.comm.spawn_batch(&ways, run).map(drop),
        }
    }
}

/// A step that has been started. Dropping this lets it run on.
pub struct Pending {
    call: Arc<InFlight>,
    /// Whether all of it goes on a stream, with an event behind it.
    is_stream_ordered: bool,
    /// A forgotten call must not keep its group open.
    pub queue: Weak<Queue>,
}

impl Pending {
    /// Whether a use of this memory has to wait for the call.
    pub fn conflicts_with(&self, later: &[View]) -> bool {
        self.call.conflicts_with(later)
    }

    /// Waits up to `limit`. A call may be stuck in the adaptor after its communicator has failed.
    pub fn poll(&self, limit: Duration) -> Result<Progress> {
        match self.call.wait_until(State::is_done, limit) {
            State::Done(outcome) => outcome.map(|()| Progress::Done),
            State::Arrived => Ok(Progress::Pending),
            State::Queued | State::Issued(_) => {
                self.queue.upgrade().map_or(Ok(()), |queue| queue.comm.check())?;
                Ok(Progress::Pending)
            }
        }
    }

    /// Whether a stream can wait for the call in the caller's place.
    pub fn is_stream_ordered(&self) -> bool {
        self.is_stream_ordered
    }

    /// Holds back the framework's `stream` until the call has finished. The caller waits, up to
    /// `limit`, only for the call to reach its own stream: or to finish, unless it is stream-ordered.
    ///
    /// # Safety
    /// As [`Queue`] says.
    pub unsafe fn hold(&self, stream: usize, limit: Duration) -> Result<Progress> {
        let Some(queue) = self.queue.upgrade().filter(|_| self.is_stream_ordered) else {
            return self.poll(limit);
        };
        match self.call.wait_until(State::is_issued, limit) {
            State::Queued => queue.comm.check().map(|()| Progress::Pending),
            State::Issued(end) => {
                queue.comm.check()?;
                self.call.is_awaited.store(true, Ordering::Relaxed);
                queue.stream(Some(stream))?.wait_event(&end).map(|()| Progress::Done)
            }
            State::Arrived | State::Done(_) => self.poll(limit),
        }
    }
}
