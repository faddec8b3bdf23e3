//! The plugin's streams, and the ways in which they can be wrong.
//!
//! They are its own. A strict device, such as `sim`, would refuse a planted race itself, and the
//! suite would get the credit.

use std::time::Duration;

use cclkit_adaptor::{Event, Progress, Result};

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
}

pub(crate) struct Stream {
    main: Option<Queue>,
    private: Option<Queue>,
}

impl Stream {
    pub(crate) fn new(streams: Streams) -> Self {
        let main = (streams != Streams::Immediate).then(Queue::new);
        Self { main, private: (streams == Streams::Forked).then(Queue::new) }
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
        Box::new(Recorded {
            mark: self.main.as_ref().map(Queue::mark),
            holds: streams != Streams::Unordered,
        })
    }
}

struct Recorded {
    mark: Option<Mark>,
    holds: bool,
}

impl Event<Stream> for Recorded {
    fn sync(&self, limit: Duration) -> Result<Progress> {
        self.mark.as_ref().map_or(Ok(Progress::Done), |mark| mark.wait(limit))
    }

    fn hold(&self, stream: &Stream) -> Result<()> {
        if let (Some(queue), Some(mark), true) = (&stream.main, &self.mark, self.holds) {
            queue.hold(mark);
        }
        Ok(())
    }
}
