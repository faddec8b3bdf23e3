//! Jobs that run on a lane's worker, and their results.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cclkit_rendezvous::health::{Health, SLICE};
use parking_lot::{Condvar, Mutex};

use super::{Communicator, Lane, checks, worker};
use crate::{Direction, Error, ErrorKind, Progress, Result, Stream};

/// A transfer's direction and peer.
type Way = (Direction, usize);

impl Communicator {
    /// Runs `job` on this communicator's worker, after its earlier calls and before its later
    /// ones, and returns at once.
    ///
    /// The job gets the worker's stream, and is done when that stream is. It owns the buffers that
    /// it uses, and hands them back in its result.
    ///
    /// Where [transfers are independent](Self::transfers_are_independent), later transfers do not
    /// wait for it, so a job that makes any belongs in [`spawn_batch`](Self::spawn_batch).
    ///
    /// ```no_run
    /// # use cclkit_host as cclkit;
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
        self.spawn_on(None, Vec::new(), job)
    }

    /// As [`spawn`](Self::spawn), for a job that makes only transfers in `direction` with `peer`.
    /// Where [transfers are independent](Self::transfers_are_independent), it is ordered only with
    /// other such transfers, and with the batches that hold one.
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
        self.spawn_on(Some((direction, peer)), Vec::new(), job)
    }

    /// As [`spawn`](Self::spawn), for a job that also makes transfers in these directions with
    /// these peers. Later transfers of the same kinds wait for it.
    pub fn spawn_batch<T, F>(&self, ways: &[(Direction, usize)], job: F) -> Result<Request<T>>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Stream) -> Result<T> + Send + 'static,
    {
        for &(_, peer) in ways {
            checks::rank_in_range("peer", peer, self.world_size())?;
        }
        self.spawn_on(None, ways.to_vec(), job)
    }

    pub(super) fn transfer_lanes<'a>(
        &self,
        ways: impl IntoIterator<Item = &'a Way>,
    ) -> impl Iterator<Item = &Lane> {
        ways.into_iter().filter_map(|&(direction, peer)| self.transfer_lane(direction, peer))
    }

    fn lane(&self, transfer: Option<Way>) -> &Lane {
        transfer
            .and_then(|(direction, peer)| self.transfer_lane(direction, peer))
            .unwrap_or(&self.parts().main)
    }

    fn spawn_on<T, F>(&self, transfer: Option<Way>, held: Vec<Way>, job: F) -> Result<Request<T>>
    where
        T: Send + 'static,
        F: FnOnce(&Self, &Stream) -> Result<T> + Send + 'static,
    {
        self.0.health.check()?;
        self.transfer_lanes(&held).chain([self.lane(transfer)]).try_for_each(Lane::record_end)?;
        let request = Request {
            outcome: Arc::new((Mutex::new(None), Condvar::new())),
            health: Arc::clone(&self.0.health),
        };
        let (comm, outcome) = (self.clone(), Arc::clone(&request.outcome));
        let to_release = held.clone();
        let run = move |ticket, stream: &Stream| {
            worker::begin_job(&comm.0.health, ticket);
            let result =
                catch_unwind(AssertUnwindSafe(|| job(&comm, stream))).unwrap_or_else(|_| {
                    Err(comm.fail(Error::new(ErrorKind::Internal, "a spawned job panicked").with_help("this is a bug in the closure that was passed to `spawn`; standard error has the panic's text")))
                });
            let synced = stream.sync();
            for lane in comm.transfer_lanes(&to_release).chain([comm.lane(transfer)]) {
                lane.worker.end_job(ticket);
            }
            // First, so that whoever has the result also has the last word on the communicator.
            drop(comm);
            *outcome.0.lock() = Some(result.and_then(|value| synced.map(|()| value)));
            outcome.1.notify_all();
        };
        let held = self.transfer_lanes(&held).map(|lane| &lane.worker);
        self.lane(transfer).worker.submit(self.device(), held, Box::new(run))?;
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
