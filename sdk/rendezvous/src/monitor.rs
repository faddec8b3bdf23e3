//! The thread behind each communicator. It serves the rank's place in the tree, passes on word of
//! deaths, departures and failures, and runs the watchdog.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::children::Children;
use super::loss::End;
use super::message::{Contact, Message, Placement};
use super::pending_init::WATCH_TIME;
use super::poller::{LinkId, Poller};
use super::shared::{Command, IS_MONITOR, Shared};
use super::{Gathered, loss, tree};
use crate::Error;
use crate::health::{Failure, Report, Watchdog, waits_on_departed};

/// How long a leave message may take to reach the neighbours.
const LEAVE_TIME: Duration = Duration::from_secs(1);
/// How long another host may not answer, where the time-out allows that much.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// In a larger job a leave message travels on only if it came earlier in the calls than all before it.
const ALL_LEAVES_UP_TO: usize = 256;
/// A rank that ends this soon after another of its communicators has failed ends because of that.
const CAUSE_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Monitor {
    shared: Arc<Shared>,
    poller: Poller,
    watchdog: Watchdog,
    /// At the other end of each link of the tree.
    neighbours: BTreeMap<LinkId, Neighbour>,
    /// The ranks on this host, once this one has its place.
    local_ranks: Option<String>,
    parent: Option<Parent>,
    children: Children,
    /// The links of those who watch this rank until it has its place.
    watchers: BTreeSet<LinkId>,
    flushes: Vec<Sender<Infallible>>,
    /// Those to turn to when the parent has finished.
    substitutes: VecDeque<Contact>,
    /// The current exchange: what has come so far, and from how many (this rank and its children).
    gathering: (Gathered, usize),
    failure_spread: bool,
    query_answered: bool,
}

struct Neighbour {
    rank: u32,
    local_ranks: Option<String>,
    failed_elsewhere: Option<(String, Instant)>,
}

struct Parent {
    link: LinkId,
    rank: u32,
    address: SocketAddr,
    answered: bool,
}

impl Monitor {
    pub(crate) fn new(shared: Arc<Shared>, poller: Poller) -> Self {
        Self {
            watchdog: Watchdog::new(Arc::clone(&shared.health)),
            shared,
            poller,
            neighbours: BTreeMap::new(),
            local_ranks: None,
            parent: None,
            children: Children::default(),
            watchers: BTreeSet::new(),
            flushes: Vec::new(),
            substitutes: VecDeque::new(),
            gathering: Default::default(),
            failure_spread: false,
            query_answered: false,
        }
    }

    fn rank(&self) -> usize {
        self.shared.health.record.rank
    }

    fn world_size(&self) -> usize {
        self.shared.health.record.world_size
    }

    pub(crate) fn run(mut self, commands: &Receiver<Command>) {
        IS_MONITOR.set(true);
        // The ranks of a large job look less often, since many of them may share a machine.
        let period =
            Duration::from_millis(self.world_size().min(1000) as u64).max(Watchdog::PERIOD);
        loop {
            let pause = if self.children.are_awaited() { WATCH_TIME } else { period };
            for (link, arrival) in self.poller.poll(pause, Some(&self.shared.waker)) {
                match arrival {
                    Ok(message) => self.receive(link, message),
                    Err(end) => self.lose(link, end),
                }
            }
            for command in commands.try_iter() {
                match command {
                    Command::Placement(placement) => self.place(placement),
                    Command::Addresses(all) => self.add_last_resorts(&all),
                    Command::Exchange(value) => self.gather(Gathered::of(self.rank(), value)),
                    Command::Spread(message) => self.spread(&message, None),
                    Command::Flush(done) => self.flushes.push(done),
                    Command::Leave => return self.leave(),
                }
            }
            if let Some(failure) = self.children.watch(&mut self.poller) {
                self.shared.health.fail_with(failure);
            }
            self.check_departed();
            if self.watchdog.tick() {
                self.query(None);
            }
            self.spread_failure(None);
            if !self.failure_spread || self.has_all_neighbours() {
                self.flushes.clear();
            }
        }
    }

    /// Whether the tree has formed around this rank, so that what it spreads is written at once.
    fn has_all_neighbours(&self) -> bool {
        let is_awaited = |parent: &Parent| !parent.answered && self.is_first_parent(parent.rank);
        !self.children.are_awaited() && !self.parent.as_ref().is_some_and(is_awaited)
    }

    /// A rank that asks also answers: its query stops where it meets that of another.
    fn query(&mut self, from: Option<LinkId>) {
        if !std::mem::replace(&mut self.query_answered, true) {
            self.spread(&Message::Query, from);
            self.spread(&Message::Report(self.shared.health.record.report()), None);
        }
    }

    fn receive(&mut self, link: LinkId, message: Message) {
        match message {
            Message::Placed(placement) => {
                self.place(placement);
                self.poller.close(link);
            }
            Message::Refused(reason) => {
                self.shared.health.fail(Error::invalid_argument(reason));
                self.poller.close(link);
            }
            Message::Attach(rank) => {
                self.children.note_attached(rank, &mut self.poller);
                self.poller.send(link, &Message::Attached);
                self.add_neighbour(link, rank);
            }
            Message::Watch => {
                self.watchers.insert(link);
                self.repeat_failure(link);
            }
            Message::Attached => {
                self.parent.iter_mut().for_each(|parent| parent.answered |= parent.link == link)
            }
            Message::LocalRanks(ranks) => {
                if let Some(neighbour) = self.neighbours.get_mut(&link) {
                    neighbour.local_ranks = Some(ranks);
                }
            }
            Message::Up(part) => self.gather(part),
            Message::Down(whole) => self.deliver(whole),
            Message::Failure(failure) => {
                self.shared.health.fail_with(failure);
                self.spread_failure(Some(link));
                if !self.neighbours.contains_key(&link) {
                    self.children.note_failed(link);
                    self.poller.close(link);
                }
            }
            Message::FailedElsewhere(text) => {
                if let Some(neighbour) = self.neighbours.get_mut(&link) {
                    neighbour.failed_elsewhere = Some((text, Instant::now()));
                }
            }
            Message::Query => self.query(Some(link)),
            Message::Report(report) => self.note_report(link, report),
            Message::Announce { from, to, send } if to as usize == self.rank() => {
                self.shared.post(|inbox| {
                    inbox.announced.entry(from as usize).or_default().push_back(send)
                });
            }
            Message::CountSends(to) => {
                self.spread(&message, Some(link));
                let (from, report) = (self.rank() as u32, self.shared.health.record.report());
                if let count @ 1.. = report.sends_to(to) {
                    self.poller.send(link, &Message::SendCount { from, to, count });
                }
            }
            Message::SendCount { from, to, count } if to as usize == self.rank() => {
                self.note_sends(from, count, false);
            }
            Message::Announce { .. } | Message::SendCount { .. } => {
                self.spread(&message, Some(link));
            }
            Message::Hello(_)
            | Message::Waiting(_)
            | Message::HostedBy(_)
            | Message::Withdraw(..)
            | Message::Relay(_) => self.poller.close(link),
        }
    }

    fn place(&mut self, placement: Placement) {
        // Children may have attached already.
        self.spread(&Message::LocalRanks(placement.local_ranks.clone()), None);
        (self.substitutes, self.local_ranks) =
            (placement.parents.into(), Some(placement.local_ranks));
        self.children.expect(placement.children);
        self.attach();
        self.shared.post(|inbox| inbox.placed = true);
    }

    fn add_last_resorts(&mut self, addresses: &[SocketAddr]) {
        let ranks = tree::last_resorts(self.rank());
        self.substitutes.extend(ranks.map(|rank| (rank as u32, addresses[rank])));
        if self.parent.is_none() {
            self.attach();
        }
    }

    /// Attaches to the first of the substitutes that is still there. With none, this rank is the top.
    fn attach(&mut self) {
        self.parent = None;
        while let Some((rank, address)) = self.substitutes.pop_front() {
            match self.poller.dial(address, &Message::Attach(self.rank() as u32)) {
                Ok(link) => {
                    self.add_neighbour(link, rank);
                    self.parent = Some(Parent { link, rank, address, answered: false });
                    return;
                }
                Err(cause) if self.is_first_parent(rank) => match End::of_dial(&cause) {
                    Some(End::Refused) => self.fail(format!("rank {rank} died during init")),
                    Some(_) => {
                        self.fail(format!("rank {rank} cannot be reached at {address}: {cause}"))
                    }
                    None => {
                        let calling = format_args!("connecting to rank {rank} at {address}");
                        self.shared.health.fail(Error::system(calling, cause));
                    }
                },
                Err(_) => {}
            }
        }
    }

    fn add_neighbour(&mut self, link: LinkId, rank: u32) {
        self.neighbours.insert(link, Neighbour { rank, local_ranks: None, failed_elsewhere: None });
        if let Some(ranks) = self.local_ranks.clone() {
            self.poller.send(link, &Message::LocalRanks(ranks));
        }
        self.poller.watch_host(link, (*self.shared.health.timeout.lock() / 2).min(LONGEST_SILENCE));
        self.repeat_failure(link);
    }

    /// For a link that has come since the failure.
    fn repeat_failure(&mut self, link: LinkId) {
        if let Some(failure) = self.shared.health.failure() {
            self.poller.send(link, &Message::Failure(failure.clone()));
        }
    }

    fn is_first_parent(&self, rank: u32) -> bool {
        tree::parent(self.rank()) == Some(rank as usize)
    }

    /// A link ended with no leave message.
    fn lose(&mut self, link: LinkId, end: End) {
        self.watchers.remove(&link);
        if let Some(failure) = self.children.note_end(link, end) {
            self.shared.health.fail_with(failure);
        }
        let Some(neighbour) = self.neighbours.remove(&link) else { return };
        let Neighbour { rank, local_ranks, failed_elsewhere } = neighbour;
        let parent = self.parent.take_if(|parent| parent.link == link);
        match (end, &parent) {
            // A substitute that hangs up before it answers was only on its way out.
            (_, Some(Parent { answered: false, .. })) if !self.is_first_parent(rank) => {}
            (End::Silent, Some(Parent { answered: false, address, .. })) => {
                self.fail(format!("rank {rank} cannot be reached at {address}"));
            }
            (End::Silent, _) => self.lose_host(&local_ranks.unwrap_or(format!("rank {rank}"))),
            (End::Refused, _) => self.fail(format!("rank {rank} died during init")),
            (End::Closed | End::Unauthenticated, _) => self.fail(match failed_elsewhere {
                Some((cause, since)) if since.elapsed() < CAUSE_TIME => {
                    format!("rank {rank} ended after its communicator {cause}")
                }
                _ => format!("rank {rank} died: its connection closed unexpectedly"),
            }),
        }
        if let Some(parent) = parent {
            if end == End::Silent {
                self.substitutes.retain(|(_, address)| address.ip() != parent.address.ip());
            }
            self.attach();
        }
    }

    fn lose_host(&self, ranks: &str) {
        let text = format!("lost {ranks}: that host no longer answers rank {}", self.rank());
        self.shared.health.fail_with(loss::of_host(text));
    }

    fn fail(&self, text: String) {
        self.shared.health.fail_with(loss::of_rank(text));
    }

    fn note_report(&mut self, link: LinkId, report: Report) {
        let mut departed = self.watchdog.reports.values().filter(|earlier| earlier.left);
        if !report.left
            || self.world_size() <= ALL_LEAVES_UP_TO
            || departed.all(|earlier| report.collectives < earlier.collectives)
        {
            self.spread(&Message::Report(report.clone()), Some(link));
        }
        if report.left && self.neighbours.get(&link).is_some_and(|next| next.rank == report.rank) {
            self.neighbours.remove(&link);
            self.poller.close(link);
            if self.parent.as_ref().is_some_and(|parent| parent.link == link) {
                self.attach();
            }
        }
        self.note_sends(report.rank, report.sends_to(self.rank() as u32), report.left);
        self.watchdog.reports.insert(report.rank, report);
    }

    fn note_sends(&self, from: u32, count: u64, has_left: bool) {
        self.shared.post(|inbox| {
            let known = inbox.senders.entry(from as usize).or_default();
            *known = (count.max(known.0), has_left || known.1);
        });
    }

    fn check_departed(&self) {
        let mut departed = self.watchdog.reports.values().filter(|report| report.left).peekable();
        if departed.peek().is_some() && self.shared.health.check().is_ok() {
            let own = self.shared.health.record.report();
            if let Some(error) = departed.find_map(|report| waits_on_departed(&own, report)) {
                self.shared.health.fail_with(Failure::new(None, &error));
            }
        }
    }

    fn gather(&mut self, part: Gathered) {
        self.gathering.0.merge(part);
        self.gathering.1 += 1;
        if self.gathering.1 <= tree::children(self.rank(), self.world_size()).len() {
            return;
        }
        let (subtree, _) = std::mem::take(&mut self.gathering);
        match &self.parent {
            Some(parent) if self.is_first_parent(parent.rank) => {
                self.poller.send(parent.link, &Message::Up(subtree))
            }
            None if self.rank() == 0 => self.deliver(subtree),
            // The parent has left, so this exchange cannot end, as `check_departed` will say.
            _ => {}
        }
    }

    fn deliver(&mut self, whole: Gathered) {
        self.spread(&Message::Down(whole.clone()), self.parent.as_ref().map(|parent| parent.link));
        self.shared.post(|inbox| inbox.gathered = Some(whole));
    }

    fn spread(&mut self, message: &Message, except: Option<LinkId>) {
        for &link in self.neighbours.keys().filter(|&&link| Some(link) != except) {
            self.poller.send(link, message);
        }
    }

    fn spread_failure(&mut self, except: Option<LinkId>) {
        if let Some(failure) =
            self.shared.health.failure().filter(|_| !self.failure_spread).cloned()
        {
            self.failure_spread = true;
            let failure = Message::Failure(failure);
            self.spread(&failure, except);
            self.watchers.iter().for_each(|&link| self.poller.send(link, &failure));
            self.shared.post(|_| {});
        }
    }

    fn leave(mut self) {
        self.spread_failure(None);
        let mut last = self.shared.health.record.report();
        last.left = true;
        self.spread(&Message::Report(last), None);
        self.poller.close_all(|link| self.neighbours.contains_key(&link), LEAVE_TIME);
    }
}
