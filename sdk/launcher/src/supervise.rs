//! Waits for some processes, and then for all that they started.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fmt, io};

use cclkit_host::{Error, Launch, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid};

use crate::process_tree::ProcessTree;
use crate::signals::{self, Event};

/// How long the ranks get between the request to stop and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Every rank succeeded, or as many as the job needs.
    Finished,
    /// A rank failed.
    Failed {
        /// The one whose failure ended the job.
        rank: usize,
        /// How it ended.
        status: ExitStatus,
    },
    /// The launcher got the signal with this number.
    Interrupted(i32),
}

impl Ending {
    /// The exit status, as a shell gives it: 128 and the number, for a signal.
    pub fn code(self) -> u8 {
        let code = match self {
            Self::Finished => 0,
            Self::Failed { status, .. } => {
                status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
            }
            Self::Interrupted(signal) => 128 + signal,
        };
        code as u8
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => write!(formatter, "every rank succeeded"),
            Self::Failed { rank, status } => write!(formatter, "rank {rank} ended with {status}"),
            Self::Interrupted(signal) => write!(formatter, "signal {signal} ended the job"),
        }
    }
}

/// What the supervised processes are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Children<'a> {
    /// Those of the job with this name, of which so many may fail without ending it.
    Ranks(&'a str, usize),
    /// One more supervisor, which passes a request to stop on by itself.
    Supervisor,
}

/// Runs `commands` until all have ended, too many fail or a signal comes, and then ends what is left.
pub(crate) fn supervise(commands: Vec<Command>, children: Children<'_>) -> Result<Ending> {
    let watching = |cause| Error::system("watching the job's processes", cause);
    let mut job = Supervisor {
        tree: ProcessTree::new().map_err(watching)?,
        events: signals::listen().map_err(watching)?,
        running: Vec::new(),
        children,
        first_to_end: None,
        failures: 0,
    };
    let ended = job.start(commands).and_then(|()| job.wait());
    let request = ended.as_ref().map_or(Some(Signal::TERM), |&(_, request)| request);
    job.stop(request).map_err(watching)?;
    ended.map(|(ending, _)| ending)
}

struct Supervisor<'a> {
    tree: ProcessTree,
    events: Receiver<Event>,
    /// By rank; `None` once it has ended.
    running: Vec<Option<Pid>>,
    children: Children<'a>,
    first_to_end: Option<usize>,
    failures: usize,
}

impl Supervisor<'_> {
    fn start(&mut self, commands: Vec<Command>) -> Result<()> {
        for mut command in commands {
            let signal =
                if self.children == Children::Supervisor { Signal::TERM } else { Signal::KILL };
            signals::on_our_death(&mut command, signal);
            let child = command.spawn().map_err(|cause| {
                Error::system(format_args!("cannot start {:?}", command.get_program()), cause)
                    .with_help("name a program on PATH, or an executable file, as in ./train")
            })?;
            self.running.push(Some(Pid::from_child(&child)));
        }
        Ok(())
    }

    /// The ending, and the signal with which to ask the rest to stop, unless they were asked.
    fn wait(&mut self) -> Result<(Ending, Option<Signal>)> {
        while self.running.iter().any(Option::is_some) {
            match self.events.recv().expect("the listener runs for as long as anyone receives") {
                Event::Stop { signal, from_terminal } => {
                    let request = (!from_terminal).then_some(signal);
                    return Ok((Ending::Interrupted(signal.as_raw()), request));
                }
                Event::Child(first) => {
                    let is_first = self.first_to_end.is_none();
                    for failure in self.reap(first) {
                        if !self.goes_on_after(failure) {
                            return Ok((failure, Some(Signal::TERM)));
                        }
                    }
                    // The others may go on, but must not wait for it in an init.
                    if let (true, Some(rank), Children::Ranks(job, _)) =
                        (is_first, self.first_to_end, self.children)
                    {
                        Launch::announce_first_exit(job, rank)?;
                    }
                }
            }
        }
        Ok((Ending::Finished, Some(Signal::TERM)))
    }

    fn goes_on_after(&mut self, failure: Ending) -> bool {
        self.failures += 1;
        let goes_on = matches!(self.children, Children::Ranks(_, spare) if self.failures <= spare);
        if goes_on {
            let left = self.running.len() - self.failures;
            // Nobody may be reading, which must not end the job.
            let _ = writeln!(
                io::stderr(),
                "warning: {failure}; the job continues with {left} of {} ranks",
                self.running.len()
            );
        }
        goes_on
    }

    /// Collects the children that have ended, and returns their failures. One rank's death
    /// soon fails the others, and only the signal knows which was `first`.
    fn reap(&mut self, first: Option<Pid>) -> Vec<Ending> {
        let first = first.and_then(|pid| waitpid(Some(pid), WaitOptions::NOHANG).ok()?);
        let rest = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?);
        let mut failures = Vec::new();
        for (pid, status) in first.into_iter().chain(rest) {
            let status = ExitStatus::from_raw(status.as_raw());
            if let Some(rank) = self.running.iter().position(|&running| running == Some(pid)) {
                self.running[rank] = None;
                self.first_to_end.get_or_insert(rank);
                failures.extend((!status.success()).then_some(Ending::Failed { rank, status }));
            }
        }
        failures
    }

    /// Asks with `request`, kills after the grace, and returns when nobody is left.
    fn stop(&mut self, request: Option<Signal>) -> io::Result<()> {
        let (asked, grace) = match (self.children, &self.running[..]) {
            (Children::Supervisor, &[Some(supervisor)]) => (vec![supervisor], 2 * GRACE),
            _ => (self.tree.members()?, GRACE),
        };
        if let Some(signal) = request {
            send(asked, signal);
        }
        let deadline = Instant::now() + grace;
        loop {
            self.reap(None);
            let left = self.tree.members()?;
            // One that is another user's, or stuck in a driver, cannot be ended from here.
            if left.is_empty() || Instant::now() > deadline + GRACE {
                return Ok(());
            }
            if Instant::now() > deadline {
                send(left, Signal::KILL);
            }
            let _ = self.events.recv_timeout(LOOK_AGAIN);
        }
    }
}

fn send(processes: Vec<Pid>, signal: Signal) {
    for pid in processes {
        // It may have ended since it was listed.
        let _ = kill_process(pid, signal);
    }
}
