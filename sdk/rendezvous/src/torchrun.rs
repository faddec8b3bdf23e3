//! How an id crosses hosts under `torchrun`: through the key-value store that its agent serves.
//!
//! This is the client's side of PyTorch's `TCPStore`, as it has been since 2.2. A request is a byte
//! and its arguments; a string is its length and its bytes; numbers are in the machine's order.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::store::{self, SharedId, Store};
use super::{Launch, UniqueId, spawn};
use crate::{Error, Result};

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const MAGIC: u32 = 0x3C85_F7CE;

const LONGEST_VALUE: u64 = 64 << 10;
const CONNECT_TIME: Duration = Duration::from_secs(20);

/// An id that rank 0 makes, the same on every rank that names this `round`.
pub(crate) fn unique_id(
    launch: &Launch,
    (host, port): (String, u16),
    round: u64,
    timeout: Duration,
) -> Result<UniqueId> {
    let socket = connect(&host, port, timeout).map_err(|cause| failed(&host, port, cause))?;
    let mut client = Client { socket, host, port, round };
    let mut shared = SharedId::new(&mut client, launch.rank, launch.world_size, timeout)?;
    let (id, started) = (shared.id, Instant::now());
    if shared.has_latecomers() {
        // Those that lose the store, or never ask, are named by the root server.
        spawn("cclkit-id", move || {
            while started.elapsed() < timeout
                && shared.answer_latecomers(&mut client).is_ok_and(|goes_on| goes_on)
            {
                store::BACKOFF.pause(started.elapsed());
            }
        })?;
    }
    Ok(id)
}

fn failed(host: &str, port: u16, cause: io::Error) -> Error {
    Error::system(format_args!("using torchrun's store at {host}:{port}"), cause)
        .with_help("to run without it, set CCLKIT_ADDR and CCLKIT_SECRET for every rank")
}

fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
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
    Ok(socket)
}

struct Client {
    socket: TcpStream,
    host: String,
    port: u16,
    round: u64,
}

impl Client {
    fn request(&mut self, kind: u8, key: &str, value: Option<&[u8]>) -> io::Result<()> {
        let key = string(format!("/cclkit/{}/{key}", self.round).as_bytes());
        self.socket.write_all(&[vec![kind], key, value.map(string).unwrap_or_default()].concat())
    }

    fn value(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 8];
        self.socket.read_exact(&mut length)?;
        let length = u64::from_ne_bytes(length);
        if length > LONGEST_VALUE {
            return Err(io::Error::other("the server there is not PyTorch's store"));
        }
        let mut value = vec![0; length as usize];
        self.socket.read_exact(&mut value).map(|()| value)
    }
}

impl Store for Client {
    fn set(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.request(SET, key, Some(value)).map_err(|cause| failed(&self.host, self.port, cause))
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        let value = self.request(GET, key, None).and_then(|()| self.value());
        value.map_err(|cause| failed(&self.host, self.port, cause))
    }

    fn host(&self) -> Option<&str> {
        Some(&self.host)
    }
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes()[..], bytes].concat()
}
