//! The plugin's streams, and the ways in which they can be wrong.
//!
//! They are its own. A strict device, such as `sim`, would refuse a planted race itself, and the
//! suite would get the credit.

use std::sync::Arc;
use std::time::Duration;

use cclkit_adaptor::{Event, Progress, Result};
use parking_lot::Mutex;

use crate::queue::{Mark, Queue};

/// When work on a stream runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Streams {
    /// During the call.
    Immediate,
    /// Later, in order.
    Queued,
    /// Later, but a collective takes its input during the call.
    ReadingEarly,
    /// Later, with communication on a second queue that only a sync waits for.
    Forked,
    /// Later, and no stream waits for another.
    Unordered,
    /// Later, and only a sync tells that it failed.
    BlindEvents,
}

/// Puts a captured call on a stream.
pub(crate) type Node = Box<dyn Fn(&Stream) -> Result<()> + Send + Sync>;

/// Clones are the same stream.
#[derive(Clone)]
pub(crate) struct Stream {
    main: Option<Arc<Queue>>,
    private: Option<Arc<Queue>>,
    /// The calls so far, while it is being captured.
    pub(crate) capture: Arc<Mutex<Option<Vec<Node>>>>,
    /// Counts it among its device's.
    _token: Arc<()>,
}

impl Stream {
    pub(crate) fn new(streams: Streams, token: Arc<()>) -> Self {
        let queue = |exists: bool| exists.then(|| Arc::new(Queue::new()));
        Self {
            main: queue(streams != Streams::Immediate),
            private: queue(streams == Streams::Forked),
            capture: Arc::default(),
            _token: token,
        }
    }

    pub(crate) fn submit(&self, job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let Some(queue) = &self.main else { return job() };
        queue.push(job);
        Ok(())
    }

    pub(crate) fn communicate(
        &self,
        job: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (Some(main), Some(private)) = (&self.main, &self.private) else {
            return self.submit(job);
        };
        private.hold(&main.mark());
        private.push(job);
        Ok(())
    }

    pub(crate) fn sync(&self, limit: Duration) -> Result<Progress> {
        for queue in self.main.iter().chain(&self.private) {
            if queue.mark().wait(limit)? == Progress::Pending {
                return Ok(Progress::Pending);
            }
        }
        Ok(Progress::Done)
    }

    pub(crate) fn record(&self, streams: Streams) -> Box<dyn Event<Self>> {
        Box::new(Recorded { mark: self.main.as_deref().map(Queue::mark), streams })
    }
}

struct Recorded {
    mark: Option<Mark>,
    streams: Streams,
}

impl Event<Stream> for Recorded {
    fn sync(&self, limit: Duration) -> Result<Progress> {
        match &self.mark {
            None => Ok(Progress::Done),
            Some(mark) if self.streams == Streams::BlindEvents => Ok(mark.reach(limit)),
            Some(mark) => mark.wait(limit),
        }
    }

    fn hold(&self, stream: &Stream) -> Result<()> {
        let holds = self.streams != Streams::Unordered;
        if let (Some(queue), Some(mark), true) = (&stream.main, &self.mark, holds) {
            queue.hold(mark);
        }
        Ok(())
    }
}
