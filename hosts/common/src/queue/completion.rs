//! Completes a group's calls in their order, whether or not the program waits for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use cclkit::{Error, Event, Progress, Result, Stream};
use parking_lot::Mutex;

use super::in_flight::{State, Tracker};
use super::job::Issued;

/// A call whose work is on a stream, up to `end`.
pub(crate) struct Enqueued {
    issued: Issued,
    end: Arc<Event>,
    tracker: Tracker,
}

impl Enqueued {
    /// An error ends the call.
    pub(crate) fn new(issued: Issued, stream: &Stream, tracker: Tracker) -> Result<Self> {
        match stream.record().map(Arc::new) {
            Ok(end) => {
                // A stream that waited for a refused call would hide the error.
                if issued.outcome.is_ok() {
                    tracker.set(State::Issued(Arc::clone(&end)));
                }
                Ok(Self { issued, end, tracker })
            }
            Err(error) => {
                let cause = issued.outcome.err().unwrap_or(error);
                tracker.set(State::Done(Err(cause.clone())));
                Err(cause)
            }
        }
    }

    /// This wait is what the watchdog times.
    pub(crate) fn complete(self) {
        let arrival = self.end.sync();
        self.tracker.set(State::Arrived);
        self.tracker.set(State::Done(self.issued.complete(arrival, self.end.stream())));
    }
}

#[derive(Default)]
pub(crate) struct Completion {
    /// The way to a thread, which starts with the first call that needs it.
    thread: Mutex<Option<Sender<Enqueued>>>,
    unfinished: Arc<AtomicUsize>,
}

impl Completion {
    /// Completes `call` on this thread, if that takes no wait.
    pub(crate) fn now_or_later(&self, call: Enqueued) -> Result<()> {
        if self.unfinished.load(Ordering::Acquire) > 0
            || matches!(call.end.sync_for(Duration::ZERO), Ok(Progress::Pending))
        {
            return self.later(call);
        }
        call.complete();
        Ok(())
    }

    pub(crate) fn later(&self, call: Enqueued) -> Result<()> {
        let mut thread = self.thread.lock();
        let sender = match &mut *thread {
            Some(sender) => sender,
            none => none.insert(self.start()?),
        };
        self.unfinished.fetch_add(1, Ordering::AcqRel);
        // It fails only if the thread has panicked, and dropping the call then ends it.
        let _ = sender.send(call);
        Ok(())
    }

    fn start(&self) -> Result<Sender<Enqueued>> {
        let ((sender, calls), unfinished) = (mpsc::channel(), Arc::clone(&self.unfinished));
        let complete = move |call: Enqueued| {
            call.complete();
            unfinished.fetch_sub(1, Ordering::AcqRel);
        };
        let thread = cclkit::thread_builder("cclkit-complete");
        let started = thread.spawn(move || calls.into_iter().for_each(complete));
        started.map(|_| sender).map_err(|cause| Error::system("starting a thread", cause))
    }
}
