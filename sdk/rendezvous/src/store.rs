//! How an id reaches the ranks through a framework's key-value store, which also shows whether they
//! are on one machine, and at which address the others reach rank 0. No part of the stable API.
//!
//! A store outlives a job's restarts, and no rank knows how many there have been. So nobody trusts a
//! value that was there before: each side clears the key that it reads, and a rank keeps asking
//! until rank 0 has answered.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use cclkit_adaptor::backoff::Backoff;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::codec::Secret;
use super::fork::NotInherited;
use super::{UniqueId, address, id, loss, random};
use crate::health::{Failure, name_ranks};
use crate::{Error, ErrorKind, Result};

/// What ranks need of a store. Its keys are for one id at a time.
pub trait Store {
    /// Replaces the value of `key`.
    fn set(&mut self, key: &str, value: &[u8]) -> Result<()>;
    /// The value of a key that has been set.
    fn get(&mut self, key: &str) -> Result<Vec<u8>>;
    /// The name or address of its server, if it has one.
    fn host(&self) -> Option<&str>;
}

/// Who rank 0 still waits for, in words, and for how long it has.
const MISSING: &str = "missing";
/// With that unchanged for this long, rank 0 is itself the trouble.
const SILENT_TIME: Duration = Duration::from_secs(2);

fn ask_key(rank: usize) -> String {
    format!("ask/{rank}")
}

fn answer_key(rank: usize) -> String {
    format!("answer/{rank}")
}

#[derive(Serialize, Deserialize)]
enum Ask {
    Here {
        process: Process,
        /// The store's addresses, as this rank reaches it.
        store: Vec<IpAddr>,
        /// Those of its own host.
        own: Vec<IpAddr>,
    },
    GaveUp(Failure),
}

#[derive(Serialize, Deserialize)]
enum Answer {
    /// All ranks so far are on rank 0's machine.
    Wait(Process),
    Id {
        bytes: Vec<u8>,
        /// With `CCLKIT_SECRET`, the id holds only a salt for it.
        is_salt: bool,
        spans_machines: bool,
    },
    Failed(Failure),
}

/// A rank that waits at the store. Others on its machine can tell whether it still does.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Process {
    machine: [u8; 32],
    socket: [u8; 16],
}

impl Process {
    /// This one, for as long as the socket is kept.
    fn this() -> Result<(Self, NotInherited<UnixDatagram>)> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let boot = boot.unwrap_or_else(|_| address::host_name());
        let machine = format!("{boot} {:?}", address::network_namespace());
        let open = || {
            let this = Self { machine: blake3::hash(machine.as_bytes()).into(), socket: random()? };
            Ok((this, NotInherited::new(UnixDatagram::bind_addr(&this.address()?)?)))
        };
        open().map_err(|cause: std::io::Error| Error::system("opening a local socket", cause))
    }

    fn address(&self) -> std::io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("cclkit-{:x}", u128::from_le_bytes(self.socket)))
    }

    fn is_gone(&self) -> bool {
        let called = self.address().and_then(|at| UnixDatagram::unbound()?.connect_addr(&at));
        called.is_err_and(|cause| cause.kind() == std::io::ErrorKind::ConnectionRefused)
    }
}

/// An id that every rank has, or will have.
pub struct SharedId {
    /// The id.
    pub id: UniqueId,
    /// Whether its ranks are on more than one machine.
    pub spans_machines: bool,
    answer: Vec<u8>,
    latecomers: Vec<usize>,
}

impl SharedId {
    /// Rank 0 makes a fresh id, and the others wait for it. Rank 0 returns as soon as it knows the
    /// address, and must [answer the rest](Self::answer_latecomers) while it joins.
    pub fn new(
        store: &mut dyn Store,
        rank: usize,
        world_size: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let (this, _socket) = Process::this()?;
        let mut wait = Wait { store, this, world_size, timeout, started: Instant::now() };
        if rank == 0 { wait.offer() } else { wait.ask(rank) }
    }

    /// Answers the ranks that have asked since. Returns whether any has yet to.
    pub fn answer_latecomers(&mut self, store: &mut dyn Store) -> Result<bool> {
        for rank in std::mem::take(&mut self.latecomers) {
            match store.get(&ask_key(rank))?.is_empty() {
                true => self.latecomers.push(rank),
                false => store.set(&answer_key(rank), &self.answer)?,
            }
        }
        Ok(self.has_latecomers())
    }

    /// The address of this host that faces rank 0.
    pub fn own_ip(&self) -> Result<IpAddr> {
        address::facing(self.id.address.ip())
    }

    /// Whether some ranks have not had the id from this one yet.
    pub fn has_latecomers(&self) -> bool {
        !self.latecomers.is_empty()
    }
}

/// Between two looks at a store.
pub(crate) const BACKOFF: Backoff =
    Backoff::sleeping(8, Duration::from_millis(1), Duration::from_millis(200));

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored values are plain data")
}

fn salted(key: Option<Secret>, salt: Secret) -> Secret {
    key.map_or(salt, |key| blake3::keyed_hash(&key, &salt).into())
}

struct Wait<'a> {
    store: &'a mut dyn Store,
    this: Process,
    world_size: usize,
    timeout: Duration,
    started: Instant,
}

impl Wait<'_> {
    fn read<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let bytes = self.store.get(key)?;
        (!bytes.is_empty()).then(|| postcard::from_bytes(&bytes)).transpose().map_err(|_| {
            Error::invalid_argument(format!("the store's value for {key:?} cannot be read"))
                .with_help("give every rank the same version of cclkit")
        })
    }

    fn is_over(&self) -> bool {
        self.started.elapsed() >= self.timeout
    }

    fn time_out(&self, cause: &str) -> Error {
        Error::new(ErrorKind::Timeout, format!("timed out after {:?}: {cause}", self.timeout))
            .with_help(
                "check that those ranks started, or raise the timeout (by default CCLKIT_TIMEOUT)",
            )
    }

    /// What the others are told of `error`. One that names its cause needs no origin.
    fn failure(rank: usize, error: &Error) -> Failure {
        let says_it_all = matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Remote);
        Failure::new((!says_it_all).then_some(rank), error)
    }

    fn ask(&mut self, rank: usize) -> Result<SharedId> {
        self.store.set(&answer_key(rank), &[])?;
        self.wait_for_id(rank).inspect_err(|error| {
            // The store may be what has failed.
            let _ =
                self.store.set(&ask_key(rank), &encode(&Ask::GaveUp(Self::failure(rank, error))));
        })
    }

    fn wait_for_id(&mut self, rank: usize) -> Result<SharedId> {
        let store = self.store.host().map(address::all_of).unwrap_or_default();
        let ask = encode(&Ask::Here { process: self.this, store, own: address::own() });
        let mut first: Option<Process> = None;
        let (mut missing, mut changed) = (None::<(String, Duration)>, Instant::now());
        loop {
            if first.is_none() {
                self.store.set(&ask_key(rank), &ask)?;
            }
            // Before the answer is read, which a rank 0 that lives leaves before it goes.
            let is_gone = first.is_some_and(|first| first.is_gone());
            match self.read(&answer_key(rank))? {
                Some(Answer::Id { bytes, is_salt, spans_machines }) => {
                    // The secret does not stay in the store.
                    self.store.set(&answer_key(rank), &[])?;
                    let id = UniqueId::from_bytes(&bytes)?;
                    let key = id::agreed_secret()?.filter(|_| is_salt);
                    let id = UniqueId { secret: salted(key, id.secret), ..id };
                    return Ok(SharedId { id, spans_machines, answer: vec![], latecomers: vec![] });
                }
                Some(Answer::Failed(failure)) => return Err(failure.to_error()),
                Some(Answer::Wait(process)) => first = Some(process),
                None => {}
            }
            if is_gone {
                return Err(loss::of_rank("rank 0 died during init".into()).to_error());
            }
            if first.is_some() && std::mem::replace(&mut missing, self.read(MISSING)?) != missing {
                changed = Instant::now();
            }
            if self.is_over() {
                return Err(self.time_out(match &missing {
                    Some((ranks, _)) if changed.elapsed() < SILENT_TIME => ranks,
                    Some(_) => "rank 0 did not answer",
                    None => "rank 0 never joined",
                }));
            }
            BACKOFF.pause(self.started.elapsed());
        }
    }

    fn offer(&mut self) -> Result<SharedId> {
        let others = 1..self.world_size;
        others.clone().try_for_each(|rank| self.store.set(&ask_key(rank), &[]))?;
        let made = self.find_address().and_then(|(ip, spans_machines)| {
            let (key, salt) = (id::agreed_secret()?, id::random_secret()?);
            let id = UniqueId::open((ip, 0).into(), salted(key, salt))?;
            let bytes = UniqueId { secret: salt, ..id }.to_bytes().into();
            let answer = encode(&Answer::Id { bytes, is_salt: key.is_some(), spans_machines });
            Ok(SharedId { id, spans_machines, answer, latecomers: others.clone().collect() })
        });
        let mut shared = made.inspect_err(|error| {
            let answer = encode(&Answer::Failed(Self::failure(0, error)));
            // The store may be what has failed.
            let _ = others.clone().try_for_each(|rank| self.store.set(&answer_key(rank), &answer));
        })?;
        shared.answer_latecomers(self.store).map(|_| shared)
    }

    /// Waits for one rank on another machine, or else for all. Also returns which it was.
    fn find_address(&mut self) -> Result<(IpAddr, bool)> {
        let given = address::of_first_host()?.map(|at| address::facing(at.ip())).transpose()?;
        let mut missing: Vec<usize> = (1..self.world_size).collect();
        let mut waiting = BTreeMap::<usize, Process>::new();
        loop {
            self.check_waiting(&waiting)?;
            let mut fresh = Vec::new();
            for &rank in &missing {
                match self.read(&ask_key(rank))? {
                    Some(Ask::Here { process, .. }) if process.machine == self.this.machine => {
                        fresh.push((rank, process));
                    }
                    Some(Ask::Here { store, own, .. }) => {
                        let found = || address::towards(&store, self.store.host(), &own);
                        return Ok((given.map_or_else(found, Ok)?, true));
                    }
                    // It may be of an earlier try, which ended before rank 0 came.
                    Some(Ask::GaveUp(_)) | None => {}
                }
            }
            waiting.extend(fresh.iter().copied());
            missing.retain(|rank| !waiting.contains_key(rank));
            if missing.is_empty() {
                return Ok((given.unwrap_or(Ipv4Addr::LOCALHOST.into()), false));
            }
            let text = format!("{} of {} never joined", name_ranks(&missing), self.world_size);
            self.store.set(MISSING, &encode(&(&text, self.started.elapsed())))?;
            let wait = encode(&Answer::Wait(self.this));
            fresh.iter().try_for_each(|(rank, _)| self.store.set(&answer_key(*rank), &wait))?;
            if self.is_over() {
                return Err(self.time_out(&text));
            }
            BACKOFF.pause(self.started.elapsed());
        }
    }

    fn check_waiting(&mut self, waiting: &BTreeMap<usize, Process>) -> Result<()> {
        let Some((&rank, _)) = waiting.iter().find(|(_, process)| process.is_gone()) else {
            return Ok(());
        };
        Err(match self.read(&ask_key(rank))? {
            Some(Ask::GaveUp(failure)) => failure.to_error(),
            _ => loss::of_rank(format!("rank {rank} died during init")).to_error(),
        })
    }
}
