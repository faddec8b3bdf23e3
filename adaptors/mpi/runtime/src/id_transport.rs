//! How rank 0 hands an id to the other ranks of a job that spans hosts and has MPI.

use std::time::{Duration, Instant};

use cclkit_adaptor::{Error, ErrorKind, Result};
use cclkit_rendezvous::health::Failure;
use cclkit_rendezvous::{IdTransport, UniqueId};

use crate::Mpi;

inventory::submit!(IdTransport(share));

const HELP: &str = "give every rank CCLKIT_ADDR and CCLKIT_SECRET instead";

/// A fresh id, or the reason why rank 0 could not make one. It initialises MPI unless the program has.
fn share(timeout: Duration) -> Result<UniqueId> {
    let started = Instant::now();
    let in_time = || match started.elapsed() < timeout {
        true => Ok(()),
        false => Err(Error::new(
            ErrorKind::Timeout,
            format!("timed out after {timeout:?}: not every rank has joined"),
        )),
    };
    let failed = |error: Error| {
        let help = error.help().map_or(HELP.into(), |help| format!("{help}; or {HELP}"));
        error.context("passing the id through MPI").with_help(help)
    };
    let mpi = Mpi::start(timeout).map_err(failed)?;
    let own = (mpi.rank == 0).then(UniqueId::new);
    let offer = own.as_ref().map(|own| match own {
        Ok(id) => Ok(id.to_bytes().to_vec()),
        Err(error) => Err(Failure::new(Some(0), error)),
    });
    let offer = postcard::to_stdvec(&offer).expect("an offer is plain data");
    let offer = mpi.broadcast(offer, in_time).map_err(failed)?;
    match (own, postcard::from_bytes::<Option<Result<Vec<u8>, Failure>>>(&offer)) {
        (Some(own), _) => own,
        (None, Ok(Some(Ok(id)))) => UniqueId::from_bytes(&id),
        (None, Ok(Some(Err(failure)))) => Err(failure.to_error()),
        (None, _) => Err(failed(
            Error::invalid_argument("rank 0 broadcast something other than cclkit's unique id")
                .with_help("every rank must make the same MPI and cclkit calls in the same order"),
        )),
    }
}
