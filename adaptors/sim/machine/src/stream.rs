//! Queues of work, each run by a thread of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use cclkit_adaptor::{Error, Progress, Result};
use parking_lot::{Condvar, Mutex};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::timeline::{Point, Timeline};
use crate::work::{self, Job};
use crate::{Event, Work};

static STREAMS: Mutex<BTreeMap<usize, Weak<Owner>>> = Mutex::new(BTreeMap::new());
/// Handles look like pointers, and stay clear of the small numbers that runtimes reserve.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0x1000);

/// How a stream delays its work, so that a missing wait shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delays {
    /// Decides which work is delayed, and for how long.
    pub seed: u64,
    /// One piece of work in this many is delayed; none with zero.
    pub one_in: u32,
    /// A delay lasts from half of this to all of it.
    pub longest: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        Self { seed: 0, one_in: 32, longest: Duration::from_micros(200) }
    }
}

/// A queue of work on a device. Clones are the same stream; what is queued when the last one is
/// dropped still runs.
#[derive(Clone)]
pub struct Stream(Arc<Owner>);

struct Owner {
    device: usize,
    handle: usize,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
    timeline: Arc<Timeline>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    submitted: u64,
    /// For each other stream, the latest point that new work here comes after.
    after: Vec<Point>,
    closed: bool,
}

impl Stream {
    pub(crate) fn new(device: usize, delays: Delays) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = std::thread::Builder::new()
            .name(format!("sim-stream-{device}"))
            .spawn(move || theirs.serve(delays))
            .map_err(|cause| Error::system("starting a stream's thread", cause))?;
        let handle = NEXT_HANDLE.fetch_add(0x10, Ordering::Relaxed);
        let owner = Arc::new(Owner { device, handle, shared, thread: Some(thread) });
        STREAMS.lock().insert(handle, Arc::downgrade(&owner));
        Ok(Self(owner))
    }

    /// The living stream that has this [`handle`](Self::handle).
    pub fn from_handle(handle: usize) -> Result<Self> {
        let owner = STREAMS.lock().get(&handle).and_then(Weak::upgrade);
        owner.map(Self).ok_or_else(|| {
            Error::invalid_argument(format!("{handle:#x} is not the handle of an existing stream"))
        })
    }

    /// A number that names this stream in the whole process, and is never used again.
    pub fn handle(&self) -> usize {
        self.0.handle
    }

    /// The index of its device.
    pub fn device(&self) -> usize {
        self.0.device
    }

    /// Queues `work`. It is refused if it conflicts with unfinished work on another stream that this
    /// one has not been told to wait for.
    pub fn submit(&self, work: Work) -> Result<()> {
        self.refuse_in_capture("work that cannot be captured")?;
        let Shared { queue, filled, timeline } = &*self.0.shared;
        let mut queue = queue.lock();
        // In the reverse order, since a wait that a communicator adds can settle a conflict in memory.
        for claim in work.claims.iter().rev() {
            for conflict in claim.conflicts(timeline, |other| queue.held_until(other)) {
                claim.tolerate_conflict()?;
                queue.hold(&conflict);
            }
        }
        queue.push(work.job);
        work.claims.iter().for_each(|claim| claim.enter(timeline, queue.submitted));
        drop(queue);
        filled.notify_one();
        Ok(())
    }

    /// Waits up to `limit` for the work that is queued now. The first failure since the last
    /// report is returned once; later work runs all the same.
    pub fn sync(&self, limit: Duration) -> Result<Progress> {
        self.refuse_in_capture("waiting for the stream")?;
        let Shared { queue, timeline, .. } = &*self.0.shared;
        let ticket = queue.lock().submitted;
        let progress = timeline.wait(ticket, limit);
        timeline.take_failure().map(|()| progress)
    }

    /// As [`sync`](Self::sync), with no limit.
    pub fn wait(&self) -> Result<()> {
        self.sync(Duration::MAX).map(drop)
    }

    fn refuse_in_capture(&self, what: &str) -> Result<()> {
        self.capture().map_or(Ok(()), |capture| Err(capture.validity.violate(what)))
    }

    /// Marks the end of the work that is queued now, or that has been captured so far.
    pub fn record(&self) -> Event {
        Event { captured: self.record_in_capture(), ..self.end_of_queue() }
    }

    /// Marks the end of the work that is queued now, whatever is being captured.
    pub fn end_of_queue(&self) -> Event {
        let queue = self.0.shared.queue.lock();
        let point = Point { timeline: self.0.shared.timeline.clone(), ticket: queue.submitted };
        Event { point, after: queue.after.clone(), captured: None }
    }

    /// Holds back later work until `event` is reached.
    pub fn hold(&self, event: &Event) {
        if self.hold_in_capture(event.captured.as_ref()) {
            return;
        }
        self.0.shared.queue.lock().hold(event);
        self.0.shared.filled.notify_one();
    }
}

impl Queue {
    fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
        self.submitted += 1;
    }

    fn held_until(&self, other: &Arc<Timeline>) -> u64 {
        let points = self.after.iter().filter(|point| Arc::ptr_eq(&point.timeline, other));
        points.map(|point| point.ticket).max().unwrap_or(0)
    }

    fn hold(&mut self, event: &Event) {
        for point in event.after.iter().chain([&event.point]) {
            if point.ticket > self.held_until(&point.timeline) {
                self.after.retain(|known| !Arc::ptr_eq(&known.timeline, &point.timeline));
                self.after.push(point.clone());
            }
        }
        self.after.retain(|point| !point.timeline.has_reached(point.ticket));
        let Point { timeline, ticket } = event.point.clone();
        self.push(Box::new(move || {
            let _ = timeline.wait(ticket, Duration::MAX);
            Ok(())
        }));
    }
}

impl Shared {
    fn serve(&self, delays: Delays) {
        let mut random = SmallRng::seed_from_u64(delays.seed);
        while let Some(job) = self.next_job() {
            if delays.one_in != 0 && random.random_ratio(1, delays.one_in) {
                std::thread::sleep(delays.longest.mul_f64(random.random_range(0.5..1.0)));
            }
            self.timeline.advance(work::run(job));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut queue = self.queue.lock();
        self.filled.wait_while(&mut queue, |queue| queue.jobs.is_empty() && !queue.closed);
        queue.jobs.pop_front()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        STREAMS.lock().remove(&self.handle);
        let mut queue = self.shared.queue.lock();
        queue.closed = true;
        let is_idle = self.shared.timeline.has_reached(queue.submitted);
        drop(queue);
        self.shared.filled.notify_one();
        // A busy thread may be waiting for a peer, so it is left to end by itself.
        if let Some(thread) = self.thread.take().filter(|_| is_idle) {
            let _ = thread.join();
        }
    }
}
