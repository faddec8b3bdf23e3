//! Times a communicator's calls and waits by sampling its record.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::Sample;
use super::{Health, Report, diagnosis};

/// How long the other ranks get to say where they are.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How long a call may outlast a failure before the failure is printed instead of returned.
const STUCK_TIME: Duration = Duration::from_millis(400);

pub(crate) struct Watchdog {
    health: Arc<Health>,
    last: Sample,
    /// When the record last moved, or was idle.
    moved: Instant,
    asked: Option<Instant>,
    failed: Option<Instant>,
    printed: bool,
    /// The latest word from each other rank.
    pub(crate) reports: BTreeMap<u32, Report>,
}

impl Watchdog {
    pub(crate) const PERIOD: Duration = Duration::from_millis(100);

    pub(crate) fn new(health: Arc<Health>) -> Self {
        Self {
            health,
            last: Sample::default(),
            moved: Instant::now(),
            asked: None,
            failed: None,
            printed: false,
            reports: BTreeMap::new(),
        }
    }

    /// Looks once. Returns true, once, when the time is up and the others must be asked for reports.
    pub(crate) fn tick(&mut self) -> bool {
        let (health, now) = (&self.health, Instant::now());
        let sample = health.record.sample();
        let busy = sample.in_call_or_wait || sample.waits != self.last.waits;
        if !busy || sample.progress != self.last.progress {
            self.moved = now;
        }
        self.last = sample;

        if let Some(Err(error)) = health.ends_with.map(|outer| outer.check()) {
            health.fail(error);
        }
        if let Err(error) = health.check() {
            let since = self.moved.max(*self.failed.get_or_insert(now));
            if now - since >= STUCK_TIME && !std::mem::replace(&mut self.printed, true) {
                let (rank, name) = (health.record.rank, &health.name);
                let _ = writeln!(
                    std::io::stderr(),
                    "cclkit: rank {rank} is stuck inside the adaptor, after communicator {name:?} failed: {error}"
                );
            }
            return false;
        }
        let timeout = *health.timeout.lock();
        match self.asked {
            None if now - self.moved >= timeout => {
                self.asked = Some(now);
                return true;
            }
            Some(asked)
                if self.reports.len() + 1 >= health.record.world_size
                    || now - asked >= ANSWER_TIME =>
            {
                health.fail(diagnosis::time_out(
                    timeout,
                    &health.record.report(),
                    &self.reports,
                    health.record.world_size,
                ));
            }
            _ => {}
        }
        false
    }
}
