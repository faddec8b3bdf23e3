//! What a stream runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use cclkit_adaptor::{Error, ErrorKind, Result};

use crate::Span;
use crate::tracker::Claim;

pub(crate) type Job = Box<dyn FnOnce() -> Result<()> + Send>;

/// A closure, with the memory that it will use. Nothing happens until it is
/// [submitted](crate::Stream::submit).
#[must_use]
pub struct Work {
    pub(crate) job: Job,
    pub(crate) claims: Vec<Claim>,
}

impl Work {
    /// Work that runs `job`.
    pub fn new(job: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self { job: Box::new(job), claims: Vec::new() }
    }

    /// Declares that it reads `span`.
    pub fn reading(self, span: &Span) -> Self {
        self.claiming(span.claim(false))
    }

    /// Declares that it writes `span`.
    pub fn writing(self, span: &Span) -> Self {
        self.claiming(span.claim(true))
    }

    pub(crate) fn claiming(mut self, claims: impl IntoIterator<Item = Claim>) -> Self {
        self.claims.extend(claims);
        self
    }

    /// Runs `parts` one after another, up to the first that fails.
    pub fn in_order(parts: impl IntoIterator<Item = Self>) -> Self {
        let (jobs, claims) = take_apart(parts);
        Self::new(|| jobs.into_iter().try_for_each(|job| job())).claiming(claims)
    }

    /// Runs `parts` side by side. No two may be collectives of one communicator, or transfers on
    /// one communicator with the same peer and direction.
    pub fn together(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut jobs, claims) = take_apart(parts);
        let run_all = move || {
            let Some(last) = jobs.pop() else { return Ok(()) };
            std::thread::scope(|scope| {
                let others: Vec<_> = jobs.into_iter().map(|job| scope.spawn(job)).collect();
                let outcome = last();
                let join = |other: std::thread::ScopedJoinHandle<'_, _>| {
                    other.join().unwrap_or_else(|_| Err(panicked()))
                };
                others.into_iter().map(join).fold(outcome, Result::and)
            })
        };
        Self::new(run_all).claiming(claims)
    }

    /// The same work, which first waits for `latency` on its stream.
    pub fn after(self, latency: Duration) -> Self {
        let Self { job, claims } = self;
        let delayed = move || {
            std::thread::sleep(latency);
            job()
        };
        Self::new(delayed).claiming(claims)
    }

    /// Passes its outcome through `change`, to hide or reword a failure.
    pub fn map_outcome(
        self,
        change: impl FnOnce(Result<()>) -> Result<()> + Send + 'static,
    ) -> Self {
        let Self { job, claims } = self;
        Self::new(|| change(job())).claiming(claims)
    }

    /// Runs it now, on this thread and in no stream's order, as a synchronous copy does.
    pub fn run_now(self) -> Result<()> {
        run(self.job)
    }
}

fn take_apart(parts: impl IntoIterator<Item = Work>) -> (Vec<Job>, Vec<Claim>) {
    let (jobs, claims): (_, Vec<_>) = parts.into_iter().map(|part| (part.job, part.claims)).unzip();
    (jobs, claims.into_iter().flatten().collect())
}

pub(crate) fn run(job: Job) -> Result<()> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(panicked()))
}

fn panicked() -> Error {
    Error::new(
        ErrorKind::Internal,
        "a task on a simulated stream crashed (a Rust panic): this is a bug in the sim adaptor, or in a callback that it ran",
    )
}
