//! The suite under a launcher.
//!
//! Each process that the launcher started is a `rank_proxy`: its child is the rank, so a crash does
//! not make the launcher end the job. Rank 0's process is also the supervisor, which holds the `job`
//! and reaches each rank as a `proxied_rank`.

mod job;
mod proxied_rank;
mod rank_proxy;

use std::sync::atomic::AtomicBool;

use cclkit::{Adaptor, Config, Error, Launch, Result};
use cclkit_rendezvous::control_channel::{Connection, ControlChannel};

pub use self::job::Job;
pub(crate) use self::proxied_rank::ProxiedRank;
use self::rank_proxy::RankProxy;
use crate::cases::MAX_RANKS;

/// One of the processes that a launcher started, once they have all met.
pub struct Member {
    proxy: RankProxy,
    connection: Connection,
    /// On rank 0.
    job: Option<Job>,
}

impl Member {
    /// Starts this process's rank, which is to load `adaptors`, and meets the other processes.
    pub fn join(launch: &Launch, adaptors: &[&Adaptor]) -> Result<Self> {
        if launch.world_size > MAX_RANKS {
            let text = format!("the suite cannot run {} ranks", launch.world_size);
            return Err(Error::invalid_argument(text).with_help(format!(
                "start at most {MAX_RANKS} ranks, on a typical sample of the hosts"
            )));
        }
        let timeout = Config::from_env()?.timeout;
        let mut proxy = RankProxy::new(launch, adaptors);
        let channel = ControlChannel::join(launch, &proxy.fetch_id(timeout)?, timeout)?;
        let (local_ranks, hosts, ip) =
            (channel.gather(&launch.local_rank)?, channel.hosts.clone(), channel.ip);
        let (connection, ends) = channel.into_connections()?;
        let job = (launch.rank == 0).then(|| Job::new(launch, ip, hosts, local_ranks, ends));
        Ok(Self { proxy, connection, job })
    }

    /// Rank 0 calls `supervise`, which gives the exit status that every process then returns.
    pub fn run(self, interrupt: &AtomicBool, supervise: impl FnOnce(Job) -> u8) -> Result<u8> {
        let Self { proxy, connection, job } = self;
        let Some(job) = job else { return proxy.serve(connection, interrupt) };
        std::thread::scope(move |scope| {
            let serving = std::thread::Builder::new()
                .spawn_scoped(scope, || proxy.serve(connection, interrupt))
                .map_err(|cause| Error::system("starting a thread", cause))?;
            let status = supervise(job.clone());
            job.end(status);
            serving.join().expect("a proxy does not panic")
        })
    }
}
