//! What ranks compare: their adaptors and capabilities at init, and in checked mode every call.

use serde::{Deserialize, Serialize};

use crate::{
    AllToAllV, Call, Capabilities, Config, Device, Direction, Error, Op, Result, Transfer,
};
use cclkit_rendezvous::Session;
use cclkit_rendezvous::health::{Failure, Summary, name_ranks};

/// What a rank brings to init, or why it cannot take part.
type Entry = Result<Offer, Failure>;

#[derive(Serialize, Deserialize)]
struct Offer {
    adaptor: String,
    strict: bool,
    check: bool,
    capabilities: Vec<u32>,
}

/// What all ranks can do, and the settings that they then share.
pub(super) fn agree(
    session: &Session,
    device: &Device,
    config: &Config,
) -> Result<(Capabilities, Config)> {
    let (name, own) = (device.adaptor().name(), device.capabilities());
    let offer = Offer {
        adaptor: name.into(),
        strict: config.strict,
        check: config.check,
        capabilities: own.to_words(),
    };
    let (mut agreed, mut config) = (own.clone(), config.clone());
    for (entry, ranks) in session.compare::<Entry>(&Ok(offer))? {
        let offer = entry.map_err(|failure| failure.to_error())?;
        if offer.adaptor != name {
            let (rank, theirs) = (session.health().record.rank, offer.adaptor);
            return Err(Error::invalid_argument(format!(
                "ranks disagree on the adaptor: {name:?} on rank {rank}, but {theirs:?} on {}",
                name_ranks(ranks)
            ))
            .with_help("give every rank the same CCLKIT_ADAPTOR"));
        }
        agreed = agreed.intersection(&Capabilities::from_words(&offer.capabilities));
        config.strict |= offer.strict;
        config.check |= offer.check;
    }
    match session.health().record.world_size {
        ranks if agreed.supports_world_size(ranks) => Ok((agreed, config)),
        ranks => {
            let most = agreed
                .max_world_size()
                .filter(|&most| ranks > most)
                .map(|most| format!("; its limit is {most}"));
            Err(Error::unsupported(format!(
                "the adaptor cannot make a communicator of {ranks} ranks{}",
                most.unwrap_or_default()
            )))
        }
    }
}

/// Takes this rank's part in [`agree`], only to give the others `error`, which it returns.
pub(super) fn refuse(session: &Session, error: Error) -> Error {
    let _ =
        session.compare::<Entry>(&Err(Failure::new(Some(session.health().record.rank), &error)));
    error
}

/// The first field in which two calls differ, with both values.
fn difference(one: Summary, other: Summary) -> Option<(&'static str, String, String)> {
    let mut pairs = one.fields().into_iter().zip(other.fields());
    pairs
        .find(|(ours, theirs)| ours != theirs)
        .map(|((field, ours), (_, theirs))| (field, ours, theirs))
}

/// Gives every rank the same error if any has made another call.
pub(super) fn compare_calls(session: &Session, own: Summary) -> Result<()> {
    let mut groups = session.compare(&own)?;
    // The odd ones out are those who differ from the most.
    groups.sort_by_key(|(_, ranks)| std::cmp::Reverse(ranks.len()));
    let [(usual, most), (odd, few), ..] = &groups[..] else { return Ok(()) };
    let (field, odd_value, usual_value) =
        difference(*odd, *usual).unwrap_or(("call", odd.to_string(), usual.to_string()));
    let text = format!(
        "ranks disagree on {field}: {odd_value} on {}, but {usual_value} on {}, in {usual}",
        name_ranks(few),
        name_ranks(most)
    );
    Err(Error::invalid_argument(text).with_help(
        "every rank must make the same calls in the same order; no data was transferred",
    ))
}

pub(super) fn compare_blocks(session: &Session, call: &AllToAllV<'_>) -> Result<()> {
    let groups = session.compare(&(call.send_counts.to_vec(), call.recv_counts.to_vec()))?;
    let ranks =
        || groups.iter().flat_map(|(counts, ranks)| ranks.iter().map(move |&rank| (rank, counts)));
    for (from, (sent, _)) in ranks() {
        for (to, (_, expected)) in ranks() {
            if let (Some(sent), Some(expected)) = (sent.get(to), expected.get(from))
                && sent != expected
            {
                let text = format!(
                    "ranks disagree on count: rank {from} sends {sent} elements to rank {to}, which expects {expected}"
                );
                return Err(Error::invalid_argument(text));
            }
        }
    }
    Ok(())
}

/// Compares each receive with the send that it will match. Only receivers wait.
pub(super) fn compare_transfers(session: &Session, transfers: &[Transfer]) -> Result<()> {
    let rank = session.health().record.rank;
    let summary =
        |transfer: &Transfer| Summary::new(Call::Send, transfer.dtype, Op::Sum, 0, transfer.count);
    let going = |direction| {
        transfers
            .iter()
            .filter(move |transfer| transfer.direction == direction && transfer.peer != rank)
    };
    going(Direction::Send).for_each(|send| session.announce(send.peer, summary(send)));
    for recv in going(Direction::Recv) {
        if let Some((field, sent, expected)) =
            difference(session.announced(recv.peer)?, summary(recv))
        {
            let text = format!(
                "ranks disagree on {field}: rank {} sends {sent}, but rank {rank} expects {expected}",
                recv.peer
            );
            return Err(Error::invalid_argument(text));
        }
    }
    Ok(())
}
