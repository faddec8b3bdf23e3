//! The processes of one world, which take each order together.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{Timespec, poll};

use super::process::Process;
use crate::cases::Operation;
use crate::fault::{Fault, Symptom};
use crate::protocol::{Order, Outcome, Reply, State, Verdict};

const SLICE: Duration = Duration::from_millis(50);

/// How long the other ranks get to answer once one has stopped, so that the cause is heard too.
const GRACE: Duration = Duration::from_millis(200);
const GRACE_AFTER_ECHO: Duration = Duration::from_secs(5);

pub(super) struct RankGroup {
    pub(super) processes: Vec<Box<dyn Process>>,
    /// Whether every rank takes another order.
    pub(super) is_ready: bool,
    /// Whether a rank's device does not declare `shared_device`.
    pub(super) needs_own_devices: bool,
    /// Whether some ranks are sure to share a device.
    is_crowded: bool,
}

/// Where one rank stands in the current order.
#[derive(Default)]
struct RankStatus {
    doing: Option<String>,
    sharing: Option<Vec<u8>>,
    asks_who_shares: bool,
    last_words: Option<Fault>,
    outcome: Option<Outcome>,
}

/// The user has asked the run to end.
pub(crate) struct Interrupted;

impl RankGroup {
    pub(super) fn new(is_crowded: bool) -> Self {
        Self { processes: Vec::new(), is_ready: false, needs_own_devices: false, is_crowded }
    }

    /// Waits until every rank has answered, one has stopped, or none has moved for `hang_timeout`.
    /// A rank that did not answer has no outcome.
    pub(super) fn await_outcomes(
        &mut self,
        hang_timeout: Duration,
        interrupt: &AtomicBool,
    ) -> Result<Vec<Option<Outcome>>, Interrupted> {
        self.is_ready = false;
        let mut statuses: Vec<RankStatus> =
            self.processes.iter().map(|_| RankStatus::default()).collect();
        let (mut stalled, mut since_stop, mut since_check) = Default::default();
        while statuses.iter().any(|status| status.outcome.is_none()) {
            if interrupt.load(Ordering::Relaxed)
                || self.processes.iter().any(|process| process.is_interrupted())
            {
                return Err(Interrupted);
            }
            let started = Instant::now();
            let moved = self.listen(&mut statuses);
            // No rank enters init before the shares are passed.
            if self.is_crowded && self.needs_own_devices {
                return Ok(vec![None; statuses.len()]);
            }
            // Time during which the supervisor itself did not run is not held against the ranks.
            let waited = started.elapsed().min(4 * SLICE);
            stalled = if moved { Duration::ZERO } else { stalled + waited };
            since_check += waited;
            if since_check >= SLICE {
                since_check = Duration::ZERO;
                self.find_dead(&mut statuses);
            }
            self.say_who_shares(&mut statuses);
            self.pass_shares(&mut statuses);
            if let Some(grace) = grace(&statuses) {
                since_stop += waited;
                if grace <= since_stop {
                    break;
                }
            } else if stalled >= hang_timeout {
                self.report_hang(&mut statuses, hang_timeout);
                break;
            }
        }
        let is_ready = |status: &RankStatus| {
            status.outcome.as_ref().is_some_and(|outcome| outcome.state == State::Ready)
        };
        self.is_ready = statuses.iter().all(is_ready);
        Ok(statuses.into_iter().map(|status| status.outcome).collect())
    }

    /// Waits up to a slice for anything from the ranks, and says whether one of them has moved.
    fn listen(&mut self, statuses: &mut [RankStatus]) -> bool {
        let (mut sources, mut watched) = (Vec::new(), Vec::new());
        for (rank, process) in self.processes.iter().enumerate() {
            if let Some(output) = process.output_fd() {
                sources.push((rank, false));
                watched.push(output);
            }
            if statuses[rank].outcome.is_none() {
                sources.push((rank, true));
                watched.push(process.replies_fd());
            }
        }
        // After a signal nothing is ready, and the caller looks at its flag.
        let _ = poll(&mut watched, Timespec::try_from(SLICE).ok().as_ref());
        let is_ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut moved = false;
        for ((rank, is_socket), _) in sources.into_iter().zip(is_ready).filter(|(_, ready)| *ready)
        {
            if is_socket {
                moved |= self.hear(rank, &mut statuses[rank]);
            } else {
                self.processes[rank].output();
            }
        }
        moved
    }

    /// Says whether the rank has moved.
    fn hear(&mut self, rank: usize, status: &mut RankStatus) -> bool {
        let replies = self.processes[rank].replies();
        let replies = replies.unwrap_or_else(|_| vec![Reply::Done(self.crash(rank, status))]);
        let moved = !replies.is_empty();
        for reply in replies {
            match reply {
                Reply::Opened { declares_shared_device } => {
                    self.needs_own_devices |= !declares_shared_device;
                }
                Reply::Doing(what) => status.doing = Some(what),
                Reply::Share(bytes) => status.sharing = Some(bytes),
                Reply::Crashing(fault) => status.last_words = Some(fault),
                Reply::WhoShares => status.asks_who_shares = true,
                Reply::Done(mut outcome) => {
                    // A library often prints the cause of an error, and returns only a code.
                    if let Verdict::Failed(fault) = &mut outcome.verdict
                        && fault.symptom == Symptom::Error
                    {
                        fault.message += &self.processes[rank].output().quote(rank);
                    }
                    status.outcome = Some(outcome);
                }
                Reply::Id(_) | Reply::Left => {}
            }
        }
        moved
    }

    fn say_who_shares(&mut self, statuses: &mut [RankStatus]) {
        for rank in 0..statuses.len() {
            if std::mem::take(&mut statuses[rank].asks_who_shares) {
                let sharing = (0..statuses.len()).filter(|&it| statuses[it].sharing.is_some());
                self.processes[rank].tell(&Order::Sharing(sharing.collect()));
            }
        }
    }

    /// Finds the dead whose socket a forked child holds open.
    fn find_dead(&mut self, statuses: &mut [RankStatus]) {
        let is_dead = |rank: &usize| {
            statuses[*rank].outcome.is_none() && self.processes[*rank].exit_reason().is_some()
        };
        let dead: Vec<_> = (0..statuses.len()).filter(is_dead).collect();
        if !dead.is_empty() {
            // It may have answered first.
            self.listen(statuses);
        }
        for rank in dead {
            if statuses[rank].outcome.is_none() {
                statuses[rank].outcome = Some(self.crash(rank, &mut statuses[rank]));
            }
        }
    }

    /// Once every rank that is still in the case has shared, gives each what all have.
    fn pass_shares(&mut self, statuses: &mut [RankStatus]) {
        let has_left = |status: &RankStatus| {
            status.outcome.as_ref().is_some_and(|outcome| outcome.state == State::Spent)
        };
        let is_there = |status: &RankStatus| status.sharing.is_some();
        if statuses.iter().all(|status| is_there(status) || has_left(status)) {
            let takers: Vec<_> = statuses.iter().map(is_there).collect();
            let shares =
                statuses.iter_mut().map(|status| status.sharing.take().unwrap_or_default());
            let order = Order::Shared(shares.collect());
            let takers = self.processes.iter_mut().zip(takers).filter(|(_, takes)| *takes);
            takers.for_each(|(process, _)| process.tell(&order));
        }
    }

    fn crash(&mut self, rank: usize, status: &mut RankStatus) -> Outcome {
        let process = &mut self.processes[rank];
        let (exit_reason, output) = (process.cause_of_silence(), process.output().quote(rank));
        let fault = status.last_words.take().unwrap_or_else(|| Fault::new(Symptom::Crash, ""));
        let heading = if fault.message.is_empty() { "" } else { "\nbacktrace:" };
        let message = format!("rank {rank} {exit_reason}{heading}{}{output}", fault.message);
        stopped(Fault { message, ..fault })
    }

    fn report_hang(&mut self, statuses: &mut [RankStatus], hang_timeout: Duration) {
        let mut places: Vec<(&str, Vec<String>)> = Vec::new();
        for (rank, status) in statuses.iter().enumerate() {
            let place = match status {
                RankStatus { outcome: Some(_), .. } => "finished",
                RankStatus { sharing: Some(_), .. } => "waiting for the other ranks",
                RankStatus { doing, .. } => {
                    doing.as_deref().unwrap_or("has not reported its state")
                }
            };
            match places.iter_mut().find(|(known, _)| *known == place) {
                Some((_, ranks)) => ranks.push(rank.to_string()),
                None => places.push((place, vec![rank.to_string()])),
            }
        }
        let mut message = format!("hung: no rank made progress for {hang_timeout:?}");
        for (place, ranks) in places {
            let plural = if ranks.len() > 1 { "s" } else { "" };
            message += &format!("\nrank{plural} {}: {place}", ranks.join(", "));
        }
        let is_stuck = |status: &RankStatus| status.outcome.is_none();
        let Some(rank) = statuses.iter().position(is_stuck) else { return };
        message += &self.processes[rank].output().quote(rank);
        // A rank that is in a call ends its activity with that call's id.
        let last_word = statuses[rank].doing.as_deref().and_then(|doing| doing.rsplit(' ').next());
        let call = last_word.filter(|word| Operation::parse(word).is_some()).map(str::to_owned);
        statuses[rank].outcome =
            Some(stopped(Fault { call, ..Fault::new(Symptom::Hang, message) }));
    }
}

fn stopped(fault: Fault) -> Outcome {
    Outcome { verdict: Verdict::Failed(fault), state: State::Stopped, ..Outcome::default() }
}

/// How long to wait for the rest, if a rank has stopped.
fn grace(statuses: &[RankStatus]) -> Option<Duration> {
    let outcomes = statuses.iter().filter_map(|status| status.outcome.as_ref());
    let grace = |outcome: &Outcome| match &outcome.verdict {
        Verdict::Failed(Fault { symptom: Symptom::Crash, .. }) => Duration::ZERO,
        Verdict::Failed(Fault { symptom: Symptom::Echo, .. }) => GRACE_AFTER_ECHO,
        _ => GRACE,
    };
    outcomes.filter(|outcome| outcome.state == State::Stopped).map(grace).min()
}

impl Drop for RankGroup {
    fn drop(&mut self) {
        if self.is_ready {
            self.processes.iter_mut().for_each(|process| process.dismiss());
            let deadline = Instant::now() + Duration::from_secs(5);
            self.processes.iter_mut().for_each(|process| drop(process.await_exit(deadline)));
        }
        self.processes.iter_mut().for_each(|process| process.kill());
    }
}
