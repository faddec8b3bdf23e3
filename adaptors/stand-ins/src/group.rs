//! A communicator whose connections are made on first use, as the real libraries' are.

use std::collections::BTreeSet;

use cclkit_adaptor::{DType, Direction, Error, ErrorKind, Result, Transfer};
use cclkit_sim_machine::{Comm, Device, Id, Join, Sharing};
use parking_lot::Mutex;

/// One rank's end of a communicator.
pub struct Group {
    /// Carries the work on streams.
    pub data: Comm,
    /// Carries what the calling thread waits for.
    setup: Comm,
    /// `None` stands for the collectives.
    connected: Mutex<BTreeSet<Option<(usize, Direction)>>>,
}

impl Group {
    /// Blocks until all ranks have joined. Ids that differ only in their first byte are reserved.
    pub fn join(device: &Device, join: Join, sharing: Sharing) -> Result<Self> {
        let data = Comm::join(device, Join { sharing, ..join })?;
        let setup = Comm::join(device, Join { id: Self::sibling(join.id, 1), ..join })?;
        Ok(Self { data, setup, connected: Mutex::default() })
    }

    /// Another id that all holders of `id` agree on.
    pub fn sibling(mut id: Id, which: u8) -> Id {
        id.0[0] ^= which;
        id
    }

    /// Whether two ranks have the same `place`.
    pub fn shares(&self, place: u64) -> Result<bool> {
        let places = self.setup.exchange(&place.to_le_bytes())?;
        Ok(places.iter().collect::<BTreeSet<_>>().len() < places.len())
    }

    /// Whether a call with these transfers, or a collective, would have to wait for peers.
    pub fn must_connect(&self, collective: bool, transfers: &[Transfer]) -> bool {
        let connected = self.connected.lock();
        self.needs(collective, transfers).any(|need| !connected.contains(&need))
    }

    /// Blocks until the peers of each new connection make their own first use of it.
    pub fn connect(&self, collective: bool, transfers: &[Transfer]) -> Result<()> {
        let mut connected = self.connected.lock();
        let new: Vec<_> =
            self.needs(collective, transfers).filter(|&need| connected.insert(need)).collect();
        drop(connected);
        let greetings = new.iter().flatten().map(|&(peer, direction)| match direction {
            Direction::Send => Transfer::send(std::ptr::null(), 0, DType::U8, peer),
            Direction::Recv => Transfer::recv(std::ptr::null_mut(), 0, DType::U8, peer),
        });
        let greetings: Vec<_> = greetings.collect();
        if !greetings.is_empty() {
            self.setup.transfers(&greetings)?.run_now()?;
        }
        if new.contains(&None) { self.meet(b'c') } else { Ok(()) }
    }

    /// Blocks until every rank leaves too.
    pub fn leave(&self) -> Result<()> {
        self.meet(b'l')
    }

    /// Ends this rank's work and waits.
    pub fn abort(&self) {
        self.data.abort();
        self.setup.abort();
    }

    fn meet(&self, purpose: u8) -> Result<()> {
        if self.setup.exchange(&[purpose])?.iter().any(|theirs| theirs != &[purpose]) {
            return Err(Error::new(ErrorKind::Remote, "a rank left while another was connecting"));
        }
        Ok(())
    }

    fn needs(
        &self,
        collective: bool,
        transfers: &[Transfer],
    ) -> impl Iterator<Item = Option<(usize, Direction)>> {
        let remote = transfers.iter().filter(|transfer| transfer.peer != self.data.rank());
        remote
            .map(|transfer| Some((transfer.peer, transfer.direction)))
            .chain(collective.then_some(None))
    }
}
