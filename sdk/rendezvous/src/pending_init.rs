//! The root server's state for one unique id.
//!
//! A rank says hello and hangs up; when all have come, the server calls each one back. Meanwhile
//! it watches a few at a time, in turn. So it holds few connections, however many ranks there are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::codec::Secret;
use super::loss;
use super::loss::End;
use super::message::{Contact, Hello, Message, PROTOCOL_VERSION};
use super::poller::{LinkId, Poller};
use super::registry::Registry;
use crate::Error;
use crate::health::Failure;

/// How long an id that no rank has used stays good.
const UNUSED_TIME: Duration = Duration::from_secs(24 * 3600);
/// How long the server tries again while it has no descriptor, port or memory for a call.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(5);
const CALLS_AT_ONCE: usize = 64;
/// Watching starts, or moves on to other ranks, once none has arrived for this long.
pub(crate) const WATCH_TIME: Duration = Duration::from_millis(100);

pub(crate) struct PendingInit {
    /// The rank in this process, whose end would also be the root server's.
    pub(crate) root_process: Option<u32>,
    registry: Registry,
    opened: Instant,
    wanted_until: Option<Instant>,
    calls: BTreeSet<LinkId>,
    watches: BTreeMap<LinkId, Contact>,
    next_watch: Option<Instant>,
    last_watched: u32,
    /// Since when this process has lacked the means to dial.
    stalled: Option<Instant>,
}

impl PendingInit {
    pub(crate) fn new() -> Self {
        Self {
            root_process: None,
            registry: Registry::default(),
            opened: Instant::now(),
            wanted_until: None,
            calls: BTreeSet::new(),
            watches: BTreeMap::new(),
            next_watch: None,
            last_watched: 0,
            stalled: None,
        }
    }

    pub(crate) fn is_used(&self) -> bool {
        self.wanted_until.is_some()
    }

    /// Whether some rank has yet to get its place, or to hear why there is none.
    pub(crate) fn has_replies(&self) -> bool {
        !self.calls.is_empty() || self.registry.has_calls()
    }

    pub(crate) fn has_dialled(&self, link: LinkId) -> bool {
        self.calls.contains(&link) || self.watches.contains_key(&link)
    }

    pub(crate) fn receive(
        &mut self,
        poller: &mut Poller,
        link: LinkId,
        arrival: Result<Message, End>,
    ) {
        match (arrival, self.watches.remove(&link)) {
            (Ok(Message::Hello(hello)), None) => return self.register(poller, link, &hello),
            (Ok(Message::Withdraw(contact, failure)), None) => self.registry.fail(contact, failure),
            (Ok(Message::Failure(failure)), Some(contact)) => self.registry.fail(contact, failure),
            (Err(end), Some(contact)) => self.lose(contact, Some(end)),
            // A rank that has gone by the time of its call is missed by its neighbours in the tree.
            _ => {}
        }
        self.calls.remove(&link);
        poller.close(link);
    }

    fn register(&mut self, poller: &mut Poller, link: LinkId, hello: &Hello) {
        let limit = hello.timeout.min(UNUSED_TIME) + Duration::from_secs(5);
        self.wanted_until = self.wanted_until.max(Some(Instant::now() + limit));
        let before = self.registry.arrivals();
        let answer = self.registry.register(hello);
        // Another version could read neither a watch nor this message.
        if hello.protocol_version == PROTOCOL_VERSION {
            if self.registry.arrivals() > before {
                self.next_watch = Some(Instant::now() + WATCH_TIME);
            }
            self.root_process.inspect(|&rank| poller.send(link, &Message::HostedBy(rank)));
        }
        poller.send(link, &answer);
    }

    fn lose(&mut self, contact: Contact, end: Option<End>) {
        if let Some(failure) = end.and_then(|end| loss::of_watched(contact, end)) {
            self.registry.fail(contact, failure);
        }
    }

    /// Makes the calls that are due. Returns whether the init goes on.
    pub(crate) fn advance(&mut self, poller: &mut Poller, secret: Secret, now: Instant) -> bool {
        if self.registry.is_gathering() && self.next_watch.is_some_and(|due| due <= now) {
            self.next_watch = Some(now + WATCH_TIME);
            self.watch(poller, secret);
        }
        if !self.registry.is_gathering() {
            self.stop_watching(poller);
        }
        self.call_back(poller, secret, now);
        // One that has failed stays, to tell the ranks that come late.
        let goes_on = now < self.wanted_until.unwrap_or(self.opened + UNUSED_TIME)
            && (self.has_replies() || !self.registry.is_complete());
        if !goes_on {
            self.stop_watching(poller);
            self.calls.iter().for_each(|&link| poller.close(link));
        }
        goes_on
    }

    fn call_back(&mut self, poller: &mut Poller, secret: Secret, now: Instant) {
        while self.calls.len() < CALLS_AT_ONCE
            && let Some(((rank, address), reply)) = self.registry.next_call()
        {
            match poller.dial_with(secret, address, &reply) {
                Err(cause) if End::of_dial(&cause).is_none() => {
                    self.registry.call_again(rank);
                    if now - *self.stalled.get_or_insert(now) >= STALL_TIME {
                        let calling =
                            format_args!("the root server cannot connect back to rank {rank}");
                        self.give_up(&Error::system(calling, cause));
                    }
                    return;
                }
                dialled => self.calls.extend(dialled),
            }
            self.stalled = None;
        }
    }

    /// It says so here as well, since the ranks may never be reached.
    fn give_up(&mut self, error: &Error) {
        if self.registry.fail_all(Failure::new(None, error), None) {
            cclkit_adaptor::tracing::warn!("{error}");
        }
    }

    fn watch(&mut self, poller: &mut Poller, secret: Secret) {
        if self.registry.arrivals() > CALLS_AT_ONCE {
            self.stop_watching(poller);
        }
        let next = self.registry.arrived_after(self.last_watched).take(CALLS_AT_ONCE);
        for contact @ (rank, address) in next.collect::<Vec<_>>() {
            self.last_watched = rank;
            if !self.watches.values().any(|watched| *watched == contact) {
                match poller.dial_with(secret, address, &Message::Watch) {
                    Ok(link) => drop(self.watches.insert(link, contact)),
                    Err(cause) => self.lose(contact, End::of_dial(&cause)),
                }
            }
        }
    }

    fn stop_watching(&mut self, poller: &mut Poller) {
        std::mem::take(&mut self.watches).into_keys().for_each(|link| poller.close(link));
    }
}
