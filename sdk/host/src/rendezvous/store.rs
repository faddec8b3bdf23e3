//! How an id crosses hosts under `torchrun`: through the key-value store that its agent serves.
//!
//! This is the client's side of PyTorch's `TCPStore`, as it has been since 2.2. A request is a byte
//! and its arguments; a string is its length and its bytes; numbers are in the machine's order.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Launch, UniqueId, address};
use crate::{Error, ErrorKind, Result};

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const WAIT: u8 = 6;
const DELETE_KEY: u8 = 8;
const MAGIC: u32 = 0x3C85_F7CE;

const LONGEST_VALUE: u64 = 64 << 10;
const CONNECT_TIME: Duration = Duration::from_secs(20);

/// An id that rank 0 makes, the same on every rank that names this `occasion`.
///
/// Each value is addressed to one rank, which deletes it. So the secret does not stay in the
/// store, and the job's next program finds nothing stale.
pub(super) fn unique_id(
    launch: &Launch,
    (host, port): (&str, u16),
    occasion: u64,
    timeout: Duration,
) -> Result<UniqueId> {
    let failed = |awaited: usize| {
        move |cause: io::Error| match cause.kind() {
            io::ErrorKind::WouldBlock => Error::new(
                ErrorKind::Timeout,
                format!("timed out after {timeout:?}: rank {awaited} never joined"),
            )
            .with_help("check that it started"),
            _ => Error::system(format_args!("using torchrun's store at {host}:{port}"), cause)
                .with_help("to do without it, set CCLKIT_ADDR and CCLKIT_SECRET for every rank"),
        }
    };
    let key = |rank: usize| format!("/cclkit/{occasion}/{rank}");
    let last = launch.world_size - 1;
    let mut store = Store::connect(host, port, timeout).map_err(failed(0))?;
    if launch.rank == last {
        // The store is on rank 0's host, so this address of it works from another.
        store.0.peer_addr().and_then(|seen| store.set(&key(0), &seen.ip())).map_err(failed(0))?;
    }
    if launch.rank > 0 {
        let id: Result<Vec<u8>, String> = store.take(&key(launch.rank)).map_err(failed(0))?;
        let remote = |cause| Error::new(ErrorKind::Remote, format!("on rank 0: {cause}"));
        return UniqueId::from_bytes(&id.map_err(remote)?);
    }
    let seen: IpAddr = store.take(&key(0)).map_err(failed(last))?;
    let id = match address::of_first_host() {
        Ok(None) if address::is_own(seen) => UniqueId::at(seen),
        _ => UniqueId::new(),
    };
    let value = id.as_ref().map(|id| id.to_bytes().to_vec()).map_err(Error::to_string);
    (1..=last).try_for_each(|rank| store.set(&key(rank), &value)).map_err(failed(0))?;
    id
}

struct Store(TcpStream);

impl Store {
    fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<Self> {
        let dial = |address: SocketAddr| TcpStream::connect_timeout(&address, CONNECT_TIME);
        let mut socket = Err(io::ErrorKind::NotFound.into());
        for address in (host.trim_matches(['[', ']']), port).to_socket_addrs()? {
            socket = socket.or_else(|_| dial(address));
        }
        let mut socket: TcpStream = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        socket.write_all(&[&[VALIDATE][..], &MAGIC.to_ne_bytes()].concat())?;
        Ok(Self(socket))
    }

    fn set(&mut self, key: &str, value: &impl Serialize) -> io::Result<()> {
        let value = postcard::to_stdvec(value).map_err(io::Error::other)?;
        self.0.write_all(&[vec![SET], string(key.as_bytes()), string(&value)].concat())
    }

    /// Waits for the value, and deletes it.
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> io::Result<T> {
        let key = &string(key.as_bytes())[..];
        self.0.write_all(&[&[WAIT][..], &1u64.to_ne_bytes(), key].concat())?;
        self.read::<1>()?;
        self.0.write_all(&[&[GET], key, &[DELETE_KEY], key].concat())?;
        let length = u64::from_ne_bytes(self.read()?);
        if length > LONGEST_VALUE {
            return Err(io::Error::other("what answers there is not PyTorch's store"));
        }
        let mut value = vec![0; length as usize];
        self.0.read_exact(&mut value)?;
        let _deleted = self.read::<8>()?;
        postcard::from_bytes(&value).map_err(io::Error::other)
    }

    fn read<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes()[..], bytes].concat()
}
