//! Finds the ranks that have come to a shrink, and gives each its place in a new tree.
//!
//! A rank that knows of no lower one leads: it calls all the others, and decides once each has
//! answered or died, or when the time is up. The rest keep calling their leader, to see it die.
//!
//! Two ranks may lead at once. That is safe, because a rank takes only one decision in a roll call,
//! and a decision has no effect unless all of its ranks take it and finish an init together.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use cclkit_adaptor::Cancel;
use serde::{Deserialize, Serialize};

use super::calls::{AT_ONCE, Calls, Event};
use super::history::{History, Ranks, View};
use crate::health::{Failure, name_ranks};
use crate::id::random_secret;
use crate::message::Placement;
use crate::poller::Listener;
use crate::registry::Topology;
use crate::{Error, ErrorKind, Result};

const TICK: Duration = Duration::from_millis(10);
/// A rank calls one more at once for each of these that passes with no word from a lower rank.
const WIDENING_TIME: Duration = Duration::from_millis(50);
/// What ranks that are known to be in a roll call get to answer in, before the job's size counts.
const ANSWER_TIME: Duration = Duration::from_secs(2);

pub(super) struct Terms<'a> {
    pub(super) rank: u32,
    /// Each rank's spare listener.
    pub(super) addresses: &'a [SocketAddr],
    /// The ranks of the communicator that is being shrunk.
    pub(super) members: &'a [u32],
    /// The program's own list. With one, no other rank may be missing.
    pub(super) excluded: Option<Ranks>,
    pub(super) limit: Duration,
    pub(super) ends_with: Option<Cancel>,
}

impl Terms<'_> {
    /// Never on the port of a dead rank's spare listener, which would make that rank look silent.
    fn new_listener(&self) -> Result<Listener> {
        let (ip, mut rejected) = (self.addresses[self.rank as usize].ip(), Vec::new());
        loop {
            let listener = Listener::bind((ip, 0).into())?;
            if !self.addresses.contains(&listener.address) {
                return Ok(listener);
            }
            // Held, so that the next one gets another port.
            rejected.push(listener);
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Word {
    Present(Presence),
    /// For the rank whose new tree listens at that address.
    Verdict(SocketAddr, Result<Decision, Failure>),
    Received,
}

#[derive(Clone, Serialize, Deserialize)]
struct Presence {
    rank: u32,
    /// Where its new tree listens. It also tells one of its roll calls from the next.
    address: SocketAddr,
    history: History,
    excluded: Option<Ranks>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Decision {
    pub(super) view: View,
    history: History,
    /// For the new tree's secret.
    pub(super) nonce: [u8; 32],
    pub(super) placement: Placement,
}

pub(super) struct RollCall<'a> {
    terms: &'a Terms<'a>,
    calls: Calls<'a>,
    size: u32,
    history: &'a mut History,
    listener: Listener,
    /// The other ranks, each with its address and when it was last heard.
    present: BTreeMap<u32, (SocketAddr, Duration)>,
    /// One that has passed another list of ranks to exclude.
    dissenter: Option<u32>,
}

pub(super) fn left_out() -> Error {
    Error::new(
        ErrorKind::Remote,
        "this rank is excluded: the other ranks have continued without it",
    )
    .with_help(
        "end this process; it was stopped, disconnected or late while \
             the others shrank the communicator",
    )
}

impl<'a> RollCall<'a> {
    pub(super) fn new(
        terms: &'a Terms<'a>,
        calls: Calls<'a>,
        size: u32,
        history: &'a mut History,
    ) -> Result<Self> {
        let listener = terms.new_listener()?;
        Ok(Self {
            terms,
            calls,
            size,
            history,
            listener,
            present: BTreeMap::new(),
            dissenter: None,
        })
    }

    /// The decision that this rank has taken, and its listener for the new tree.
    pub(super) fn run(mut self) -> Result<(Decision, Listener)> {
        let decision = self.await_decision()?;
        self.history.merge(decision.history.clone());
        Ok((decision, self.listener))
    }

    fn answer_time(&self) -> Duration {
        ANSWER_TIME + Duration::from_millis(10) * self.size
    }

    fn await_decision(&mut self) -> Result<Decision> {
        let (own, limit) = (self.terms.rank, self.terms.limit.max(self.answer_time()));
        let (mut leads_since, mut wait) = (Duration::ZERO, Duration::ZERO);
        loop {
            for event in self.calls.poll(wait) {
                if let Some(verdict) = self.note(event) {
                    return verdict.map_err(|failure| failure.to_error());
                }
            }
            self.check()?;
            self.forget_the_lost(limit)?;
            let (now, presence) = (self.calls.now, self.presence());
            let say = |_| Word::Present(presence.clone());
            // The ranks of a large job call less often, and so do those that have waited long.
            let pause = (now / 8).min(ANSWER_TIME / 4) + TICK + TICK / 5 * self.size;
            wait = TICK;
            if let Some(&leader) = self.present.keys().next().filter(|&&lowest| lowest < own) {
                leads_since = now;
                self.calls.keep_calling(&[leader], (1, pause), say)?;
                continue;
            }
            let (missing, led_for) = (self.missing(), now - leads_since);
            if missing.is_empty() || led_for >= limit || self.dissenter.is_some() {
                // A notice that this rank is out may still be waiting to be read.
                if self.calls.poller.is_quiet() || led_for >= limit + ANSWER_TIME {
                    return self.decide(limit);
                }
                wait = Duration::ZERO;
                continue;
            }
            let widened = 1 + led_for.div_duration_f32(WIDENING_TIME) as usize;
            let at_once = if missing[0] < own { widened.min(AT_ONCE) } else { AT_ONCE };
            self.calls.keep_calling(&missing, (at_once, TICK), say)?;
        }
    }

    fn check(&self) -> Result<()> {
        let has_notice = self.calls.poller.has_seen_other_secret() && self.terms.excluded.is_none();
        if has_notice || self.history.is_lost(self.terms.rank) {
            return Err(left_out());
        }
        self.terms.ends_with.map_or(Ok(()), |cancel| cancel.check())
    }

    fn forget_the_lost(&mut self, limit: Duration) -> Result<()> {
        if self.present.range(..self.terms.rank).any(|(&rank, _)| self.history.is_lost(rank)) {
            // A leader may have told some ranks of a tree before it died. Their init must not wait
            // for this rank, so its listener closes.
            self.listener = self.terms.new_listener()?;
            self.present.clear();
            self.calls.reset();
        }
        let now = self.calls.now;
        self.present
            .retain(|&rank, (_, heard)| now - *heard < limit && !self.history.is_lost(rank));
        Ok(())
    }

    fn missing(&self) -> Vec<u32> {
        let is_known = |rank| self.present.contains_key(&rank) || self.history.is_lost(rank);
        (0..self.size).filter(|&rank| rank != self.terms.rank && !is_known(rank)).collect()
    }

    fn presence(&self) -> Presence {
        Presence {
            rank: self.terms.rank,
            address: self.listener.address,
            history: self.history.clone(),
            excluded: self.terms.excluded.clone(),
        }
    }

    fn note(&mut self, event: Event<Word>) -> Option<Result<Decision, Failure>> {
        match event {
            Event::Call(link, Word::Present(other)) => {
                self.calls.answer(link, &Word::Present(self.presence()));
                self.note_present(other);
            }
            Event::Answer(_, Word::Present(other)) => self.note_present(other),
            Event::Call(link, Word::Verdict(address, verdict)) => {
                self.calls.answer(link, &Word::Received);
                return (address == self.listener.address).then_some(verdict);
            }
            Event::Death(rank) => drop(self.history.dead.insert(rank)),
            Event::Call(..) | Event::Answer(..) => {}
        }
        None
    }

    fn note_present(&mut self, other: Presence) {
        if other.rank >= self.size || self.history.is_lost(other.rank) {
            return;
        }
        if other.excluded == self.terms.excluded {
            self.history.merge(other.history);
        } else if other.history.is_lost(self.terms.rank) {
            // It is in another shrink, which does not need this rank.
            return;
        } else {
            self.dissenter = Some(other.rank);
        }
        self.present.insert(other.rank, (other.address, self.calls.now));
    }

    fn decide(&mut self, limit: Duration) -> Result<Decision> {
        let mut addresses: BTreeMap<u32, SocketAddr> =
            self.present.iter().map(|(&rank, &(address, _))| (rank, address)).collect();
        addresses.insert(self.terms.rank, self.listener.address);
        let present: Ranks = addresses.keys().copied().collect();
        if let Some(error) = self.objection(&present, limit) {
            let failure = Failure::new(None, &error);
            self.announce(|rank| Word::Verdict(addresses[&rank], Err(failure.clone())))?;
            return Err(error);
        }
        let (view, nonce) = (self.history.attempt(self.size, &present), random_secret()?);
        let (topology, history) =
            (Topology::new(addresses.values().copied().collect()), self.history.clone());
        let decision = |rank| Decision {
            view: view.clone(),
            history: history.clone(),
            nonce,
            placement: topology.placement(present.range(..rank).count()),
        };
        self.announce(|rank| Word::Verdict(addresses[&rank], Ok(decision(rank))))?;
        Ok(decision(self.terms.rank))
    }

    /// Why `present` may not go on.
    fn objection(&self, present: &Ranks, limit: Duration) -> Option<Error> {
        let name = |ranks: &Ranks| {
            name_ranks(ranks.iter().filter_map(|rank| self.terms.members.binary_search(rank).ok()))
        };
        if let Some(dissenter) = self.dissenter {
            let both = name(&[self.terms.rank, dissenter].into());
            let error = Error::invalid_argument(format!(
                "cannot shrink the communicator: {both} disagree on the ranks to exclude"
            ));
            return Some(error.with_help("pass the same list on every rank that stays"));
        }
        let Some(excluded) = &self.terms.excluded else {
            let (silent, present) =
                (name(&self.history.rivals(self.size, present)?), name(present));
            let text = format!(
                "no majority: after {limit:?} only {present} had called shrink, and \
                 {silent} may be continuing separately"
            );
            return Some(Error::new(ErrorKind::Timeout, text).with_help(
                "check the network between them, and that every rank calls shrink; then restart the job",
            ));
        };
        let help = "every rank that is not excluded must call shrink; a shrink with no list finds the lost ranks itself";
        let (dead, missing) = (&self.history.dead - excluded, Ranks::from_iter(self.missing()));
        let (kind, text) = match (dead.is_empty(), missing.is_empty()) {
            (true, true) => return None,
            (false, _) => (ErrorKind::Remote, format!("{} died or left", name(&dead))),
            _ => (
                ErrorKind::Timeout,
                format!("timed out after {limit:?}: {} never called shrink", name(&missing)),
            ),
        };
        Some(Error::new(kind, text).with_help(help))
    }

    /// A rank that does not get its word in time makes the init fail, which leads to a new roll call.
    fn announce(&mut self, say: impl Fn(u32) -> Word) -> Result<()> {
        let mut waiting: Vec<u32> = self.present.keys().copied().collect();
        let deadline = self.calls.now + self.answer_time();
        self.calls.reset();
        while !waiting.is_empty() && self.calls.now < deadline {
            self.calls.keep_calling(&waiting, (AT_ONCE, TICK), &say)?;
            for event in self.calls.poll::<Word>(TICK) {
                match event {
                    Event::Answer(rank, _) | Event::Death(rank) => waiting.retain(|&it| it != rank),
                    // Another leader must not wait for this one.
                    Event::Call(link, Word::Verdict(..)) => {
                        self.calls.answer(link, &Word::Received)
                    }
                    Event::Call(..) => {}
                }
            }
        }
        Ok(())
    }
}
