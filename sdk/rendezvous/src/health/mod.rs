//! Whether a communicator still works, and what happens when it stops.

mod diagnosis;
mod record;
mod watchdog;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cclkit_adaptor::{Cancel, Capabilities, Feature};
use parking_lot::Mutex;
use parking_lot::lock_api::{self, MutexGuard, RawMutexTimed};
use serde::{Deserialize, Serialize};

pub use diagnosis::{name_ranks, name_ranks_of, waits_on_departed};
pub use record::{Record, Report, Summary};
pub use watchdog::Watchdog;

use crate::{Error, ErrorKind, Result, Settings};

/// How long a wait sleeps before it looks for a failure.
pub const SLICE: Duration = Duration::from_millis(50);
/// How long a process that exits waits for its queued work.
const EXIT_TIME: Duration = Duration::from_millis(500);

/// Whether a communicator's calls have all finished by a deadline.
type Drain = Box<dyn Fn(Instant) -> bool + Send + Sync>;

/// Shared by a communicator, its watchdog and the streams that it has work on.
pub struct Health {
    pub name: String,
    pub timeout: Mutex<Duration>,
    /// The limit that a wait has passed without the watchdog timing it.
    pub overdue: OnceLock<Duration>,
    pub record: Record,
    pub cancel: &'static AtomicU32,
    ends_with: Option<Cancel>,
    failure: OnceLock<(Error, Failure)>,
    spread: OnceLock<Box<dyn Fn() + Send + Sync>>,
    drain: OnceLock<Drain>,
    adaptor: OnceLock<AdaptorSide>,
    abort_outcome: Arc<OnceLock<Result<()>>>,
    stuck_calls: Mutex<Vec<Arc<JoinHandle<()>>>>,
    closed: AtomicBool,
    released: AtomicBool,
}

/// The adaptor's side of a communicator. Any thread may call these at any time.
pub trait Watched: Send + Sync {
    fn abort(&self) -> Result<()>;
    fn async_error(&self) -> Result<()>;
}

struct AdaptorSide {
    handle: Weak<dyn Watched>,
    aborts: bool,
    has_async_error: bool,
}

/// A failure as it travels between ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The rank that it happened on, unless the text says it all.
    origin: Option<u32>,
    timed_out: bool,
    text: String,
    vendor_code: Option<i64>,
    help: Option<String>,
}

impl Failure {
    pub fn new(origin: Option<usize>, error: &Error) -> Self {
        Self {
            origin: origin.map(|rank| rank as u32),
            timed_out: error.kind() == ErrorKind::Timeout,
            text: error.message().into(),
            vendor_code: error.vendor_code(),
            help: error.help().map(Into::into),
        }
    }

    pub fn to_error(&self) -> Error {
        let kind = if self.timed_out { ErrorKind::Timeout } else { ErrorKind::Remote };
        let error = Error::new(kind, &self.text).with_vendor_code(self.vendor_code.unwrap_or(0));
        let error = self.help.iter().fold(error, Error::with_help);
        self.origin.iter().fold(error, |error, rank| error.context(format_args!("on rank {rank}")))
    }
}

/// A copy of an earlier error, made out of line.
#[cold]
#[inline(never)]
pub fn again(error: &Error) -> Error {
    error.clone()
}

/// An adaptor may keep its cancel flag for ever, so flags are reused and never freed.
static SPARE_FLAGS: Mutex<Vec<&'static AtomicU32>> = Mutex::new(Vec::new());

impl Health {
    pub fn new(rank: usize, world_size: usize, config: &Settings) -> Arc<Self> {
        Arc::new(Self {
            name: config.name.clone(),
            timeout: Mutex::new(config.timeout),
            overdue: OnceLock::new(),
            record: Record::new(rank, world_size),
            cancel: SPARE_FLAGS.lock().pop().unwrap_or_else(|| Box::leak(Box::default())),
            ends_with: config.ends_with,
            failure: OnceLock::new(),
            spread: OnceLock::new(),
            drain: OnceLock::new(),
            adaptor: OnceLock::new(),
            abort_outcome: Arc::default(),
            stuck_calls: Mutex::default(),
            released: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        })
    }

    /// From now on a failure aborts `handle`, and polls ask it for errors.
    pub fn watch(&self, handle: Weak<dyn Watched>, declared: &Capabilities) {
        self.adaptor.get_or_init(|| AdaptorSide {
            handle,
            aborts: declared.has(Feature::Abort),
            has_async_error: declared.has(Feature::AsyncError),
        });
    }

    /// `spread` returns once the failure is on its way to the other ranks.
    pub fn spread_with(&self, spread: impl Fn() + Send + Sync + 'static) {
        self.spread.get_or_init(|| Box::new(spread));
    }

    /// A caller may end its process as soon as it has the error, and its peers would then take this
    /// rank for the cause. So every error leaves through here.
    #[cold]
    #[inline(never)]
    fn once_spread(&self, error: &Error) -> Error {
        self.spread.get().inspect(|spread| spread());
        error.clone()
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            None => Ok(()),
            Some((error, _)) => Err(self.once_spread(error)),
        }
    }

    /// Locks `mutex`, unless the communicator fails first: its holder may be stuck for good.
    #[inline(always)]
    pub fn lock<'a, R: RawMutexTimed<Duration = Duration>, T>(
        &self,
        mutex: &'a lock_api::Mutex<R, T>,
    ) -> Result<MutexGuard<'a, R, T>> {
        match mutex.try_lock() {
            Some(guard) => Ok(guard),
            None => self.wait_for_lock(mutex),
        }
    }

    #[cold]
    #[inline(never)]
    fn wait_for_lock<'a, R: RawMutexTimed<Duration = Duration>, T>(
        &self,
        mutex: &'a lock_api::Mutex<R, T>,
    ) -> Result<MutexGuard<'a, R, T>> {
        loop {
            let guard = mutex.try_lock_for(SLICE);
            self.check()?;
            if let Some(guard) = guard {
                return Ok(guard);
            }
        }
    }

    /// A wait has given up on work that was first found unfinished at `since`. So polling does not
    /// hold off the time-out.
    pub fn note_pending(&self, since: Instant) {
        let limit = *self.timeout.lock();
        if since.elapsed() >= limit {
            self.overdue.get_or_init(|| limit);
        }
    }

    /// A call was left inside the adaptor, and may yet touch anything of this communicator's.
    pub fn note_stuck_call(&self, thread: &Arc<JoinHandle<()>>) {
        self.stuck_calls.lock().push(Arc::clone(thread));
    }

    pub fn has_stuck_call(&self) -> bool {
        !self.stuck_calls.lock().iter().all(|thread| thread.is_finished())
    }

    /// Whether the adaptor has aborted a failed communicator, and no call is left inside it.
    pub fn is_aborted(&self) -> bool {
        matches!(self.abort_outcome.get(), Some(Ok(()))) && !self.has_stuck_call()
    }

    /// As [`check`](Self::check), and asks the adaptor too.
    pub fn poll(&self) -> Result<()> {
        self.check()?;
        self.ask_adaptor()
    }

    /// The adaptor's asynchronous error, which ends the communicator.
    pub fn ask_adaptor(&self) -> Result<()> {
        match self
            .adaptor
            .get()
            .filter(|side| side.has_async_error)
            .and_then(|side| side.handle.upgrade())
        {
            Some(handle) => handle.async_error().map_err(|error| self.fail(error)),
            None => Ok(()),
        }
    }

    /// Ends the communicator for something that happened on this rank. Returns the first cause,
    /// which may be an earlier one.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        let failure = Failure::new(Some(self.record.rank), &error);
        self.end(error, failure)
    }

    /// Ends the communicator for something that happened elsewhere.
    pub fn fail_with(&self, failure: Failure) {
        self.end(failure.to_error(), failure);
    }

    fn end(&self, error: Error, failure: Failure) -> Error {
        let mut first = false;
        let (cause, _) = self.failure.get_or_init(|| {
            first = true;
            (error, failure)
        });
        if first {
            self.cancel.store(1, Ordering::Release);
            self.start_abort();
            // Last, since a subscriber may block or panic.
            cclkit_adaptor::tracing::info!(
                rank = self.record.rank,
                "communicator {:?} failed: {cause}",
                self.name
            );
        }
        self.once_spread(cause)
    }

    /// On a thread of its own, since a vendor's abort may block.
    fn start_abort(&self) {
        let outcome = Arc::clone(&self.abort_outcome);
        let started = match self
            .adaptor
            .get()
            .filter(|side| side.aborts)
            .and_then(|side| side.handle.upgrade())
        {
            Some(handle) => {
                let abort = move || {
                    let result = handle.abort();
                    drop(handle);
                    outcome.get_or_init(|| result);
                };
                crate::thread_builder("cclkit-abort")
                    .spawn(abort)
                    .map(drop)
                    .map_err(|cause| Error::system("starting a thread", cause))
            }
            None => Err(Error::unsupported(
                "the adaptor has no abort function, so its running calls cannot be stopped",
            )),
        };
        if let Err(error) = started {
            self.abort_outcome.get_or_init(|| Err(error));
        }
    }

    /// How the adaptor's abort of a failed communicator went.
    pub fn wait_for_abort(&self, limit: Duration) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < limit {
            match self.abort_outcome.get() {
                Some(outcome) => return outcome.clone(),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(Error::new(
            ErrorKind::Timeout,
            format!("the adaptor's abort has not returned after {limit:?}"),
        ))
    }

    pub fn drain_with(&self, drain: impl Fn(Instant) -> bool + Send + Sync + 'static) {
        self.drain.get_or_init(|| Box::new(drain));
    }

    /// For a process that exits: the peers must not wait for work that it will never do.
    pub fn fail_if_unfinished(&self) {
        static DEADLINE: OnceLock<Instant> = OnceLock::new();
        if self.record.world_size == 1 || self.failure.get().is_some() {
            return;
        }
        let deadline = *DEADLINE.get_or_init(|| Instant::now() + EXIT_TIME);
        if !self.drain.get().map_or(!self.record.is_in_call(), |drain| drain(deadline)) {
            let text = format!("rank {} died: it exited with a call unfinished", self.record.rank);
            let error = Error::new(ErrorKind::Remote, text).with_help(
                "see that rank's output; a rank must wait for its calls before it exits",
            );
            // With no abort, since the vendor's library is about to be torn down.
            self.failure.get_or_init(|| (error.clone(), Failure::new(None, &error)));
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.get().map(|(_, failure)| failure)
    }

    /// The communicator has been dropped.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Release);
    }

    /// The communicator has been dropped, and all its work has ended.
    pub fn release(&self) {
        self.released.store(true, Ordering::Release);
    }

    pub fn is_released(&self) -> bool {
        self.released.load(Ordering::Acquire)
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        // A raised flag stays raised for whatever was leaked with it.
        if self.failure.get().is_none() {
            SPARE_FLAGS.lock().push(self.cancel);
        }
    }
}
