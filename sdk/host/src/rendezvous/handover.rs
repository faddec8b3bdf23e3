//! How rank 0 hands an id to the other ranks of its job on one machine, with no setting.
//!
//! An abstract socket leaves no file behind. Anyone can dial one, so each end checks the other's
//! user.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::process::geteuid;

use super::process::NotInherited;
use super::{UniqueId, spawn};
use crate::{Error, ErrorKind, Result};

fn address(occasion: &str) -> Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!(
        "cclkit-{}-{}",
        geteuid().as_raw(),
        blake3::hash(occasion.as_bytes())
    ))
    .map_err(|cause| Error::system("naming the job's socket", cause))
}

/// Gives `id` to the first `ranks` that [`fetch`] it for the same `occasion`.
pub(super) fn offer(occasion: &str, id: UniqueId, ranks: usize, timeout: Duration) -> Result<()> {
    let address = address(occasion)?;
    let listen = || {
        let listener = NotInherited::new(UnixListener::bind_addr(&address)?);
        set_socket_timeout(&*listener, Timeout::Recv, Some(timeout))?;
        io::Result::Ok(listener)
    };
    let listener = listen().map_err(|cause| {
        Error::system("offering the id to the job's ranks", cause)
            .with_help("only one process of a job may be rank 0")
    })?;
    let serve = move || {
        let callers = listener.incoming().map_while(Result::ok).filter(is_own_user);
        callers.filter_map(|mut caller| caller.write_all(&id.to_bytes()).ok()).take(ranks).count()
    };
    spawn("cclkit-id", serve).map(drop)
}

fn is_own_user(socket: &UnixStream) -> bool {
    socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid())
}

pub(super) fn fetch(occasion: &str, timeout: Duration) -> Result<UniqueId> {
    let (address, started) = (address(occasion)?, Instant::now());
    while started.elapsed() < timeout {
        if let Some(mut socket) = UnixStream::connect_addr(&address).ok().filter(is_own_user) {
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
