//! How an id gets from rank 0 of a launcher's job to the other ranks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cclkit_adaptor::backoff::Backoff;

use crate::launcher::{first_exit, number, text};
use crate::{Error, ErrorKind, Launch, Result, UniqueId, address, id, local_socket, torchrun};

const BACKOFF: Backoff =
    Backoff::sleeping(8, Duration::from_micros(500), Duration::from_millis(50));

/// Gives every rank of an MPI job a fresh id within a time limit. MPI's loader registers it.
pub struct IdTransport(pub fn(Duration) -> Result<UniqueId>);

inventory::collect!(IdTransport);

impl Launch {
    /// The host and port of the store that `torchrun`'s agent serves, if it does.
    fn store(&self) -> Result<Option<(String, u16)>> {
        if self.launcher != "torchrun"
            || text("TORCHELASTIC_USE_AGENT_STORE")?.as_deref() != Some("True")
        {
            return Ok(None);
        }
        Ok(text("MASTER_ADDR")?.zip(number("MASTER_PORT")?.and_then(|port| port.try_into().ok())))
    }

    /// A fresh id, the same on every rank. All ranks call this equally often, and in one order.
    ///
    /// On one host it needs no setting. Across hosts it travels through MPI or `torchrun`'s store;
    /// with neither, it needs `CCLKIT_ADDR` and `CCLKIT_SECRET`.
    pub fn unique_id(&self, timeout: Duration) -> Result<UniqueId> {
        Ok(UniqueId { job_size: Some(self.world_size as u32), ..self.share_id(timeout)? })
    }

    fn share_id(&self, timeout: Duration) -> Result<UniqueId> {
        static ROUND: AtomicU64 = AtomicU64::new(0);
        let next_round = || ROUND.fetch_add(1, Ordering::Relaxed);
        match (address::of_first_host()?, id::agreed_secret()?) {
            (Some(address), Some(secret)) => {
                if self.rank == 0 {
                    let help = "CCLKIT_ADDR must be an address of rank 0's host, with a free port";
                    UniqueId::open(address, secret).map_err(|error| error.with_help(help))?;
                }
                Ok(UniqueId { address, secret, may_open_later: true, job_size: None })
            }
            _ if self.spans_hosts
                && self.serves_mpi()
                && let Some(mpi) = inventory::iter::<IdTransport>().next() =>
            {
                mpi.0(timeout)
            }
            _ if self.spans_hosts
                && let Some(store) = self.store()? =>
            {
                torchrun::unique_id(self, store, next_round(), timeout)
            }
            (address, secret) if self.spans_hosts => {
                let missing = [
                    address.is_none().then_some("CCLKIT_ADDR"),
                    secret.is_none().then_some("CCLKIT_SECRET"),
                ];
                let missing: Vec<&str> = missing.into_iter().flatten().collect();
                Err(Error::invalid_argument(format!("the job spans hosts, so it needs {}", missing.join(" and ")))
                    .with_help("give every rank CCLKIT_ADDR=<rank 0's host>[:PORT] and the same long, random CCLKIT_SECRET"))
            }
            _ => {
                let topic = format!("{} {}", self.job, next_round());
                if self.rank > 0 {
                    return fetch_id(&topic, timeout);
                }
                let id = UniqueId::new()?;
                local_socket::offer(
                    &topic,
                    id.to_bytes().into(),
                    self.world_size - 1,
                    Some(timeout),
                )
                .map_err(|cause| {
                    Error::system("sending the unique id to the job's ranks", cause)
                        .with_help("only one process of a job may be rank 0")
                })?;
                Ok(id)
            }
        }
    }
}

/// Waits for the id that rank 0 offers on this machine.
fn fetch_id(topic: &str, timeout: Duration) -> Result<UniqueId> {
    let started = Instant::now();
    let time_out = |cause| {
        Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?}: rank 0 {cause}"))
            .with_help("check that it started, on this machine and as this user; CCLKIT_TIMEOUT sets the default limit")
    };
    while started.elapsed() < timeout {
        // First, since a rank may get the id and finish before this one asks.
        let exit = first_exit();
        match (local_socket::fetch::<{ UniqueId::BYTES }>(topic, timeout), exit) {
            (Ok(Some(bytes)), _) => return UniqueId::from_bytes(&bytes),
            (Ok(None), Some(error)) => return Err(error),
            (Ok(None), None) => {}
            (Err(cause), _) if cause.kind() == std::io::ErrorKind::WouldBlock => {
                return Err(time_out("did not answer"));
            }
            (Err(cause), _) => {
                return Err(first_exit()
                    .unwrap_or_else(|| Error::system("getting the unique id from rank 0", cause)));
            }
        }
        BACKOFF.pause(started.elapsed());
    }
    Err(time_out("never joined"))
}
