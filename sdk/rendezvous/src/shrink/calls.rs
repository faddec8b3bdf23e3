//! The short connections of a roll call. A rank holds few at once, however many ranks there are.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::loss::End;
use crate::message::Message;
use crate::poller::{LinkId, Poller};
use crate::{Error, Result};

pub(super) const AT_ONCE: usize = 64;
/// How long an unanswered call may keep another from being made.
const TURN_TIME: Duration = Duration::from_secs(1);
/// A longer gap means that this process was stopped, which must not count against the others.
const LONGEST_STEP: Duration = Duration::from_secs(1);

pub(super) enum Event<T> {
    /// Another rank has called, and waits for an answer.
    Call(LinkId, T),
    Answer(u32, T),
    /// This rank's listener has closed.
    Death(u32),
}

pub(super) struct Calls<'a> {
    pub(super) poller: &'a mut Poller,
    addresses: &'a [SocketAddr],
    /// How long this process has been running, since the first poll.
    pub(super) now: Duration,
    last_poll: Instant,
    /// By the rank that is called.
    open: BTreeMap<u32, LinkId>,
    last_called: BTreeMap<u32, Duration>,
    refused: Vec<u32>,
}

impl<'a> Calls<'a> {
    pub(super) fn new(poller: &'a mut Poller, addresses: &'a [SocketAddr]) -> Self {
        let (now, open, last_called, refused) = Default::default();
        Self { poller, addresses, now, last_poll: Instant::now(), open, last_called, refused }
    }

    /// Keeps up to `at_once` calls open to `ranks`, which are sorted and take turns, and none to any
    /// other. No rank is called twice within `pause`.
    pub(super) fn keep_calling<T: Serialize>(
        &mut self,
        ranks: &[u32],
        (at_once, pause): (usize, Duration),
        say: impl Fn(u32) -> T,
    ) -> Result<()> {
        let age = |rank: &u32| self.last_called.get(rank).map(|&when| self.now - when);
        let is_due =
            |rank: &&u32| !self.open.contains_key(rank) && age(rank).is_none_or(|it| it >= pause);
        let mut due: Vec<u32> = ranks.iter().filter(is_due).copied().collect();
        due.sort_by_key(|rank| self.last_called.get(rank));
        let is_crowded = at_once == AT_ONCE && self.open.len() + due.len() > at_once;
        self.open.retain(|rank, &mut link| {
            let stays =
                ranks.binary_search(rank).is_ok() && !(is_crowded && age(rank) > Some(TURN_TIME));
            if !stays {
                self.poller.close(link);
            }
            stays
        });
        due.truncate(at_once.saturating_sub(self.open.len()));
        due.into_iter().try_for_each(|rank| self.call(rank, &say(rank)))
    }

    /// Hangs up, and lets any rank be called at once.
    pub(super) fn reset(&mut self) {
        std::mem::take(&mut self.open).into_values().for_each(|link| self.poller.close(link));
        self.last_called.clear();
    }

    fn call(&mut self, rank: u32, value: &impl Serialize) -> Result<()> {
        let address = self.addresses[rank as usize];
        self.last_called.insert(rank, self.now);
        match self.poller.dial(address, &Message::Watch) {
            Ok(link) => {
                self.send(link, value);
                self.open.insert(rank, link);
            }
            Err(cause) => match End::of_dial(&cause) {
                Some(end) => self.refused.extend((end == End::Refused).then_some(rank)),
                None => return Err(Error::system(format_args!("connecting to {address}"), cause)),
            },
        }
        Ok(())
    }

    pub(super) fn answer(&mut self, link: LinkId, value: &impl Serialize) {
        self.poller.send(link, &Message::Watch);
        self.send(link, value);
    }

    /// It follows a short message, since a link's first has a low limit.
    fn send(&mut self, link: LinkId, value: &impl Serialize) {
        let bytes = postcard::to_stdvec(value).expect("it is plain data");
        self.poller.send(link, &Message::Relay(bytes));
    }

    pub(super) fn poll<T: DeserializeOwned>(&mut self, limit: Duration) -> Vec<Event<T>> {
        let arrivals = self.poller.poll(limit, None);
        self.now +=
            std::mem::replace(&mut self.last_poll, Instant::now()).elapsed().min(LONGEST_STEP);
        let mut events: Vec<_> = self.refused.drain(..).map(Event::Death).collect();
        for (link, arrival) in arrivals {
            let value = match &arrival {
                Ok(Message::Relay(bytes)) => postcard::from_bytes(bytes).ok(),
                Ok(_) => continue,
                Err(_) => None,
            };
            let Some((&rank, _)) = self.open.iter().find(|(_, open)| **open == link) else {
                events.extend(value.map(|value| Event::Call(link, value)));
                continue;
            };
            self.open.remove(&rank);
            self.poller.close(link);
            events.extend(value.map(|value| Event::Answer(rank, value)));
            // A rank that only hangs up may be between two roll calls. One with another secret
            // has taken the port of the dead.
            if matches!(arrival, Err(End::Refused | End::Unauthenticated)) {
                events.push(Event::Death(rank));
            }
        }
        events
    }
}
