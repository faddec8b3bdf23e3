//! A process's place in a job that `cclkit run` started, and how the job's ranks share an id.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::process::geteuid;

use super::process::NotInherited;
use super::{UniqueId, spawn};
use crate::settings::variable;
use crate::{Error, ErrorKind, Result};

/// Where a launcher put this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// Its rank in the job.
    pub rank: usize,
    /// How many ranks the job has.
    pub world_size: usize,
    /// Its rank among those on this machine.
    pub local_rank: usize,
    /// Tells this job from others on the machine.
    job: String,
}

impl Launch {
    /// What the launcher's variables say, or `None` if no launcher started this process.
    pub fn detect() -> Result<Option<Self>> {
        let number = |name| {
            variable(name, |text| {
                text.parse::<usize>()
                    .map_err(|_| Error::invalid_argument(format!("{text:?} is not a whole number")))
            })
        };
        let job = variable("CCLKIT_JOB", |text| Ok(text.to_owned()))?;
        match (number("CCLKIT_RANK")?, number("CCLKIT_WORLD_SIZE")?, job) {
            (None, None, None) => Ok(None),
            (Some(rank), Some(world_size), Some(job)) if rank < world_size => {
                Ok(Some(Self { rank, world_size, local_rank: number("CCLKIT_LOCAL_RANK")?.unwrap_or(rank), job }))
            }
            _ => Err(Error::invalid_argument("CCLKIT_RANK, CCLKIT_WORLD_SIZE and CCLKIT_JOB must all be set, with the rank below the size")
                .with_help("start the program with `cclkit run --ranks N -- PROGRAM`")),
        }
    }

    /// A fresh id, the same on every rank. All ranks call this equally often, and in one order.
    pub fn unique_id(&self, timeout: Duration) -> Result<UniqueId> {
        static ROUND: AtomicU64 = AtomicU64::new(0);
        // An abstract socket leaves no file behind. Anyone can dial it, so each end checks the other's user.
        let name = format!(
            "cclkit-{}-{}",
            blake3::hash(self.job.as_bytes()),
            ROUND.fetch_add(1, Ordering::Relaxed)
        );
        let address = SocketAddr::from_abstract_name(name)
            .map_err(|cause| Error::system("naming the job's socket", cause))?;
        if self.rank > 0 {
            return fetch(&address, timeout);
        }
        let listen = || {
            let listener = NotInherited::new(UnixListener::bind_addr(&address)?);
            set_socket_timeout(&*listener, Timeout::Recv, Some(timeout))?;
            io::Result::Ok(listener)
        };
        let listener = listen().map_err(|cause| {
            Error::system("offering the id to the job's ranks", cause)
                .with_help("only one process of a job may be rank 0")
        })?;
        let (id, others) = (UniqueId::new()?, self.world_size - 1);
        spawn("cclkit-id", move || {
            let callers = listener.incoming().map_while(Result::ok).filter(is_own_user);
            callers
                .filter_map(|mut caller| caller.write_all(&id.to_bytes()).ok())
                .take(others)
                .count()
        })?;
        Ok(id)
    }
}

fn is_own_user(socket: &UnixStream) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid())
}

fn fetch(address: &SocketAddr, timeout: Duration) -> Result<UniqueId> {
    let started = Instant::now();
    while started.elapsed() < timeout {
        if let Some(mut socket) = UnixStream::connect_addr(address).ok().filter(is_own_user) {
            let mut bytes = [0; UniqueId::BYTES];
            let read =
                socket.set_read_timeout(Some(timeout)).and_then(|()| socket.read_exact(&mut bytes));
            read.map_err(|cause| Error::system("getting the id from rank 0", cause))?;
            return UniqueId::from_bytes(&bytes);
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)),
        );
    }
    Err(Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?}: rank 0 never joined"))
        .with_help("check that it started, on this machine and as this user"))
}
