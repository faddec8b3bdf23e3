//! What ranks and the root server say to each other.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Gathered;
use crate::health::{Failure, Report, Summary};

/// Ranks whose messages or whose host's schedules differ are refused at init.
pub(crate) const PROTOCOL_VERSION: u32 = 4;

/// A rank, and where it listens.
pub(crate) type Contact = (u32, SocketAddr);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// To the root server, until placed. It stays first, so that every version can read it.
    Hello(Hello),
    /// From the root server: why this rank cannot join.
    Refused(String),
    /// From the root server: who has not come yet, in words.
    Waiting(Option<String>),
    /// From the root server, once all have come: this rank's place.
    Placed(Placement),
    /// To a parent, from this rank.
    Attach(u32),
    Attached,
    /// To a neighbour: the [`Placement::local_ranks`] of this rank.
    LocalRanks(String),
    /// A subtree's part of an exchange.
    Up(Gathered),
    /// The whole of an exchange.
    Down(Gathered),
    /// The rest goes to every rank.
    Failure(Failure),
    /// A rank has timed out, and wants reports.
    Query,
    /// The answer to a query, or a leave message.
    Report(Report),
    /// In checked mode: a send that is about to be made.
    Announce {
        from: u32,
        to: u32,
        send: Summary,
    },
    /// On a control channel or in a shrink: a value of its own.
    Relay(Vec<u8>),
    /// From the root server, before its answer: the rank whose process it is in.
    HostedBy(u32),
    /// To the root server: this rank has stopped waiting for its place.
    Withdraw(Contact, Failure),
    /// To a rank that has no place in the tree yet: it keeps the link, so that its end is seen.
    Watch,
    /// To a neighbour: another communicator of this process has failed, and how.
    FailedElsewhere(String),
    /// To every rank: this one asks how many sends each has made to it.
    CountSends(u32),
    /// The answer.
    SendCount {
        from: u32,
        to: u32,
        count: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// The rank's parent, and then its substitutes.
    pub(crate) parents: Vec<Contact>,
    /// Those that will attach to it.
    pub(crate) children: Vec<Contact>,
    /// The ranks on its host, in words, for its neighbours to name if the host vanishes.
    pub(crate) local_ranks: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// Ranks whose messages or schedules differ cannot work together.
    pub(crate) protocol_version: u32,
    pub(crate) rank: u32,
    pub(crate) world_size: u32,
    /// Also tells a rank that asks again from a second one with its number.
    pub(crate) address: SocketAddr,
    pub(crate) timeout: Duration,
}
