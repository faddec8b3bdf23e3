//! The meeting point behind a unique id.
//!
//! A rank says hello and hangs up; when all have come, the meeting point calls each one back. So
//! it holds few connections, however many ranks there are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::link::{End, Secret};
use super::message::{Hello, Message};
use super::switchboard::{LinkId, Listener, Switchboard};
use super::{UniqueId, spawn, tree};
use crate::health::name_ranks;
use crate::{Error, Result};

/// How long an id that no rank has used stays good.
const UNUSED_TIME: Duration = Duration::from_secs(24 * 3600);
const CALLS_AT_ONCE: usize = 64;

pub(super) fn open(listener: Listener, secret: Secret) -> Result<()> {
    let meeting = Meeting {
        board: Switchboard::new(secret, Some(listener)),
        first: None,
        arrived: BTreeMap::new(),
        refusal: None,
    };
    spawn("cclkit-meeting", || meeting.run()).map(drop)
}

struct Meeting {
    board: Switchboard,
    /// The hello that the others must agree with.
    first: Option<Hello>,
    arrived: BTreeMap<u32, SocketAddr>,
    /// Why nobody can be seated.
    refusal: Option<String>,
}

impl Meeting {
    fn run(mut self) {
        let mut closing_time = Instant::now() + UNUSED_TIME;
        let (mut calls, mut called) = (BTreeSet::<LinkId>::new(), BTreeSet::<u32>::new());
        while let Some(left) = closing_time.checked_duration_since(Instant::now()) {
            for (link, arrival) in self.board.turn(left.min(Duration::from_secs(1)), None) {
                match arrival {
                    Ok(Message::Hello(hello)) => {
                        closing_time = Instant::now()
                            + hello.timeout.min(UNUSED_TIME)
                            + Duration::from_secs(5);
                        let answer = self.greet(hello);
                        self.board.send(link, &answer);
                    }
                    _ => {
                        self.board.close(link);
                        calls.remove(&link);
                    }
                }
            }
            if self.refusal.is_none() && !self.is_complete() {
                continue;
            }
            for (&rank, &address) in &self.arrived {
                if calls.len() < CALLS_AT_ONCE && called.insert(rank) {
                    let contact = |other: usize| (other as u32, self.arrived[&(other as u32)]);
                    let seat = || {
                        Message::Seated(
                            tree::parents(rank as usize).into_iter().map(contact).collect(),
                        )
                    };
                    // A rank that has gone since its hello is named by the others' first exchange.
                    calls.extend(
                        self.board.dial(
                            address,
                            &self.refusal.clone().map_or_else(seat, Message::Refused),
                        ),
                    );
                }
            }
            if calls.is_empty() && self.refusal.is_none() {
                return;
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.first.as_ref().is_some_and(|first| self.arrived.len() == first.world_size as usize)
    }

    fn greet(&mut self, hello: Hello) -> Message {
        let first = self.first.get_or_insert_with(|| hello.clone()).clone();
        let (one, other) = (first.rank, hello.rank);
        let differ = |what: &str, theirs: u32, ours: u32| {
            (theirs != ours).then(|| {
                format!(
                    "ranks disagree on {what}: rank {one} has {theirs}, and rank {other} has {ours}"
                )
            })
        };
        let mismatch = differ(
            "the version of cclkit's schedules",
            first.schedule_version,
            hello.schedule_version,
        )
        .or_else(|| differ("the world size", first.world_size, hello.world_size))
        .or_else(|| {
            (hello.rank >= hello.world_size).then(|| format!("rank {other} is out of range"))
        });
        // Once all have come, a latecomer is refused alone.
        if !self.is_complete() {
            self.refusal = self.refusal.take().or(mismatch.clone());
        }
        if let Some(refusal) = self.refusal.clone().or(mismatch) {
            return Message::Refused(refusal);
        }
        if *self.arrived.entry(hello.rank).or_insert(hello.address) != hello.address {
            return Message::Refused(format!(
                "rank {other} has joined already, from another process or thread"
            ));
        }
        let missing = (0..first.world_size).filter(|rank| !self.arrived.contains_key(rank));
        Message::Waiting((!self.is_complete()).then(|| name_ranks(missing)))
    }
}

/// Says hello once. Returns the ranks that are still missing, if the meeting point named any.
pub(super) fn knock(id: &UniqueId, hello: &Hello, limit: Duration) -> Result<Option<String>> {
    let mut board = Switchboard::new(id.secret, None);
    match board.dial(id.address, &Message::Hello(hello.clone())) {
        Ok(_) => {}
        Err(_) if id.may_open_later => return Ok(None),
        Err(cause) => {
            return Err(Error::unavailable(format!("cannot reach the meeting point at {}: {cause}", id.address))
                .with_help("an id serves one init, while the process that made it lives; across hosts, set CCLKIT_ADDR to an address of rank 0's host that all can reach"));
        }
    }
    let started = Instant::now();
    while let Some(left) = limit.checked_sub(started.elapsed()) {
        match board.turn(left, None).into_iter().next().map(|(_, arrival)| arrival) {
            None => {}
            Some(Ok(Message::Waiting(missing))) => return Ok(missing),
            Some(Ok(Message::Refused(reason))) => return Err(Error::invalid_argument(reason)),
            // A crowded meeting point drops connections; the next knock makes up for it.
            Some(Err(End::Closed | End::Silent)) => break,
            Some(_) => {
                return Err(Error::invalid_argument(format!(
                    "{} does not know this id's secret",
                    id.address
                ))
                .with_help("give every rank the same id or CCLKIT_SECRET; another job may hold that address"));
            }
        }
    }
    Ok(None)
}
