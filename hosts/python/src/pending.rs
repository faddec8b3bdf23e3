//! Calls that have been started.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use cclkit::{Error, Event, Progress, Request, Result};
use parking_lot::RwLock;
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::interrupt::{PERIOD, in_group};
use crate::rank::Rank;

pub(crate) enum Part {
    /// On a worker. Several threads may wait, and the first to see the end stores the outcome.
    Spawned(RwLock<Option<Request<()>>>, OnceLock<Result<()>>),
    /// On the group's stream, up to this event.
    Enqueued(Arc<Event>),
}

impl Part {
    pub(crate) fn spawned(request: Request<()>) -> Self {
        Self::Spawned(RwLock::new(Some(request)), OnceLock::new())
    }

    fn wait_for(&self, limit: Duration) -> Result<Progress> {
        match self {
            Self::Enqueued(end) => end.sync_for(limit),
            Self::Spawned(request, outcome) => {
                if request.read().as_ref().is_some_and(|it| it.wait_for(limit) == Progress::Pending)
                {
                    return Ok(Progress::Pending);
                }
                let take = || request.write().take().map_or(Ok(()), Request::wait);
                outcome.get_or_init(take).clone().map(|()| Progress::Done)
            }
        }
    }
}

#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct Pending {
    pub(crate) parts: Vec<Part>,
    /// A forgotten call must not keep its group open.
    pub(crate) rank: Weak<Rank>,
}

impl Pending {
    fn explain(&self, error: Error) -> Error {
        match self.rank.upgrade() {
            Some(rank) => in_group(&rank.comm, error),
            None => error,
        }
    }

    fn wait_for(&self, py: Python<'_>, part: &Part, deadline: Option<Instant>) -> PyResult<bool> {
        loop {
            let left = deadline.map_or(PERIOD, |at| at.saturating_duration_since(Instant::now()));
            let progress = py.detach(|| part.wait_for(left.min(PERIOD)));
            match progress.map_err(|error| self.explain(error)).or_raise()? {
                Progress::Done => return Ok(true),
                Progress::Pending if left.is_zero() => return Ok(false),
                Progress::Pending => py.check_signals()?,
            }
        }
    }
}

#[pymethods]
impl Pending {
    /// Whether the calls finished within `seconds`. Ctrl-C leaves them running.
    fn wait(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<bool> {
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        for part in &self.parts {
            if !self.wait_for(py, part, deadline)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Holds back the framework's `stream` until the calls have finished. The caller waits only
    /// for those that run on a worker.
    fn hold(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        for part in &self.parts {
            match (part, self.rank.upgrade()) {
                (Part::Enqueued(end), Some(rank)) => {
                    let hold = move || {
                        rank.comm.check().and_then(|()| rank.stream(Some(stream))?.wait_event(end))
                    };
                    py.detach(hold).map_err(|error| self.explain(error)).or_raise()?;
                }
                _ => drop(self.wait_for(py, part, None)?),
            }
        }
        Ok(())
    }
}
