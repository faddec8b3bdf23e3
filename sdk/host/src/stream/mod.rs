//! Queues of work on a device, and waiting for them.

mod capture;
mod copy;
mod ended;
mod event;
mod failed;
mod users;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

pub use self::capture::Graph;
pub(crate) use self::copy::ENQUEUED_ALIGNMENT;
pub use self::event::Event;
use self::users::Users;
use crate::driver::{EventHandle, StreamHandle};
use crate::{Device, Error, ErrorKind, Feature, Progress, Result, deferred};
use cclkit_rendezvous::health::{Health, SLICE, again};

/// A queue of work on a device. Clones share it, and compare equal.
///
/// Once work on it has failed, every wait returns that error, and what the work may still touch
/// is kept until the work has ended and its communicator is dropped.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    device: Device,
    /// Taken only by `Drop`.
    handle: Option<StreamHandle>,
    adopted: bool,
    users: Mutex<Users>,
    failure: OnceLock<Error>,
    syncs_begun: AtomicU64,
    /// The number of the latest sync that found the stream empty.
    syncs_passed: AtomicU64,
    pending: Mutex<Option<Pending>>,
    /// Whether work has been added since a sync last gave up.
    has_new_work: AtomicBool,
}

/// The work that a sync has given up on.
struct Pending {
    since: Instant,
    sync_number: u64,
    end: Option<EventHandle>,
}

/// The work that was on a stream at one moment.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) stream: Stream,
    syncs_begun: u64,
}

impl Mark {
    pub(crate) fn is_passed(&self) -> bool {
        self.stream.0.syncs_passed.load(Ordering::Acquire) > self.syncs_begun
    }

    /// Moves the mark to the stream's present end.
    #[inline]
    pub(crate) fn renew(&mut self) {
        self.syncs_begun = self.stream.0.syncs_begun.load(Ordering::SeqCst);
        self.stream.0.has_new_work.store(true, Ordering::Relaxed);
    }
}

impl Device {
    /// Makes a stream.
    pub fn create_stream(&self) -> Result<Stream> {
        let handle =
            self.handle().create_stream().map_err(|error| error.context("create_stream"))?;
        Ok(Stream::new(self, handle, false))
    }

    /// Wraps a stream that a framework owns, such as a `cudaStream_t`.
    ///
    /// # Safety
    /// `handle` is a stream of this device, or zero for its default stream. It outlives the result,
    /// its clones, and the communicators, buffers and events that were last used on it.
    pub unsafe fn adopt_stream(&self, handle: usize) -> Result<Stream> {
        self.require(Feature::AdoptStream)?;
        // SAFETY: the caller's promise.
        let handle = unsafe { self.handle().adopt_stream(handle) }
            .map_err(|error| error.context("adopt_stream"))?;
        Ok(Stream::new(self, handle, true))
    }
}

impl Stream {
    fn new(device: &Device, handle: StreamHandle, adopted: bool) -> Self {
        Self(Arc::new(Inner {
            device: device.clone(),
            handle: Some(handle),
            adopted,
            users: Mutex::default(),
            failure: OnceLock::new(),
            syncs_begun: AtomicU64::new(0),
            syncs_passed: AtomicU64::new(0),
            pending: Mutex::default(),
            has_new_work: AtomicBool::new(false),
        }))
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits for all work on the stream, or for the failure or time-out of a communicator with
    /// work on it.
    pub fn sync(&self) -> Result<()> {
        self.0.sync(None).map(drop)
    }

    /// As [`sync`](Self::sync), but gives up harmlessly after `limit`. A zero limit only asks.
    pub fn sync_for(&self, limit: Duration) -> Result<Progress> {
        self.0.sync(Some(limit))
    }

    /// The stream as the vendor's runtime knows it, such as a `cudaStream_t`.
    pub fn native_handle(&self) -> Result<usize> {
        self.device().require(Feature::AdoptStream)?;
        self.handle().native_handle()
    }

    #[inline]
    pub(crate) fn handle(&self) -> &StreamHandle {
        self.0.handle()
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_adopted(&self) -> bool {
        self.0.adopted
    }

    /// The error that has ended this stream's use, if any.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        match self.0.failure.get() {
            None => Ok(()),
            Some(error) => Err(again(error)),
        }
    }

    /// Whether the adaptor finds the stream empty in time, however its work ended.
    pub(crate) fn drains_within(&self, limit: Duration) -> bool {
        !matches!(self.is_capturing(), Ok(true))
            && matches!(
                self.0.poll_until(&[], Instant::now(), Some(limit), |slice| self
                    .handle()
                    .sync(slice)),
                Ok(Progress::Done)
            )
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark { stream: self.clone(), syncs_begun: self.0.syncs_begun.load(Ordering::SeqCst) }
    }

    /// The communicators that waits on this stream watch.
    pub(crate) fn users(&self) -> MutexGuard<'_, Users> {
        self.0.users.lock()
    }
}

impl Inner {
    #[inline]
    fn handle(&self) -> &StreamHandle {
        self.handle.as_ref().expect("only Drop takes the handle")
    }

    fn record(&self) -> Result<Option<EventHandle>> {
        let native = self.device.capabilities().has(Feature::Events);
        let handle = native.then(|| self.handle().record_event()).transpose();
        handle.map_err(|error| error.context("record_event"))
    }

    fn sync(&self, limit: Option<Duration>) -> Result<Progress> {
        // Asking would break the capture. A stream that cannot answer fails in the wait below.
        if matches!(self.is_capturing(), Ok(true)) {
            return Err(Error::invalid_argument(
                "a stream that is being captured cannot be waited for",
            )
            .with_help("end the capture first"));
        }
        let number = self.syncs_begun.fetch_add(1, Ordering::SeqCst) + 1;
        let unsettled = self.users.lock().unsettled();
        let progress = self.wait(&unsettled, limit, |slice| self.handle().sync(slice))?;
        if progress == Progress::Done {
            self.syncs_passed.fetch_max(number, Ordering::Release);
            self.users.lock().settle(&unsettled);
        } else if !unsettled.is_empty() {
            let since = self.pending_since(number)?;
            unsettled.iter().for_each(|(health, _)| health.note_pending(since));
        }
        Ok(progress)
    }

    /// When a sync first gave up on work that is still unfinished, now that one has again.
    fn pending_since(&self, sync_number: u64) -> Result<Instant> {
        let mut pending = self.pending.lock();
        // Without events, old work cannot be told from new, which a framework adds unseen.
        let may_be_new = self.has_new_work.swap(false, Ordering::Relaxed) || self.adopted;
        let is_unfinished = |earlier: &Pending| match &earlier.end {
            _ if self.syncs_passed.load(Ordering::Acquire) > earlier.sync_number => false,
            Some(end) => matches!(end.sync(Duration::ZERO), Ok(Progress::Pending)),
            None => !may_be_new,
        };
        let current = match pending.take().filter(is_unfinished) {
            Some(earlier) => earlier,
            None => Pending { since: Instant::now(), sync_number, end: self.record()? },
        };
        Ok(pending.insert(current).since)
    }

    fn wait(
        &self,
        users: &[(Arc<Health>, u64)],
        limit: Option<Duration>,
        poll: impl Fn(Duration) -> Result<Progress>,
    ) -> Result<Progress> {
        if let Some(error) = self.failure.get() {
            return Err(error.clone());
        }
        // The users' watchdogs time the wait, even if the adaptor never comes back from it.
        let now = Instant::now();
        let _timed: SmallVec<[_; 1]> =
            users.iter().map(|(health, _)| health.record.begin_wait(now)).collect();
        let outcome = self.poll_until(users, now, limit, poll);
        outcome.map_err(|error| self.failure.get_or_init(|| error).clone())
    }

    fn poll_until(
        &self,
        users: &[(Arc<Health>, u64)],
        started: Instant,
        limit: Option<Duration>,
        poll: impl Fn(Duration) -> Result<Progress>,
    ) -> Result<Progress> {
        let mut waited = Duration::ZERO;
        loop {
            let slice = limit.map_or(SLICE, |limit| limit.saturating_sub(waited).min(SLICE));
            let progress = poll(slice)
                .map_err(|error| cause_of(users, error.context("waiting for a stream")))?;
            // Also when it is done: an aborted call may finish with anything in its output.
            users.iter().try_for_each(|(health, _)| health.poll())?;
            if progress == Progress::Done {
                return Ok(progress);
            }
            let before = std::mem::replace(&mut waited, started.elapsed());
            if limit.is_some_and(|limit| waited >= limit) {
                return Ok(progress);
            }
            if users.is_empty() && waited > self.device.timeout() {
                let text = format!(
                    "a stream of {:?} did not finish within {:?}",
                    self.device,
                    self.device.timeout()
                );
                return Err(Error::new(ErrorKind::Timeout, text)
                    .with_help("raise CCLKIT_TIMEOUT if its work takes this long"));
            }
            // An adaptor that only asks its library comes back at once; do not spin on it for long.
            if waited - before < slice / 2 {
                std::thread::sleep((waited / 16).min(Duration::from_millis(1)));
            }
        }
    }
}

/// The cause of a failed wait: a user's earlier failure, or else `error`, which fails them all.
fn cause_of(users: &[(Arc<Health>, u64)], error: Error) -> Error {
    if let Some(cause) = users.iter().find_map(|(health, _)| health.check().err()) {
        return cause;
    }
    users.iter().for_each(|(health, _)| drop(health.fail(error.clone())));
    error
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.adopted && !self.device.handle().is_inherited() && self.sync(None).is_err() {
            let (device, users) = (self.device.clone(), self.users.get_mut().unsettled());
            deferred::release_when(self.handle.take(), move |handle| {
                handle.iter().all(|handle| ended::is_unused(&device, handle, &users))
            });
        }
    }
}

impl PartialEq for Stream {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a stream of {:?}", self.device())
    }
}
