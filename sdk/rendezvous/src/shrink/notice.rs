//! Tells a rank that it has been left out, even while it is stopped.
//!
//! A message needs a handshake, which such a rank cannot make. So the notice is only the opening of
//! a connection, under a secret that means nothing else. It waits in the rank's kernel.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::codec::{Codec, Secret};
use crate::message::Contact;
use crate::{random, spawn};

const CONNECT_TIME: Duration = Duration::from_millis(200);
const RETRY_TIME: Duration = Duration::from_secs(1);

pub(super) fn secret(shared: &Secret, rank: u32) -> Secret {
    blake3::keyed_hash(shared, format!("rank {rank} is excluded").as_bytes()).into()
}

/// Notices that cannot be delivered now are tried again, until the result is dropped.
pub(super) fn send(shared: Secret, mut ranks: Vec<Contact>) -> Option<Sender<Infallible>> {
    deliver(&shared, &mut ranks);
    if ranks.is_empty() {
        return None;
    }
    let (wanted, dropped) = mpsc::channel();
    let retry = move || {
        while !ranks.is_empty()
            && dropped.recv_timeout(RETRY_TIME) == Err(RecvTimeoutError::Timeout)
        {
            deliver(&shared, &mut ranks);
        }
    };
    if let Err(error) = spawn("cclkit-notice", retry) {
        cclkit_adaptor::tracing::warn!("telling the lost ranks that they are excluded: {error}");
    }
    Some(wanted)
}

/// Keeps the ranks that cannot be reached.
fn deliver(shared: &Secret, ranks: &mut Vec<Contact>) {
    let mut silent_hosts = BTreeSet::new();
    ranks.retain(|&(rank, address)| {
        if silent_hosts.contains(&address.ip()) {
            return true;
        }
        let has_failed = open(address, secret(shared, rank))
            .is_err_and(|cause| cause.kind() != ErrorKind::ConnectionRefused);
        silent_hosts.extend(has_failed.then(|| address.ip()));
        has_failed
    });
}

fn open(address: SocketAddr, secret: Secret) -> io::Result<()> {
    let opening = Codec::new(secret, random()?, true).outgoing;
    TcpStream::connect_timeout(&address, CONNECT_TIME)?.write_all(&opening)
}
