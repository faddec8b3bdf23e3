//! One step's way through the device: it is issued, it arrives, and the host completes it.
//!
//! Issuing waits for no earlier call to finish unless it needs that call's memory. So a pending
//! transfer holds up neither the group's later calls nor, through their order, other groups'.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cclkit::{Communicator, Device, Event, Result, Stream};

use super::in_flight::{InFlight, State};
use super::staging::{Staged, Staging};
use crate::footprint::View;
use crate::launch_order::{IsStalled, LaunchOrder, PERIOD, Ticket};
use crate::operation::Operation;

/// An adaptor that blocks has finished a transfer well within this long of taking it.
const STALL_TIME: Duration = Duration::from_millis(250);

/// A device, with what the queues of its communicators share.
pub struct SharedDevice {
    pub device: Device,
    pub staging: Staging,
    pub(crate) order: LaunchOrder,
}

impl SharedDevice {
    pub fn new(device: Device) -> Arc<Self> {
        let order = LaunchOrder::new(device.capabilities());
        Arc::new(Self { device, order, staging: Staging::default() })
    }
}

/// A framework's own part of a call, such as a copy into a list. Any thread may run it.
pub type Hook = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// One call, with what the framework does for it right before and right after.
#[derive(Clone)]
pub struct Step {
    pub operation: Operation,
    pub before: Option<Hook>,
    pub after: Option<Hook>,
    /// The framework's stream on which the hooks enqueue, if they do not finish by themselves.
    pub kernels: Option<usize>,
    /// The memory that the hooks touch.
    pub views: Vec<View>,
}

impl From<Operation> for Step {
    #[inline]
    fn from(operation: Operation) -> Self {
        Self { operation, before: None, after: None, kernels: None, views: Vec::new() }
    }
}

/// The objects that own a call's memory.
#[derive(Clone)]
pub struct Owners(Option<Arc<dyn Send + Sync>>);

impl Owners {
    pub fn new(objects: impl Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(objects)))
    }
}

/// An earlier call that must finish first.
pub(crate) struct Dependency {
    pub(crate) call: Arc<InFlight>,
    /// Whether it is enough that the stream waits for it.
    pub(crate) is_on_device: bool,
}

impl Dependency {
    /// The earlier call has a time limit, which ends this wait too.
    fn wait(&self, comm: &Communicator, stream: &Stream, group: &IsStalled) -> Result<()> {
        let is_reached = if self.is_on_device { State::is_issued } else { State::is_done };
        let may_stall = self.call.is_transfer && self.call.lane.is_main();
        let mut issued = None;
        let outcome = loop {
            let is_stalled = match self.call.wait_until(is_reached, PERIOD) {
                State::Done(_) => break Ok(()),
                State::Arrived if self.is_on_device => break Ok(()),
                State::Issued(end) if self.is_on_device => break stream.wait_event(&end),
                State::Issued(_) => issued.get_or_insert_with(Instant::now).elapsed() > STALL_TIME,
                State::Queued | State::Arrived => false,
            };
            group.store(may_stall && is_stalled, Ordering::Release);
            if let Err(error) = comm.check() {
                break Err(error);
            }
        };
        group.store(false, Ordering::Release);
        outcome
    }
}

pub(crate) struct Job {
    pub(crate) step: Step,
    pub(crate) owners: Owners,
    pub(crate) shared: Arc<SharedDevice>,
    /// Whether its memory is the host's, and the device cannot read that.
    pub(crate) is_staged: bool,
    /// Where the step's hooks enqueue. With none, they have finished when they return.
    pub(crate) kernels: Option<Stream>,
    /// The work that was on the framework's stream when the call was made.
    pub(crate) ready: Option<Arc<Event>>,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) group: IsStalled,
    pub(crate) ticket: Option<Ticket>,
}

/// A job whose work is on its stream.
pub(crate) struct Issued {
    job: Job,
    /// Leaked unless the work is known to have ended.
    owners: ManuallyDrop<Owners>,
    staged: Option<Staged>,
    pub(crate) outcome: Result<()>,
}

impl Job {
    pub(crate) fn has_host_steps(&self) -> bool {
        let has_hooks = self.step.before.is_some() || self.step.after.is_some();
        self.is_staged || has_hooks && self.kernels.is_none()
    }

    pub(crate) fn footprint(&self, comm: &Communicator) -> Vec<View> {
        self.step.operation.footprint(comm).into_iter().chain(self.step.views.clone()).collect()
    }

    #[inline]
    pub(crate) fn issue(mut self, comm: &Communicator, stream: &Stream) -> Issued {
        let (owners, mut staged) = (ManuallyDrop::new(Owners(self.owners.0.take())), None);
        let prepared = self.prepare(comm, stream).inspect_err(|_| {
            // The peers expect the call that this rank now leaves out.
            let _ = comm.abort();
        });
        let mut outcome = prepared.and_then(|uploaded| {
            staged = uploaded;
            self.ticket.iter().try_for_each(|ticket| ticket.wait(comm))?;
            let operation =
                staged.as_ref().map_or(&self.step.operation, |staged| &staged.operation);
            // SAFETY: the promise of whoever gave the queue its steps.
            unsafe { operation.enqueue(comm, stream) }
        });
        self.ticket = None;
        if let (Ok(()), Some(after), Some(kernels)) = (&outcome, &self.step.after, &self.kernels) {
            outcome = run_in_order(after, kernels, stream);
        }
        Issued { job: self, owners, staged, outcome }
    }

    #[inline]
    fn prepare(&mut self, comm: &Communicator, stream: &Stream) -> Result<Option<Staged>> {
        for dependency in std::mem::take(&mut self.dependencies) {
            dependency.wait(comm, stream, &self.group)?;
        }
        self.ready.iter().try_for_each(|ready| stream.wait_event(ready))?;
        match (&self.step.before, &self.kernels) {
            (Some(before), Some(kernels)) => run_in_order(before, kernels, stream)?,
            (Some(before), None) => {
                self.ready.iter().try_for_each(|ready| ready.sync())?;
                before()?;
            }
            (None, _) => {}
        }
        // SAFETY: the promise of whoever gave the queue its steps.
        let upload = || unsafe { self.shared.staging.upload(&self.step.operation, comm) };
        self.is_staged.then(upload).transpose()
    }
}

/// Runs a hook that enqueues on `kernels`, as if it did so on `stream`.
fn run_in_order(hook: &Hook, kernels: &Stream, stream: &Stream) -> Result<()> {
    if kernels == stream {
        return hook();
    }
    kernels.wait_event(&stream.record()?)?;
    let outcome = hook();
    outcome.and(stream.wait_event(&kernels.record()?))
}

impl Issued {
    /// Does what is left, given how the wait for its work on `stream` went.
    #[inline]
    pub(crate) fn complete(self, arrival: Result<()>, stream: &Stream) -> Result<()> {
        if let Err(error) = arrival {
            return self.abandon(stream).and(Err(error));
        }
        let Self { job, owners, staged, mut outcome } = self;
        if let Some(staged) = staged {
            if outcome.is_ok() {
                // SAFETY: the owners are still held.
                unsafe { job.shared.staging.download(&staged) }?;
            }
            job.shared.staging.give_back(staged);
        }
        if let (Ok(()), Some(after), None) = (&outcome, &job.step.after, &job.kernels) {
            outcome = after();
        }
        drop(ManuallyDrop::into_inner(owners));
        outcome
    }

    /// Keeps its memory for as long as the failed work may touch it.
    #[cold]
    fn abandon(self, stream: &Stream) -> Result<()> {
        let memory = (ManuallyDrop::into_inner(self.owners), self.staged.map(Staged::into_block));
        let memory = Arc::new(memory);
        for stream in self.job.kernels.iter().chain([stream]) {
            // SAFETY: the promise of whoever gave the queue a stream's handle.
            unsafe { stream.release_after_work(Arc::clone(&memory)) };
        }
        self.outcome
    }
}
