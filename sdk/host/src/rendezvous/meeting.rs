//! The meeting point behind a unique id.
//!
//! A rank says hello and hangs up; when all have come, the meeting point calls each one back. So
//! it holds few connections, however many ranks there are.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::link::{End, Link, Secret};
use super::message::{Hello, Message};
use super::roster::Roster;
use super::switchboard::{LinkId, Listener, Switchboard};
use super::{UniqueId, spawn};
use crate::{Error, Result};

/// How long an id that no rank has used stays good.
const UNUSED_TIME: Duration = Duration::from_secs(24 * 3600);
const CALLS_AT_ONCE: usize = 64;

pub(super) fn open(listener: Listener, secret: Secret) -> Result<()> {
    spawn("cclkit-meeting", move || serve(Switchboard::new(secret, Some(listener)))).map(drop)
}

fn serve(mut board: Switchboard) {
    let (mut roster, mut calls) = (Roster::default(), BTreeSet::<LinkId>::new());
    let (unused_until, mut wanted_until) = (Instant::now() + UNUSED_TIME, None);
    while let Some(left) =
        wanted_until.unwrap_or(unused_until).checked_duration_since(Instant::now())
    {
        for (link, arrival) in board.turn(left.min(Duration::from_secs(1)), None) {
            match arrival {
                Ok(Message::Hello(hello)) => {
                    let patience = hello.timeout.min(UNUSED_TIME) + Duration::from_secs(5);
                    wanted_until = wanted_until.max(Some(Instant::now() + patience));
                    board.send(link, &roster.greet(&hello));
                }
                _ => {
                    board.close(link);
                    calls.remove(&link);
                }
            }
        }
        while calls.len() < CALLS_AT_ONCE
            && let Some((address, news)) = roster.next_call()
        {
            // A rank that has gone since its hello is named by the others' first exchange.
            calls.extend(board.dial(address, &news));
        }
        if calls.is_empty() && roster.is_complete() {
            return;
        }
    }
}

pub(super) enum Answer {
    None,
    /// With the ranks that are still missing, if any.
    Heard(Option<String>),
}

/// Says hello once.
pub(super) fn knock(id: &UniqueId, hello: &Hello, limit: Duration) -> Result<Answer> {
    let mut board = Switchboard::new(id.secret, None);
    match Link::connect(id.address, id.secret) {
        Ok(link) => drop(board.open(link, &Message::Hello(hello.clone()))),
        Err(_) if id.may_open_later => return Ok(Answer::None),
        Err(cause) => {
            return Err(Error::unavailable(format!("cannot reach the meeting point at {}: {cause}", id.address))
                .with_help("an id serves one init, while the process that made it lives; across hosts, set CCLKIT_ADDR to an address of rank 0's host that all can reach"));
        }
    }
    let started = Instant::now();
    while let Some(left) = limit.checked_sub(started.elapsed()) {
        match board.turn(left, None).into_iter().next().map(|(_, arrival)| arrival) {
            None => {}
            Some(Ok(Message::Waiting(missing))) => return Ok(Answer::Heard(missing)),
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
    Ok(Answer::None)
}
