//! How far a stream has got, and points on the way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cclkit_adaptor::{Error, Progress, Result};
use parking_lot::{Condvar, Mutex};

use crate::captured_event::CapturedEvent;

/// A stream's work is numbered from 1; a ticket is such a number.
#[derive(Default)]
pub(crate) struct Timeline {
    finished: AtomicU64,
    state: Mutex<State>,
    advanced: Condvar,
}

#[derive(Default)]
struct State {
    /// The earliest ticket that a thread sleeps for. Waking it sooner would only burn time.
    awaited: Option<u64>,
    failure: Option<(u64, Error)>,
}

impl Timeline {
    pub(crate) fn has_reached(&self, ticket: u64) -> bool {
        self.finished.load(Ordering::Acquire) >= ticket
    }

    pub(crate) fn advance(&self, outcome: Result<()>) {
        let mut state = self.state.lock();
        let ticket = self.finished.fetch_add(1, Ordering::AcqRel) + 1;
        if let Err(error) = outcome {
            state.failure.get_or_insert((ticket, error));
        }
        let is_awaited = state.awaited.take_if(|awaited| *awaited <= ticket).is_some();
        drop(state);
        if is_awaited {
            self.advanced.notify_all();
        }
    }

    pub(crate) fn wait(&self, ticket: u64, limit: Duration) -> Progress {
        let deadline = Instant::now().checked_add(limit);
        let mut state = self.state.lock();
        while !self.has_reached(ticket) {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Progress::Pending;
            }
            state.awaited = Some(state.awaited.map_or(ticket, |other| other.min(ticket)));
            match deadline {
                Some(deadline) => _ = self.advanced.wait_until(&mut state, deadline),
                None => self.advanced.wait(&mut state),
            }
        }
        Progress::Done
    }

    pub(crate) fn take_failure(&self) -> Result<()> {
        self.state.lock().failure.take().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// A point in a stream's work, from [`Stream::record`](crate::Stream::record).
#[derive(Clone)]
pub struct Event {
    pub(crate) point: Point,
    /// The points on other streams that come before it.
    pub(crate) after: Vec<Point>,
    pub(crate) captured: Option<CapturedEvent>,
}

#[derive(Clone)]
pub(crate) struct Point {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) ticket: u64,
}

impl Event {
    pub(crate) fn at(timeline: Arc<Timeline>, ticket: u64) -> Self {
        Self { point: Point { timeline, ticket }, after: Vec::new(), captured: None }
    }

    /// Whether it was recorded in a capture, so that only a stream can wait for it.
    pub fn is_captured(&self) -> bool {
        self.captured.is_some()
    }

    /// Waits up to `limit` for the point. A failure before it is an error, until the stream's own
    /// `sync` has reported it.
    pub fn sync(&self, limit: Duration) -> Result<Progress> {
        if let Some(event) = &self.captured {
            return Err(event.validity.violate("waiting for an event of the capture"));
        }
        let Point { timeline, ticket } = &self.point;
        let progress = timeline.wait(*ticket, limit);
        match &timeline.state.lock().failure {
            Some((failed, error)) if failed <= ticket => Err(error.clone()),
            _ => Ok(progress),
        }
    }
}
