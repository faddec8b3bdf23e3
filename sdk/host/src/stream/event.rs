//! Waiting for part of a stream's work.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::{Mark, Stream};
use crate::driver::EventHandle;
use crate::{Progress, Result};

/// A point in a stream's work. On an adaptor with no events, waiting for it waits for the whole
/// stream.
pub struct Event {
    handle: Option<EventHandle>,
    mark: Mark,
    /// When a wait first gave up on it.
    pending_since: OnceLock<Instant>,
}

impl Stream {
    /// Marks the end of the work that is on the stream now.
    pub fn record(&self) -> Result<Event> {
        Ok(Event { handle: self.0.record()?, mark: self.mark(), pending_since: OnceLock::new() })
    }

    /// Holds back later work on this stream until `event` is reached. On an adaptor with no
    /// events, or across devices, the caller waits instead.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        let source = &event.mark.stream;
        match &event.handle {
            _ if source == self || event.mark.is_passed() => Ok(()),
            Some(handle) if source.device() == self.device() => {
                source.check()?;
                let inherited = source.0.users.lock().unsettled();
                inherited.iter().for_each(|(health, _)| self.users().follow(health));
                handle.hold(self.handle()).map_err(|error| error.context("waiting for an event"))
            }
            _ => event.sync(),
        }
    }
}

impl Event {
    #[doc(hidden)]
    pub fn stream(&self) -> &Stream {
        &self.mark.stream
    }

    /// Waits for the point to be reached, as [`Stream::sync`] does.
    pub fn sync(&self) -> Result<()> {
        self.wait(None).map(drop)
    }

    /// As [`sync`](Self::sync), but gives up harmlessly after `limit`. A zero limit only asks.
    pub fn sync_for(&self, limit: Duration) -> Result<Progress> {
        self.wait(Some(limit))
    }

    /// For the suite: whether the adaptor itself says within `limit` that the point was reached well.
    #[doc(hidden)]
    pub fn adaptor_reports_success(&self, limit: Duration) -> bool {
        let (Some(handle), started) = (&self.handle, Instant::now()) else { return false };
        loop {
            match handle.sync(Duration::from_millis(1)) {
                Ok(Progress::Pending) if started.elapsed() < limit => std::thread::yield_now(),
                answer => return matches!(answer, Ok(Progress::Done)),
            }
        }
    }

    fn wait(&self, limit: Option<Duration>) -> Result<Progress> {
        let stream = &self.mark.stream.0;
        match &self.handle {
            _ if self.mark.is_passed() => Ok(Progress::Done),
            Some(handle) => {
                let users = stream.users.lock().unsettled();
                let progress = stream.wait(&users, limit, |slice| handle.sync(slice))?;
                if progress == Progress::Pending {
                    let since = *self.pending_since.get_or_init(Instant::now);
                    users.iter().for_each(|(health, _)| health.note_pending(since));
                }
                Ok(progress)
            }
            None => stream.sync(limit),
        }
    }
}
