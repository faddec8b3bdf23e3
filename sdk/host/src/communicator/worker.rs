//! Calls that must not block their caller run on a thread of their lane's, in order.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Communicator, Lane, checks};
use crate::health::Health;
use crate::{Device, Direction, Error, ErrorKind, Progress, Result, Stream};

/// How soon a wait sees that the communicator has failed under a worker that is stuck.
const SLICE: Duration = Duration::from_millis(50);

type Job = Box<dyn FnOnce(&Stream) + Send>;

thread_local! {
    /// The health of the communicator that this thread works for, as an address.
    static EMPLOYER: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(super) struct Worker {
    /// Jobs that have not ended.
    pending: AtomicUsize,
    /// Started by the first job.
    thread: Mutex<Option<(Sender<Job>, JoinHandle<()>)>>,
    job_ended: Condvar,
}

impl Worker {
    fn submit(&self, device: &Device, health: &Arc<Health>, job: Job) -> Result<()> {
        let mut thread = self.thread.lock();
        let (jobs, _) = match &mut *thread {
            Some(running) => running,
            None => thread.insert(start(device.create_stream()?, Arc::as_ptr(health).addr())?),
        };
        self.pending.fetch_add(1, Ordering::AcqRel);
        jobs.send(job)
            .map_err(|_| Error::new(ErrorKind::Internal, "the communicator's worker has stopped"))
    }

    fn end_job(&self) {
        let _thread = self.thread.lock();
        self.pending.fetch_sub(1, Ordering::AcqRel);
        self.job_ended.notify_all();
    }

    #[inline]
    pub(super) fn wait_until_idle(&self, health: &Health) -> Result<()> {
        if self.pending.load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        self.wait_for_jobs(health)
    }

    #[cold]
    fn wait_for_jobs(&self, health: &Health) -> Result<()> {
        // A job's own calls are in order already.
        if EMPLOYER.get() == std::ptr::from_ref(health).addr() {
            return Ok(());
        }
        let mut thread = self.thread.lock();
        while self.pending.load(Ordering::Acquire) > 0 {
            health.check()?;
            self.job_ended.wait_for(&mut thread, SLICE);
        }
        Ok(())
    }

    /// Every job holds the communicator, so none is left by now; but the last may be the caller.
    pub(super) fn stop(&mut self) {
        if let Some((jobs, thread)) = self.thread.get_mut().take() {
            drop(jobs);
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

fn start(stream: Stream, employer: usize) -> Result<(Sender<Job>, JoinHandle<()>)> {
    let (jobs, queue) = mpsc::channel::<Job>();
    let work = move || {
        EMPLOYER.set(employer);
        queue.into_iter().for_each(|job| job(&stream));
    };
    let thread = thread::Builder::new().name("cclkit-worker".into()).spawn(work);
    Ok((jobs, thread.map_err(|cause| Error::system("starting a worker", cause))?))
}

impl Communicator {
    /// Runs `job` on this communicator's worker, after its earlier calls and before its later
    /// ones, and returns at once.
    ///
    /// The job gets the worker's stream, and is done when that stream is. It owns the buffers that
    /// it uses, and hands them back in its result.
    ///
    /// ```no_run
    /// # fn sum(comm: &cclkit::Communicator, mut values: cclkit::Buffer<f32>) -> cclkit::Result<()> {
    /// let request = comm.spawn(move |comm, stream| {
    ///     comm.all_reduce(&mut values, cclkit::Op::Sum, stream)?;
    ///     Ok(values)
    /// })?;
    /// let values = request.wait()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn spawn<T, F>(&self, job: F) -> Result<Request<T>>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Stream) -> Result<T> + Send + 'static,
    {
        self.spawn_on(None, job)
    }

    /// As [`spawn`](Self::spawn), for a job that makes only transfers in `direction` with `peer`.
    /// Where [transfers are independent](Self::transfers_are_independent), it is ordered only with
    /// other such transfers, and with the batches that the caller makes itself.
    pub fn spawn_transfer<T, F>(
        &self,
        direction: Direction,
        peer: usize,
        job: F,
    ) -> Result<Request<T>>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Stream) -> Result<T> + Send + 'static,
    {
        checks::rank_in_range("peer", peer, self.world_size())?;
        self.spawn_on(Some((direction, peer)), job)
    }

    fn lane(&self, transfer: Option<(Direction, usize)>) -> &Lane {
        transfer
            .and_then(|(direction, peer)| self.transfer_lane(direction, peer))
            .unwrap_or(&self.parts().main)
    }

    fn spawn_on<T, F>(&self, transfer: Option<(Direction, usize)>, job: F) -> Result<Request<T>>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Stream) -> Result<T> + Send + 'static,
    {
        self.0.health.check()?;
        let request = Request {
            outcome: Arc::new((Mutex::new(None), Condvar::new())),
            health: Arc::clone(&self.0.health),
        };
        let (comm, outcome) = (self.clone(), Arc::clone(&request.outcome));
        let run = move |stream: &Stream| {
            let result =
                catch_unwind(AssertUnwindSafe(|| job(&comm, stream))).unwrap_or_else(|_| {
                    Err(comm.fail(Error::new(ErrorKind::Internal, "a spawned job panicked")))
                });
            let synced = stream.sync();
            comm.lane(transfer).worker.end_job();
            // First, so that whoever has the result also has the last word on the communicator.
            drop(comm);
            *outcome.0.lock() = Some(result.and_then(|value| synced.map(|()| value)));
            outcome.1.notify_all();
        };
        self.lane(transfer).worker.submit(self.device(), &self.0.health, Box::new(run))?;
        Ok(request)
    }
}

/// A job from [`Communicator::spawn`]. Dropping this lets the job run on.
#[must_use = "a job's error shows only in its result"]
pub struct Request<T> {
    outcome: Arc<(Mutex<Option<Result<T>>>, Condvar)>,
    health: Arc<Health>,
}

impl<T> Request<T> {
    /// The job's result, or the communicator's failure if the job is stuck after one.
    pub fn wait(self) -> Result<T> {
        while self.wait_for(Duration::MAX) == Progress::Pending {}
        let result = self.outcome.0.lock().take();
        result.unwrap_or_else(|| {
            Err(self.health.check().expect_err("a wait ends on a result or a failure"))
        })
    }

    /// Waits up to `limit` for [`wait`](Self::wait) to have an answer. A zero limit only asks.
    pub fn wait_for(&self, limit: Duration) -> Progress {
        let (mut outcome, started) = (self.outcome.0.lock(), Instant::now());
        while outcome.is_none() && self.health.check().is_ok() {
            match limit.saturating_sub(started.elapsed()) {
                Duration::ZERO => return Progress::Pending,
                left => drop(self.outcome.1.wait_for(&mut outcome, left.min(SLICE))),
            }
        }
        Progress::Done
    }
}
