//! How the ranks that are left agree on who they are, without the tree or any one rank.
//!
//! Each rank holds a spare listener, whose address all the others know. Nothing reads it until the
//! rank shrinks. So a call to it is refused if the rank has died or dropped its communicator, and
//! goes unanswered if the rank is stopped, cut off or late. The listener passes on to the new
//! communicator, so that a rank that has gone on is never taken for dead.

mod calls;
mod history;
mod notice;
mod roll_call;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::mpsc::Sender;
use std::time::Duration;

use self::calls::Calls;
use self::history::{History, Ranks, View};
use self::roll_call::{Decision, RollCall, Terms, left_out};
use crate::codec::Secret;
use crate::message::Placement;
use crate::poller::{Listener, Poller};
use crate::{Result, Settings};

/// How often the same ranks try an init. A death fails one, and the race after it may fail another.
const ATTEMPTS: usize = 3;
/// This many of the lowest ranks tell those that are left out.
const NOTIFIERS: usize = 4;

/// What a rank needs for a shrink.
pub(crate) struct Standby {
    /// `None` during a roll call.
    listener: Option<Listener>,
    secret: Secret,
    /// This rank, and each rank's spare listener, as they were before the first shrink.
    rank: u32,
    addresses: Vec<SocketAddr>,
    /// The ranks of the present communicator, by those numbers.
    members: Vec<u32>,
    history: History,
    has_notice: bool,
    notices: Vec<Sender<Infallible>>,
}

/// This rank's place in a new tree.
pub(crate) struct NewTree {
    pub(crate) listener: Listener,
    pub(crate) secret: Secret,
    pub(crate) placement: Placement,
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    /// The ranks of the old communicator that are not in it.
    pub(crate) lost: Vec<usize>,
}

impl Standby {
    pub(crate) fn new(
        listener: Listener,
        session_secret: &Secret,
        rank: usize,
        addresses: Vec<SocketAddr>,
    ) -> Self {
        Self {
            listener: Some(listener),
            secret: blake3::derive_key("cclkit shrink", session_secret),
            rank: rank as u32,
            members: (0..addresses.len() as u32).collect(),
            addresses,
            history: History::default(),
            has_notice: false,
            notices: Vec::new(),
        }
    }

    /// Agrees on the ranks that are left and calls `init`, again if more are lost meanwhile. After
    /// an error this must be dropped, so that the others take the rank for dead.
    pub(crate) fn shrink<T>(
        &mut self,
        limit: Duration,
        config: &Settings,
        mut init: impl FnMut(NewTree) -> Result<T>,
    ) -> Result<T> {
        if self.has_notice {
            return Err(left_out());
        }
        loop {
            let (view, tree) = self.roll_call(None, limit, config)?;
            match init(tree) {
                Ok(made) => {
                    self.notify(&view);
                    self.members.retain(|rank| !view.lost.contains(rank));
                    self.history.confirm(view);
                    return Ok(made);
                }
                Err(error) if self.history.attempts_of(&view) >= ATTEMPTS => return Err(error),
                Err(error) => cclkit_adaptor::tracing::info!("shrinking again, after: {error}"),
            }
        }
    }

    /// Meets exactly the ranks that are not `excluded`. Those are told if the old communicator
    /// `has_failed`, lest one of them shrinks it and goes on alone.
    pub(crate) fn exclude(
        &mut self,
        excluded: &[usize],
        has_failed: bool,
        limit: Duration,
        config: &Settings,
    ) -> Result<NewTree> {
        let mut lost: Ranks = excluded.iter().map(|&rank| self.members[rank]).collect();
        lost.extend((0..self.size()).filter(|rank| self.members.binary_search(rank).is_err()));
        let (view, tree) = self.roll_call(Some(lost), limit, config)?;
        if has_failed {
            self.notify(&view);
        }
        Ok(tree)
    }

    fn size(&self) -> u32 {
        self.addresses.len() as u32
    }

    fn roll_call(
        &mut self,
        excluded: Option<Ranks>,
        limit: Duration,
        config: &Settings,
    ) -> Result<(View, NewTree)> {
        let (rank, size, ends_with) = (self.rank, self.size(), config.ends_with);
        let mut of_list = excluded.clone().map(History::without);
        let history = of_list.as_mut().unwrap_or(&mut self.history);
        let (addresses, members) = (&self.addresses, &self.members);
        let terms = Terms { rank, addresses, members, excluded, limit, ends_with };

        let mut poller = Poller::new(self.secret, self.listener.take());
        poller.admit([self.secret, notice::secret(&self.secret, rank)].into_iter());
        let calls = Calls::new(&mut poller, &self.addresses);
        let outcome = RollCall::new(&terms, calls, size, history).and_then(RollCall::run);
        self.has_notice |= poller.has_seen_other_secret();
        self.listener = poller.into_listener();

        let (Decision { view, nonce, placement, .. }, listener) = outcome?;
        let tree = NewTree {
            listener,
            secret: blake3::keyed_hash(&self.secret, &nonce).into(),
            placement,
            rank: self.rank_in(&view),
            world_size: size as usize - view.lost.len(),
            lost: (0..members.len()).filter(|&old| view.lost.contains(&members[old])).collect(),
        };
        Ok((view, tree))
    }

    fn rank_in(&self, view: &View) -> usize {
        self.rank as usize - view.lost.range(..self.rank).count()
    }

    fn notify(&mut self, view: &View) {
        if self.rank_in(view) < NOTIFIERS {
            let is_out =
                |rank: &&u32| view.lost.contains(rank) && !self.history.dead.contains(rank);
            let ranks = self.members.iter().filter(is_out);
            let contacts = ranks.map(|&rank| (rank, self.addresses[rank as usize])).collect();
            self.notices.extend(notice::send(self.secret, contacts));
        }
    }
}
