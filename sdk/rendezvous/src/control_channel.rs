//! The processes that a launcher started for one of cclkit's own commands. They talk apart from any
//! adaptor, since that is what they test. It is no part of the stable API.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::Secret;
use super::link::Link;
use super::loss::End;
use super::message::Message;
use super::poller::{Listener, Poller};
use super::{Launch, Session, UniqueId, address};
use crate::health::name_ranks;
use crate::{Error, ErrorKind, Result, Settings};

/// One process's place among those of a job.
pub struct ControlChannel {
    session: Session,
    secret: Secret,
    timeout: Duration,
    launch: Launch,
    /// This host's address, as the others reach it.
    pub ip: IpAddr,
    /// Each rank's host name.
    pub hosts: Vec<String>,
}

impl ControlChannel {
    /// Waits for every process of `launch` to come with the same `id`.
    pub fn join(launch: &Launch, id: &UniqueId, timeout: Duration) -> Result<Self> {
        let config = Settings::new("job", timeout);
        let mut channel = Self {
            session: Session::join(id, launch.rank, launch.world_size, &config)?,
            secret: blake3::derive_key("cclkit control channel", &id.secret),
            timeout,
            launch: launch.clone(),
            ip: address::facing(id.address.ip())?,
            hosts: Vec::new(),
        };
        channel.hosts = channel.gather(&address::host_name())?;
        Ok(channel)
    }

    /// Each rank's `value`. Every rank calls this.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let bytes = postcard::to_stdvec(value).expect("gathered values are plain data");
        let read = |bytes| {
            postcard::from_bytes(bytes).map_err(|_| {
                Error::invalid_argument("the job's processes are not at the same step")
                    .with_help("give them all the same command, and the same build of cclkit")
            })
        };
        self.session.exchange(bytes)?.by_rank().into_iter().map(read).collect()
    }

    /// Trades the channel for this rank's connection to rank 0. Rank 0 also gets the far end of each.
    pub fn into_connections(self) -> Result<(Connection, Vec<Connection>)> {
        let listener = (self.launch.rank == 0).then(|| Listener::bind((self.ip, 0).into()));
        let listener = listener.transpose()?;
        let address = self.gather(&listener.as_ref().map(|listener| listener.address))?[0];
        let address = address.expect("rank 0 listens");
        let (secret, ranks, limit) = (self.secret, self.launch.world_size, self.timeout);
        let accepting = listener.map(|listener| {
            super::spawn("cclkit-accept", move || accept(listener, secret, ranks, limit))
        });
        let accepting = accepting.transpose()?;
        let own = self.dial(address).map_err(|cause| {
            Error::system(format_args!("connecting to rank 0 at {address}"), cause)
        })?;
        let ends = accepting.map(|thread| thread.join().expect("accepting does not panic"));
        Ok((own, ends.transpose()?.unwrap_or_default()))
    }

    fn dial(&self, address: SocketAddr) -> io::Result<Connection> {
        let mut connection = Connection::new(Link::connect(address, self.secret)?, self.timeout)?;
        connection.link.send(&Message::Attach(self.launch.rank as u32));
        let started = Instant::now();
        while connection.receive::<()>()?.is_none() {
            connection
                .wait(self.timeout.checked_sub(started.elapsed()).ok_or(io::ErrorKind::TimedOut)?);
        }
        Ok(connection)
    }
}

fn accept(
    listener: Listener,
    secret: Secret,
    ranks: usize,
    limit: Duration,
) -> Result<Vec<Connection>> {
    let (mut poller, started) = (Poller::new(secret, Some(listener)), Instant::now());
    let mut connections: Vec<Option<Connection>> = (0..ranks).map(|_| None).collect();
    while connections.iter().any(Option::is_none) {
        let Some(left) = limit.checked_sub(started.elapsed()) else {
            let missing = name_ranks((0..ranks).filter(|&rank| connections[rank].is_none()));
            let text = format!("timed out after {limit:?}: {missing} never connected to rank 0");
            return Err(Error::new(ErrorKind::Timeout, text));
        };
        for (id, arrival) in poller.poll(left, None) {
            if let Ok(Message::Attach(rank)) = arrival
                && let Some(place @ None) = connections.get_mut(rank as usize)
                && let Some(link) = poller.release(id)
            {
                let connection = Connection::new(link, limit)
                    .map_err(|cause| Error::system(format_args!("answering rank {rank}"), cause))?;
                place.insert(connection).send(&());
            }
        }
    }
    Ok(connections.into_iter().flatten().collect())
}

/// An authenticated connection between two processes of a [`ControlChannel`]. It never blocks.
pub struct Connection {
    link: Link,
    arrived: VecDeque<Vec<u8>>,
    end: Option<End>,
}

impl Connection {
    fn new(link: Link, limit: Duration) -> io::Result<Self> {
        link.watch_host(limit)?;
        Ok(Self { link, arrived: VecDeque::new(), end: None })
    }

    /// What cannot go at once goes with a later [`receive`](Self::receive).
    pub fn send(&mut self, value: &impl Serialize) {
        self.link.send(&Message::Relay(postcard::to_stdvec(value).expect("it is plain data")));
    }

    /// The next value, if one is here. After the last, the connection's end is an error.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        if self.arrived.is_empty() && self.end.is_none() {
            let keep = |message| {
                if let Message::Relay(bytes) = message {
                    self.arrived.push_back(bytes);
                }
            };
            self.end = self.link.pump(&[], keep).err();
        }
        match (self.arrived.pop_front(), self.end) {
            (Some(bytes), _) => postcard::from_bytes(&bytes).map(Some).map_err(io::Error::other),
            (None, None) => Ok(None),
            (None, Some(End::Silent)) => Err(io::Error::other("its host no longer answers")),
            (None, Some(_)) => Err(io::Error::other("its connection closed")),
        }
    }

    /// Ready when there is more to do, provided that `receive` has last given `None`.
    pub fn poll_fd(&self) -> PollFd<'_> {
        self.link.poll_fd()
    }

    /// Waits up to `limit` for [`poll_fd`](Self::poll_fd).
    pub fn wait(&self, limit: Duration) {
        // After a signal, the caller only looks early.
        let _ = poll(&mut [self.poll_fd()], Timespec::try_from(limit).ok().as_ref());
    }
}
