//! The job's processes, as the supervisor holds them.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cclkit::Launch;
use cclkit_rendezvous::control_channel::Connection;
use parking_lot::Mutex;

use crate::cases::Kind;
use crate::protocol::{Command, Event, Place};

/// The ranks that a launcher started, for [`Settings::job`](crate::Settings::job).
#[derive(Clone)]
pub struct Job(Arc<Shared>);

struct Shared {
    launch: Launch,
    /// Of rank 0's host.
    ip: IpAddr,
    hosts: Vec<String>,
    local_ranks: Vec<usize>,
    state: Mutex<State>,
}

struct State {
    /// By rank; `None` while a group has it.
    connections: Vec<Option<Connection>>,
    /// The case that the ranks were last given.
    case: Option<String>,
    /// Why there can be no more groups.
    lost: Option<String>,
}

impl Job {
    pub(super) fn new(
        launch: &Launch,
        ip: IpAddr,
        hosts: Vec<String>,
        local_ranks: Vec<usize>,
        connections: Vec<Connection>,
    ) -> Self {
        let state = State {
            connections: connections.into_iter().map(Some).collect(),
            case: None,
            lost: None,
        };
        Self(Arc::new(Shared {
            launch: launch.clone(),
            ip,
            hosts,
            local_ranks,
            state: state.into(),
        }))
    }

    pub(crate) fn ranks(&self) -> usize {
        self.0.launch.world_size
    }

    pub(crate) fn spans_hosts(&self) -> bool {
        self.0.launch.spans_hosts()
    }

    /// If not, the same processes serve every group.
    pub(crate) fn restarts_ranks(&self) -> bool {
        !self.0.launch.serves_mpi()
    }

    /// Why this job cannot run a case of this kind on so many ranks.
    pub(crate) fn refusal(&self, kind: Option<Kind>, ranks: usize) -> Option<String> {
        if ranks > self.ranks() {
            return Some(format!("cannot run {ranks} ranks: the job has only {}", self.ranks()));
        }
        match kind? {
            Kind::StaleEnvironment | Kind::InheritedEnvironment => {
                Some("under a launcher, the case cannot replace the launcher's variables".into())
            }
            Kind::SharedDevice => Some("under a launcher, each rank has its own device".into()),
            kind if kind.ends_ranks() && !self.restarts_ranks() => {
                Some(format!("the case ends its rank processes, and {}", self.why_no_restart()))
            }
            _ => None,
        }
    }

    fn why_no_restart(&self) -> String {
        format!("no rank of an MPI job under {} can be restarted", self.0.launch.launcher())
    }

    /// For the report of a run that was to have these world sizes.
    pub(crate) fn notes(&self, world_sizes: &[usize]) -> Vec<String> {
        let mut hosts: Vec<_> = self.0.hosts.iter().collect();
        hosts.sort_unstable();
        hosts.dedup();
        let (launcher, ranks) = (self.0.launch.launcher(), self.ranks());
        let hosts =
            if hosts.len() == 1 { "one host".into() } else { format!("{} hosts", hosts.len()) };
        let mut notes = vec![format!("Under {launcher}, in a job of size {ranks} on {hosts}.")];
        let beyond: Vec<_> =
            world_sizes.iter().filter(|&&size| size > ranks).map(usize::to_string).collect();
        if !beyond.is_empty() {
            notes.push(format!(
                "The job is too small for these world sizes: {}.",
                beyond.join(", ")
            ));
        }
        notes
    }

    /// The most ranks that a world of this size has on one host.
    pub(crate) fn most_on_a_host(&self, ranks: usize) -> usize {
        let host = |rank| &self.0.hosts[job_rank(rank, ranks, self.ranks())];
        let beside = |rank| (0..ranks).filter(|&other| host(other) == host(rank)).count();
        (0..ranks).map(beside).max().unwrap_or(0)
    }

    /// The connection to `rank` of a world of `ranks`, until it is given back.
    pub(super) fn lend(&self, rank: usize, ranks: usize) -> (Connection, Place) {
        let job_rank = job_rank(rank, ranks, self.ranks());
        let connection =
            self.0.state.lock().connections[job_rank].take().expect("there is one group at a time");
        let place = Place {
            job_rank,
            local_rank: self.0.local_ranks[job_rank],
            job_size: self.ranks(),
            first_host: Some(self.0.ip),
        };
        (connection, place)
    }

    pub(super) fn give_back(&self, job_rank: usize, connection: Option<Connection>, is_free: bool) {
        let mut state = self.0.state.lock();
        state.connections[job_rank] = connection;
        if !is_free && state.lost.is_none() {
            let when =
                state.case.as_ref().map_or("at the start".into(), |case| format!("in {case}"));
            let why = match self.restarts_ranks() {
                true => format!("{} does not answer", self.name(job_rank)),
                false => self.why_no_restart(),
            };
            state.lost = Some(format!("the ranks were lost {when}, and {why}"));
        }
    }

    pub(super) fn name(&self, job_rank: usize) -> String {
        format!("the job's process {job_rank} on {:?}", self.0.hosts[job_rank])
    }

    pub(crate) fn note_case(&self, case: String) {
        self.0.state.lock().case = Some(case);
    }

    /// Why there can be no more groups, if so.
    pub(crate) fn lost(&self) -> Option<String> {
        self.0.state.lock().lost.clone()
    }

    /// Tells every proxy to exit with `status`, and gives them a moment to hear it.
    pub(super) fn end(&self, status: u8) {
        let mut state = self.0.state.lock();
        let exit = Command::Exit { status, all_can_exit: state.lost.is_none() };
        let mut connections: Vec<Connection> = state.connections.drain(..).flatten().collect();
        connections.iter_mut().for_each(|connection| connection.send(&exit));
        let deadline = Instant::now() + Duration::from_secs(5);
        for connection in &mut connections {
            while let Some(left) = deadline.checked_duration_since(Instant::now()) {
                match connection.receive::<Event>() {
                    Ok(Some(_)) => {}
                    Ok(None) => connection.wait(left),
                    Err(_) => break,
                }
            }
        }
    }
}

/// A small world is spread from the job's first rank to its last, so that it too crosses hosts.
fn job_rank(rank: usize, ranks: usize, job_size: usize) -> usize {
    rank * (job_size - 1) / (ranks - 1).max(1)
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.launch.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_world_takes_distinct_ranks_from_the_jobs_first_to_its_last() {
        for job_size in 2..=crate::cases::MAX_RANKS {
            for ranks in 2..=job_size {
                let taken: Vec<_> =
                    (0..ranks).map(|rank| job_rank(rank, ranks, job_size)).collect();
                assert!(taken.is_sorted_by(|a, b| a < b), "{taken:?}");
                assert_eq!((taken[0], taken[ranks - 1]), (0, job_size - 1));
            }
        }
    }
}
