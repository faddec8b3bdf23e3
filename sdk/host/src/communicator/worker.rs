//! Calls that must not block their caller run on a thread of their lane's, in order.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use crate::{Device, Error, ErrorKind, Result, Stream};
use cclkit_rendezvous::health::{Health, SLICE};

type Job = Box<dyn FnOnce(Ticket, &Stream) + Send>;

/// A worker's thread, and the way to it.
type Thread = (Sender<(Ticket, Job)>, JoinHandle<()>);

/// A job's place in the order in which all jobs were spawned.
type Ticket = u64;

static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The job that this thread runs: its communicator's health as an address, and its ticket.
    static JOB: Cell<(usize, Ticket)> = const { Cell::new((0, 0)) };
}

/// This thread now runs that job, of the communicator with this `health`.
pub(super) fn begin_job(health: &Health, ticket: Ticket) {
    JOB.set((std::ptr::from_ref(health).addr(), ticket));
}

#[derive(Default)]
pub(super) struct Worker {
    /// Whether there is any ticket in the queue.
    is_busy: AtomicBool,
    queue: Mutex<Queue>,
    job_ended: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Jobs that have not ended: this worker's, and batches on another that use its lane.
    tickets: BTreeSet<Ticket>,
    /// Started by the first job.
    thread: Option<Thread>,
}

impl Worker {
    /// Later calls on the lanes of the `held` workers wait for the job too.
    pub(super) fn submit<'a>(
        &self,
        device: &Device,
        held: impl Iterator<Item = &'a Self>,
        job: Job,
    ) -> Result<()> {
        let mut queue = self.queue.lock();
        let Queue { tickets, thread } = &mut *queue;
        let (jobs, _) = match thread {
            Some(running) => running,
            None => thread.insert(start(device.create_stream()?)?),
        };
        // Under the lock, so that a worker gets its jobs in the order of their tickets.
        let ticket = NEXT_TICKET.fetch_add(1, Ordering::Relaxed);
        self.expect(tickets, ticket);
        held.for_each(|worker| worker.expect(&mut worker.queue.lock().tickets, ticket));
        jobs.send((ticket, job)).map_err(|_| {
            Error::new(
                ErrorKind::Internal,
                "a bug in cclkit: the thread that runs the communicator's queued calls has stopped",
            )
        })
    }

    fn expect(&self, tickets: &mut BTreeSet<Ticket>, ticket: Ticket) {
        tickets.insert(ticket);
        self.is_busy.store(true, Ordering::Release);
    }

    pub(super) fn end_job(&self, ticket: Ticket) {
        let mut queue = self.queue.lock();
        queue.tickets.remove(&ticket);
        self.is_busy.store(!queue.tickets.is_empty(), Ordering::Release);
        self.job_ended.notify_all();
    }

    /// Waits for the jobs that come before the caller: all, unless the caller is a job itself.
    #[inline]
    pub(super) fn wait_until_idle(&self, health: &Health) -> Result<()> {
        if self.is_busy() { self.wait_for_jobs(health) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Acquire)
    }

    #[cold]
    fn wait_for_jobs(&self, health: &Health) -> Result<()> {
        let own = match JOB.get() {
            (owner, ticket) if owner == std::ptr::from_ref(health).addr() => ticket,
            _ => Ticket::MAX,
        };
        let mut queue = self.queue.lock();
        while queue.tickets.first().is_some_and(|&first| first < own) {
            health.check()?;
            self.job_ended.wait_for(&mut queue, SLICE);
        }
        Ok(())
    }

    /// Every job holds the communicator, so none is left by now; but the last may be the caller.
    pub(super) fn stop(&mut self) {
        if let Some((jobs, thread)) = self.queue.get_mut().thread.take() {
            drop(jobs);
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

fn start(stream: Stream) -> Result<Thread> {
    let (jobs, queue) = mpsc::channel::<(Ticket, Job)>();
    let work = move || {
        for (ticket, job) in queue {
            // A result that nobody waits for is dropped here, and later jobs must outlive its panic.
            let _ = catch_unwind(AssertUnwindSafe(|| job(ticket, &stream)));
        }
    };
    let thread = crate::thread_builder("cclkit-worker").spawn(work);
    Ok((
        jobs,
        thread.map_err(|cause| {
            Error::system("starting a worker thread for the communicator", cause)
        })?,
    ))
}
