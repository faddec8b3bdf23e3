//! A rank's side of init: it asks the root server for its place, and says why if none comes.

use std::time::{Duration, Instant};

use super::loss::End;
use super::message::{Hello, Message};
use super::poller::Poller;
use super::shared::Shared;
use super::{UniqueId, launcher, loss};
use crate::health::Failure;
use crate::{Error, ErrorKind, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// What a root server gets to answer in, when this rank's time is up.
const ANSWER_TIME: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub(crate) struct Joining<'a> {
    id: &'a UniqueId,
    hello: Hello,
    shared: &'a Shared,
    /// The rank whose process runs the root server.
    root_process: Option<u32>,
    /// The root server's latest answer: who is missing, if anyone.
    missing: Option<Option<String>>,
    /// Whether it has left the latest request unanswered.
    is_silent: bool,
}

impl<'a> Joining<'a> {
    pub(crate) fn new(id: &'a UniqueId, hello: Hello, shared: &'a Shared) -> Self {
        let root_process = id.job_size.map(|_| 0);
        Self { id, hello, shared, root_process, missing: None, is_silent: false }
    }

    /// Waits for this rank's place. Without one, it tells the others through the root server.
    pub(crate) fn run(mut self) -> Result<()> {
        let placed = self.wait_for_place();
        if let Some(failure) = self.shared.health.failure().filter(|_| placed.is_err()) {
            let own = (self.hello.rank, self.hello.address);
            let limit = if self.is_silent { LOOK_AGAIN } else { ANSWER_TIME };
            // A root server that does not hear this finds the rank gone.
            let _ = self.request(&Message::Withdraw(own, failure.clone()), limit, || false);
        }
        placed.inspect_err(|_| self.shared.wait_for_replies())
    }

    fn wait_for_place(&mut self) -> Result<()> {
        let (shared, timeout, started) = (self.shared, self.hello.timeout, Instant::now());
        // Requests keep the list of missing ranks fresh; a large job asks seldom.
        let pause =
            Duration::from_millis(250).max(Duration::from_millis(5) * self.hello.world_size);
        loop {
            let left = timeout.saturating_sub(started.elapsed());
            // Before the request, whose answer may give the reason for that exit.
            let exit = self.exit_in_job();
            let hello = Message::Hello(self.hello.clone());
            let answer =
                self.request(&hello, left.max(ANSWER_TIME), || shared.is_placed_or_failed())?;
            self.is_silent = answer.is_none() && !shared.is_placed_or_failed();
            let is_yet_to_open = self.id.may_open_later && self.missing.is_none();
            let retry = (started.elapsed() / 4).clamp(SHORTEST_PAUSE, pause);
            let next = match answer {
                Some(Ok(Message::Waiting(missing))) => {
                    if let Some(ranks) =
                        missing.as_ref().filter(|_| self.missing.as_ref() != Some(&missing))
                    {
                        cclkit_adaptor::tracing::debug!(
                            rank = self.hello.rank,
                            "waiting for {ranks}"
                        );
                    }
                    self.missing = Some(missing);
                    Ok(pause)
                }
                Some(Ok(Message::Refused(reason))) => return Err(Error::invalid_argument(reason)),
                Some(Ok(Message::Failure(failure))) => return self.fail(failure),
                // A crowded root server drops connections; the next request makes up for it.
                None | Some(Err(End::Closed)) => Ok(retry),
                Some(Err(End::Refused | End::Silent)) if is_yet_to_open => Ok(retry),
                Some(Err(end)) => Err(end),
                Some(Ok(_)) => Err(End::Unauthenticated),
            };
            // A root server closes once all have their places, so a failed request may mean just that.
            let wait = next.ok().filter(|_| exit.is_none()).unwrap_or_default();
            if shared.wait_for_place(wait.min(timeout.saturating_sub(started.elapsed())))? {
                return Ok(());
            }
            if let Some(error) = exit.or_else(|| next.err().and_then(|_| self.exit_in_job())) {
                return self.fail(Failure::new(None, &error));
            }
            if let Err(end) = next {
                return self.lose_root_server(end);
            }
            if left.is_zero() || self.is_silent {
                return self.fail(Failure::new(None, &self.time_out()));
            }
        }
    }

    /// Says one thing to the root server, and waits up to `limit` for its answer.
    fn request(
        &mut self,
        message: &Message,
        limit: Duration,
        is_needless: impl Fn() -> bool,
    ) -> Result<Option<Result<Message, End>>> {
        let (mut poller, started) = (Poller::new(self.id.secret, None), Instant::now());
        if let Err(cause) = poller.dial(self.id.address, message) {
            let calling = format_args!("connecting to the root server at {}", self.id.address);
            let end = End::of_dial(&cause).ok_or_else(|| Error::system(calling, cause))?;
            return Ok(Some(Err(end)));
        }
        while let Some(left) = limit.checked_sub(started.elapsed()).filter(|_| !is_needless()) {
            for (_, arrival) in poller.poll(left.min(LOOK_AGAIN), None) {
                match arrival {
                    Ok(Message::HostedBy(rank)) => self.root_process = Some(rank),
                    answer => return Ok(Some(answer)),
                }
            }
        }
        Ok(None)
    }

    fn exit_in_job(&self) -> Option<Error> {
        let needs_all = self.id.job_size == Some(self.hello.world_size);
        needs_all.then(launcher::first_exit).flatten()
    }

    fn fail(&self, failure: Failure) -> Result<()> {
        self.shared.health.fail_with(failure);
        self.shared.health.check()
    }

    /// Whoever was missing until now is not to blame for this.
    fn lose_root_server(&self, end: End) -> Result<()> {
        let (address, root_process) = (self.id.address, self.root_process());
        let unreachable = |cause| {
            Error::unavailable(format!("cannot reach the root server at {address}: {cause}"))
                .with_help(
                    "an id is valid for one init, while the process that made it is running; \
                     across hosts, set CCLKIT_ADDR to an address of rank 0's host that all can \
                     reach",
                )
        };
        match (end, &self.missing) {
            (End::Silent, Some(_)) => self.fail(loss::of_host(format!(
                "lost {root_process}: the root server at {address} no longer answers"
            ))),
            (_, Some(_)) => self.fail(loss::of_rank(format!("{root_process} died during init"))),
            (End::Unauthenticated, None) => {
                Err(Error::invalid_argument(format!("{address} does not know this id's secret"))
                    .with_help(
                        "give every rank the same id or CCLKIT_SECRET; an id is valid for one \
                         init, and another job may be using that address",
                    ))
            }
            (End::Silent, None) => Err(unreachable("its host does not answer".into())),
            (_, None) => {
                Err(unreachable(format!("{root_process} has ended, or the id has been used")))
            }
        }
    }

    fn root_process(&self) -> String {
        self.root_process
            .map_or("the process that made the id".into(), |rank| format!("rank {rank}"))
    }

    fn time_out(&self) -> Error {
        let Hello { timeout, world_size, address, .. } = self.hello;
        let cause = match self.missing.as_ref().filter(|_| !self.is_silent) {
            Some(Some(ranks)) => format!("{ranks} of {world_size} never joined"),
            Some(None) => format!("all ranks joined, but no reply reached this one at {address}"),
            None => format!("{} did not answer at {}", self.root_process(), self.id.address),
        };
        Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?}: {cause}")).with_help(
            "check that those ranks started; CCLKIT_LOG=debug shows how far each rank got",
        )
    }
}
