//! A process that the launcher started: it holds one rank, as the supervisor commands.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cclkit::{Adaptor, Error, ErrorKind, Launch, Result, UniqueId};
use cclkit_launcher::program::{self, missing_variables};
use cclkit_rendezvous::control_channel::Connection;
use rustix::event::{Timespec, poll};

use crate::protocol::{Command, Event, Order, Reply};
use crate::supervisor::{Child, Process};

/// How often it looks for a signal, and for a death that closed no socket.
const SLICE: Duration = Duration::from_millis(200);
/// Finalising MPI waits for every rank of the job.
const EXIT_TIME: Duration = Duration::from_secs(60);

pub(super) struct RankProxy {
    launch: Launch,
    variables: Vec<(String, String)>,
    child: Option<Child>,
}

impl RankProxy {
    pub(super) fn new(launch: &Launch, adaptors: &[&Adaptor]) -> Self {
        let variables = adaptors.iter().flat_map(|adaptor| missing_variables(launch, adaptor));
        Self { launch: launch.clone(), variables: variables.collect(), child: None }
    }

    fn start(&self) -> io::Result<Child> {
        Child::start(program::rank(self.launch.rank, self.variables.clone()))
    }

    /// The rank fetches it: that may take MPI, which only one process in its place can start.
    pub(super) fn fetch_id(&mut self, timeout: Duration) -> Result<UniqueId> {
        let rank = self.launch.rank;
        let failed = |cause| Error::system(format_args!("starting rank {rank}"), cause);
        let child = self.child.insert(self.start().map_err(failed)?);
        child.tell(&Order::FetchId(timeout));
        let deadline = Instant::now() + timeout + Duration::from_secs(5);
        let exit_reason = loop {
            match listen(child, None).map(|mut replies| replies.pop()) {
                Ok(Some(Reply::Id(id))) => {
                    return UniqueId::from_bytes(&id.map_err(Error::unavailable)?);
                }
                Err(exit_reason) => break exit_reason,
                Ok(_) if Instant::now() > deadline => break format!("hung for {timeout:?}"),
                Ok(_) => {}
            }
        };
        let output = child.output().quote(rank);
        let text =
            format!("rank {rank} {exit_reason} while it connected to the other ranks{output}");
        Err(Error::new(ErrorKind::Remote, text))
    }

    /// Returns the run's exit status.
    pub(super) fn serve(
        mut self,
        mut connection: Connection,
        interrupt: &AtomicBool,
    ) -> Result<u8> {
        let mut was_interrupted = false;
        loop {
            if !was_interrupted && interrupt.load(Ordering::Relaxed) {
                was_interrupted = true;
                connection.send(&Event::Interrupted);
            }
            while let Some(command) = connection
                .receive()
                .map_err(|cause| Error::system("lost rank 0, which supervises the run", cause))?
            {
                match (command, &mut self.child) {
                    (Command::Start, None) => match self.start() {
                        Ok(child) => self.child = Some(child),
                        Err(cause) => {
                            connection.send(&Event::Ended(format!("did not start: {cause}")))
                        }
                    },
                    (Command::Tell(order), Some(child)) => child.tell(&order),
                    (Command::Dismiss, Some(child)) => child.dismiss(),
                    (Command::Kill, Some(_)) => {
                        self.report_exit("was killed".into(), &mut connection)
                    }
                    (Command::Exit { status, all_can_exit }, child) => {
                        if let Some(child) = child.as_mut().filter(|_| all_can_exit) {
                            child.dismiss();
                            child.await_exit(Instant::now() + EXIT_TIME);
                        }
                        return Ok(status);
                    }
                    // The rank has ended, which the supervisor is about to hear.
                    _ => {}
                }
            }
            self.forward_events(&mut connection);
        }
    }

    /// Waits up to a slice for the rank, or for the connection.
    fn forward_events(&mut self, connection: &mut Connection) {
        let Some(child) = &mut self.child else { return connection.wait(SLICE) };
        let heard = listen(child, Some(connection));
        let printed = if heard.is_err() { child.output().take() } else { child.tail.take() };
        if !printed.is_empty() {
            connection.send(&Event::Printed(printed));
        }
        match heard {
            Ok(replies) => {
                replies.into_iter().for_each(|reply| connection.send(&Event::Said(reply)))
            }
            Err(exit_reason) => self.report_exit(exit_reason, connection),
        }
    }

    fn report_exit(&mut self, exit_reason: String, connection: &mut Connection) {
        self.child = None;
        connection.send(&Event::Ended(exit_reason));
    }
}

/// Waits up to a slice for `child` or `connection`. Returns the child's replies, or how it ended.
fn listen(child: &mut Child, connection: Option<&Connection>) -> Result<Vec<Reply>, String> {
    // Looked up first, so that what it said before it died is heard.
    let exit_reason = child.exit_reason();
    let mut watched = vec![child.replies_fd()];
    watched.extend(child.output_fd());
    let outputs = 1..watched.len();
    watched.extend(connection.map(Connection::poll_fd));
    let _ = poll(&mut watched, Timespec::try_from(SLICE).ok().as_ref());
    let is_ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
    if is_ready[outputs].contains(&true) {
        child.output();
    }
    if is_ready[0] {
        return child.replies().map_err(|_| child.cause_of_silence());
    }
    exit_reason.map_or(Ok(Vec::new()), Err)
}
