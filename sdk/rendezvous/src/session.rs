//! One rank's membership of a tree, as the rest of the host uses it.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, mpsc};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{MAX_MESSAGE, Secret};
use crate::health::{Health, Summary};
use crate::joining::Joining;
use crate::message::{Hello, Message, PROTOCOL_VERSION};
use crate::monitor::Monitor;
use crate::poller::{Listener, Poller};
use crate::registry::Topology;
use crate::root_server::HostedInit;
use crate::shared::{self, Command, Senders, Shared};
use crate::shrink::{NewTree, Standby};
use crate::{Error, Gathered, MAX_WORLD_SIZE, Result, Settings, UniqueId, address, spawn};

/// Dropping it tells the other ranks that this one has left.
pub struct Session {
    shared: Arc<Shared>,
    secret: Secret,
    pub(crate) address: SocketAddr,
    /// From the end of init until a [`shrink`](Self::shrink).
    standby: Arc<Mutex<Option<Standby>>>,
}

impl Session {
    fn start(
        listener: Listener,
        secret: Secret,
        health: Arc<Health>,
        init: Option<HostedInit>,
    ) -> Result<Self> {
        let ((commands, received), address) = (mpsc::channel(), listener.address);
        let shared = Shared::new(health, commands, init)?;
        let monitor = Monitor::new(Arc::clone(&shared), Poller::new(secret, Some(listener)));
        *shared.monitor.lock() = Some(spawn("cclkit-monitor", move || monitor.run(&received))?);
        Ok(Self { shared, secret, address, standby: Arc::default() })
    }

    /// Waits until every rank has come to the root server of `id`.
    pub fn join(id: &UniqueId, rank: usize, world_size: usize, config: &Settings) -> Result<Self> {
        if !(1..=MAX_WORLD_SIZE).contains(&world_size) {
            return Err(Error::invalid_argument(format!(
                "a world size of {world_size} is not from 1 to {MAX_WORLD_SIZE}"
            )));
        }
        if rank >= world_size {
            return Err(Error::invalid_argument(format!(
                "rank {rank} is out of range for {world_size} ranks"
            )));
        }
        let session = Self::start(
            Listener::bind((address::facing(id.address.ip())?, 0).into())?,
            id.secret,
            Health::new(rank, world_size, config),
            HostedInit::by(rank as u32, id.address, id.secret),
        )?;
        let hello = Hello {
            protocol_version: PROTOCOL_VERSION,
            rank: rank as u32,
            world_size: world_size as u32,
            address: session.address,
            timeout: config.timeout,
        };
        Joining::new(id, hello, &session.shared).run().map(|()| session)
    }

    /// Makes this rank leave before the exit handlers of a library that has started since, which
    /// may wait for ranks that wait for this one.
    pub fn leave_first_at_exit(&self) {
        shared::install_exit_handler();
    }

    pub fn health(&self) -> &Arc<Health> {
        &self.shared.health
    }

    /// Gives every rank each rank's `value`. One thread at a time may call.
    pub fn exchange(&self, value: Vec<u8>) -> Result<Gathered> {
        self.health().check()?;
        if value.len().saturating_add(32).saturating_mul(self.health().record.world_size)
            > MAX_MESSAGE
        {
            let text = format!(
                "{} bytes per rank exceeds the bootstrap's limit of {} MiB in total",
                value.len(),
                MAX_MESSAGE >> 20
            );
            return Err(self.health().fail(Error::invalid_argument(text)));
        }
        self.health().record.note_exchange();
        self.shared.command(Command::Exchange(value));
        self.shared.wait_for(|inbox| inbox.gathered.take())
    }

    /// As [`exchange`](Self::exchange): each distinct value with its ranks, by the lowest of them.
    pub fn compare<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> Result<Vec<(T, Vec<usize>)>> {
        let gathered =
            self.exchange(postcard::to_stdvec(value).expect("exchanged values are plain data"))?;
        let read = |(bytes, ranks): (&[u8], _)| {
            let ranks: Vec<usize> = Iterator::collect(ranks);
            let unreadable = |_| {
                Error::invalid_argument(format!(
                    "{} made another call at this point",
                    crate::health::name_ranks(&ranks)
                ))
                .with_help(
                    "every rank must create, split and shrink communicators in the same order",
                )
            };
            Ok((postcard::from_bytes(bytes).map_err(unreadable)?, ranks))
        };
        gathered.groups().into_iter().map(read).collect()
    }

    /// A tree over the ranks that share this one's `colour`, ordered by `key`, then by rank.
    pub fn split(&self, colour: Option<u32>, key: i64, config: &Settings) -> Result<Option<Self>> {
        let listener = colour
            .map(|_| Listener::bind((self.address.ip(), 0).into()))
            .transpose()
            .map_err(|error| self.health().fail(error))?;
        let entries =
            self.compare(&(colour, key, listener.as_ref().map(|listener| listener.address)))?;
        let Some(listener) = listener else { return Ok(None) };
        let mut members: Vec<(i64, usize, SocketAddr)> = entries
            .iter()
            .filter(|((theirs, ..), _)| *theirs == colour)
            .filter_map(|((_, key, address), ranks)| Some((*key, *ranks.first()?, (*address)?)))
            .collect();
        members.sort_unstable();
        let rank =
            members.iter().take_while(|member| member.1 != self.health().record.rank).count();
        // A secret of its own keeps out a rank of another communicator that dials a reused port.
        let secret = blake3::keyed_hash(&self.secret, format!("{members:?}").as_bytes()).into();
        let session =
            Self::start(listener, secret, Health::new(rank, members.len(), config), None)?;
        let topology = Topology::new(members.iter().map(|member| member.2).collect());
        session.shared.command(Command::Placement(topology.placement(rank)));
        Ok(Some(session))
    }

    /// The last step of an init, which every rank takes. Each learns where all the others listen,
    /// so that it can find them whichever ranks finish or die.
    pub fn share_addresses(&self) -> Result<()> {
        let spare = Listener::bind((self.ip(), 0).into()).map_err(|it| self.health().fail(it))?;
        // No two are equal, so they come in rank order.
        let all = self.compare(&(self.address, spare.address))?;
        let (of_trees, of_spares) = all.into_iter().map(|(addresses, _)| addresses).unzip();
        self.shared.command(Command::Addresses(of_trees));
        let rank = self.health().record.rank;
        *self.standby.lock() = Some(Standby::new(spare, &self.secret, rank, of_spares));
        Ok(())
    }

    /// The same on all ranks, and different for every session. It does not give the secret away.
    pub fn fingerprint(&self) -> [u8; 32] {
        blake3::derive_key("cclkit fingerprint", &self.secret)
    }

    /// This host's address, as the other ranks reach it.
    pub fn ip(&self) -> IpAddr {
        self.address.ip()
    }

    /// Agrees with the other ranks on who is left, and passes `init` a session over them and the
    /// ranks that are lost. It succeeds only once every rank has been heard in that session. If it
    /// fails because more ranks are lost, it is called again.
    pub fn shrink<T>(
        &self,
        config: &Settings,
        mut init: impl FnMut(Self, Vec<usize>) -> Result<T>,
    ) -> Result<T> {
        let mut standby = self.standby()?.take().ok_or_else(already_shrunk)?;
        let limit = *self.health().timeout.lock();
        let (made, heir) = standby.shrink(limit, config, |tree| {
            let (session, lost) = Self::in_tree(tree, config)?;
            let heir = Arc::clone(&session.standby);
            init(session, lost).map(|made| (made, heir))
        })?;
        *heir.lock() = Some(standby);
        Ok(made)
    }

    /// A session over exactly the ranks that are not `excluded`, and those in order. The others
    /// take no part.
    pub fn exclude(&self, excluded: &[usize], config: &Settings) -> Result<(Self, Vec<usize>)> {
        let (limit, has_failed) = (*self.health().timeout.lock(), self.health().check().is_err());
        let mut standby = self.standby()?;
        let standby = standby.as_mut().ok_or_else(already_shrunk)?;
        Self::in_tree(standby.exclude(excluded, has_failed, limit, config)?, config)
    }

    fn standby(&self) -> Result<MutexGuard<'_, Option<Standby>>> {
        let busy = || Error::invalid_argument("another thread is shrinking this communicator");
        self.standby.try_lock().ok_or_else(busy)
    }

    fn in_tree(tree: NewTree, config: &Settings) -> Result<(Self, Vec<usize>)> {
        let health = Health::new(tree.rank, tree.world_size, config);
        let session = Self::start(tree.listener, tree.secret, health, None)?;
        session.shared.command(Command::Placement(tree.placement));
        Ok((session, tree.lost))
    }

    /// Tells rank `to` of a send, for its [`announced`](Self::announced).
    pub fn announce(&self, to: usize, send: Summary) {
        let from = self.health().record.rank as u32;
        self.shared.command(Command::Spread(Message::Announce { from, to: to as u32, send }));
    }

    /// Waits for the next send that rank `from` announces.
    pub fn announced(&self, from: usize) -> Result<Summary> {
        self.shared.wait_for(|inbox| inbox.announced.get_mut(&from)?.pop_front())
    }

    /// What is known now. With `ask`, the other ranks are asked, and a later call has their answers.
    pub fn senders(&self, ask: bool) -> Senders {
        if ask {
            let rank = self.health().record.rank as u32;
            self.shared.command(Command::Spread(Message::CountSends(rank)));
        }
        self.shared.senders()
    }

    /// Has the monitor look now, so that a failure spreads without delay.
    pub fn wake_monitor(&self) {
        self.shared.waker.wake();
    }
}

fn already_shrunk() -> Error {
    Error::invalid_argument("shrink has been called on this communicator before")
        .with_help("shrink the communicator that it returned; if it failed, this rank is excluded")
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.leave();
    }
}
