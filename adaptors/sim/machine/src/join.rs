//! How ranks that hold the same id come to share a file in memory.
//!
//! The id names an abstract socket. The first rank to bind it makes the file and hands it to the
//! others, so nothing has a name on disk, and no descriptor stays open.
//!
//! Test hosts share files, but no abstract sockets. There `STAND_IN_FABRIC` names a folder for the
//! socket, so that a stand-in spans them as its real library spans hosts.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use cclkit_adaptor::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};

/// The longest sleep between two looks at the cancel flag.
pub(crate) const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };

/// All that ranks need to find each other on this machine. It serves one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub [u8; Self::BYTES]);

impl Id {
    /// Its length.
    pub const BYTES: usize = 32;

    /// A new one. It holds no resources, so it need not be used.
    pub fn random() -> Result<Self> {
        let mut bytes = [0; Self::BYTES];
        getrandom::fill(&mut bytes)
            .map_err(|cause| Error::system("making a unique id for the communicator", cause))?;
        Ok(Self(bytes))
    }
}

/// The file of `bytes` that the `ranks` holders of `id` share. `keep_waiting` can end the wait.
pub(crate) fn shared_file(
    id: Id,
    ranks: usize,
    bytes: usize,
    keep_waiting: &dyn Fn() -> Result<()>,
) -> Result<OwnedFd> {
    let name = format!("cclkit-sim-{}", hex::encode(&id.0[..16]));
    let path = std::env::var_os("STAND_IN_FABRIC").map(|folder| Path::new(&folder).join(&name));
    let address = match &path {
        Some(path) => SocketAddr::from_pathname(path),
        None => SocketAddr::from_abstract_name(name),
    };
    let address = address.map_err(failed)?;
    loop {
        match UnixListener::bind_addr(&address) {
            Ok(listener) => {
                let file = serve_file(&listener, ranks - 1, bytes, keep_waiting);
                return path.map_or(Ok(()), std::fs::remove_file).map_err(failed).and(file);
            }
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => {}
            Err(cause) => return Err(failed(cause)),
        }
        match UnixStream::connect_addr(&address) {
            Ok(socket) => return receive(&socket, keep_waiting),
            // The first rank has bound the name, and is about to listen.
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => keep_waiting()?,
            Err(cause) => return Err(failed(cause)),
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn serve_file(
    listener: &UnixListener,
    mut missing: usize,
    bytes: usize,
    keep_waiting: &dyn Fn() -> Result<()>,
) -> Result<OwnedFd> {
    let file = memfd_create("cclkit-sim", MemfdFlags::CLOEXEC).map_err(failed)?;
    ftruncate(&file, bytes as u64).map_err(failed)?;
    while missing > 0 {
        await_input(listener, keep_waiting)?;
        let (socket, _) = listener.accept().map_err(failed)?;
        if sockopt::socket_peercred(&socket).map_err(failed)?.uid != rustix::process::geteuid() {
            continue;
        }
        let files = [file.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
            .map_err(failed)?;
        missing -= 1;
    }
    Ok(file)
}

fn receive(socket: &UnixStream, keep_waiting: &dyn Fn() -> Result<()>) -> Result<OwnedFd> {
    await_input(socket, keep_waiting)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
        .map_err(failed)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| failed(io::Error::other("the first rank gave up waiting for the others")))
}

fn await_input(socket: &impl AsFd, keep_waiting: &dyn Fn() -> Result<()>) -> Result<()> {
    loop {
        match poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&POLL_INTERVAL)) {
            Ok(0) | Err(Errno::INTR) => keep_waiting()?,
            outcome => return outcome.map(drop).map_err(failed),
        }
    }
}

fn failed(cause: impl Into<io::Error>) -> Error {
    Error::system("joining the other ranks", cause.into())
}
