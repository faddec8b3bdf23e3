//! A communicator, whose waits can be ended and leave the core free.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cclkit_adaptor::backoff::Backoff;
use cclkit_adaptor::{Cancel, Init, Result, thread_builder, tracing};

use crate::library::Ucc;
use crate::pacing::Pacing;
use crate::progress;
use crate::shared_team::SharedTeam;
use crate::sys::ucc_coll_args;
use crate::team::Team;

/// UCC has nothing to sleep on.
const BACKOFF: Backoff = Backoff {
    yield_for: Duration::from_micros(500),
    no_yield_for: |slow_yield, _| 32 * slow_yield,
    ..Backoff::sleeping(256, Duration::from_micros(10), Duration::from_millis(2))
};
/// How long the host gets to find the rank that is behind a failure.
const DIAGNOSIS_TIME: Duration = Duration::from_secs(1);
/// How long a drop waits for peers that do not answer.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Comm {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) pacing: Pacing,
    team: Arc<SharedTeam>,
    cancel: Cancel,
}

impl Comm {
    pub(crate) fn join(ucc: &'static Ucc, init: &Init<'_>) -> Result<Self> {
        let team = Arc::new(SharedTeam::new(Team::join(ucc, init)?));
        progress::serve(&team)?;
        let (rank, ranks) = (init.rank, init.world_size);
        Ok(Self { rank, ranks, pacing: Pacing::new(rank, ranks), team, cancel: init.cancel })
    }

    /// Posts `collectives` in their order, and waits for all of them.
    ///
    /// # Safety
    /// All that they point to is valid until this returns. If it fails, their buffers are for good.
    pub(crate) unsafe fn run(
        &self,
        collectives: impl IntoIterator<Item = ucc_coll_args>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post_and_wait(collectives) }.inspect_err(|_| self.wait_for_diagnosis())
    }

    unsafe fn post_and_wait(
        &self,
        collectives: impl IntoIterator<Item = ucc_coll_args>,
    ) -> Result<()> {
        let mut pending: Vec<_> = self.team.with(|team| {
            // SAFETY: the caller's promise.
            collectives.into_iter().map(|arguments| unsafe { team.post(arguments) }).collect()
        })?;
        let started = Instant::now();
        loop {
            pending = self.team.with(|team| {
                self.cancel.check()?;
                team.progress()?;
                // SAFETY: they were posted on this team.
                let finish = |request| unsafe { team.finish(request) }.transpose();
                pending.into_iter().filter_map(finish).collect()
            })?;
            if pending.is_empty() {
                return Ok(());
            }
            BACKOFF.pause(started.elapsed());
        }
    }

    /// UCC's errors name no rank. If one has died, the host is about to say which.
    fn wait_for_diagnosis(&self) {
        let started = Instant::now();
        while !self.cancel.is_raised() && started.elapsed() < DIAGNOSIS_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        let Some(team) = self.team.take() else { return };
        if self.cancel.is_raised() {
            // The peers have stopped serving their ends, so closing would never finish.
            return std::mem::forget(team);
        }
        let (is_closing, has_closed) = mpsc::channel::<()>();
        let close = move || drop((team, is_closing));
        let Ok(thread) = thread_builder("cclkit-ucc-close").spawn(close) else { return };
        match has_closed.recv_timeout(CLOSING_TIME) {
            Err(mpsc::RecvTimeoutError::Timeout) => {
                tracing::warn!(
                    "UCC is still closing its connections, since a peer does not answer"
                );
            }
            _ => drop(thread.join()),
        }
    }
}
