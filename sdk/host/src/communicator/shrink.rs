//! Going on with fewer ranks. The adaptor sees only an abort and another `init`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use cclkit_rendezvous::Session;

use super::{Communicator, FAILED_DROP_TIME, checks};
use crate::{Config, Error, ErrorKind, Result, deferred};

impl Communicator {
    /// A new communicator over the ranks that are still there, in their old order. Every rank that
    /// is to go on calls this once, usually after an error. It ends this communicator on all ranks.
    ///
    /// A rank that has died or dropped the communicator is left out at once. For any other, the
    /// ranks wait up to [`timeout`](Self::timeout), and then go on only if they outnumber those
    /// that have not come. A rank that gets an error here is out for good.
    ///
    /// The ranks may have stopped at different calls. Use new streams afterwards, and write again
    /// the buffers of calls that had not finished.
    ///
    /// ```no_run
    /// # use cclkit_host as cclkit;
    /// # fn step(_: &cclkit::Communicator) -> cclkit::Result<()> { Ok(()) }
    /// # fn train(mut comm: cclkit::Communicator) -> cclkit::Result<()> {
    /// while let Err(error) = step(&comm) {
    ///     comm = comm.shrink(comm.config())?;
    ///     eprintln!("going on without ranks {:?}, after: {error}", comm.lost_ranks());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn shrink(&self, config: &Config) -> Result<Self> {
        self.device().adaptor().check_options(&config.options)?;
        self.fail(
            Error::new(ErrorKind::Cancelled, "the communicator is being shrunk")
                .with_help("use the communicator that shrink returns"),
        );
        self.wait_for_failed_work();
        let init = |session, lost| self.successor(session, lost, config);
        let shrunk = self.parts().session.shrink(&config.of_session(), init);
        shrunk.map_err(|error| error.context("shrink"))
    }

    /// A new communicator over exactly the ranks that are not `excluded`, in their old order, as
    /// `ncclCommShrink` makes it. Only those ranks call this, each with the same list.
    ///
    /// This communicator may have failed. If it has not, it stays usable.
    pub fn shrink_without(&self, excluded: &[usize], config: &Config) -> Result<Self> {
        self.check_excluded(excluded)?;
        self.wait_for_failed_work();
        let session = self.parts().session.exclude(excluded, &config.of_session());
        let shrunk = session.and_then(|(session, lost)| self.successor(session, lost, config));
        shrunk.map_err(|error| error.context("shrink"))
    }

    /// For a bridge, which must refuse a wrong list before it aborts.
    #[doc(hidden)]
    pub fn check_excluded(&self, excluded: &[usize]) -> Result<()> {
        for &rank in excluded {
            checks::rank_in_range("the excluded rank", rank, self.world_size())?;
        }
        if excluded.contains(&self.rank()) {
            let text = format!("rank {} is among the excluded ranks", self.rank());
            return Err(
                Error::invalid_argument(text).with_help("only the ranks that stay call shrink")
            );
        }
        Ok(())
    }

    /// The ranks that the shrink which made this communicator left out, by their numbers in the one
    /// that was shrunk. It is empty for any other communicator.
    pub fn lost_ranks(&self) -> &[usize] {
        self.0.lost_ranks.get().map_or(&[], Vec::as_slice)
    }

    /// For the bridges: the same on all ranks, and different for every communicator.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> [u8; 32] {
        self.parts().session.fingerprint()
    }

    /// For the bridges: this host's address, as the other ranks reach it.
    #[doc(hidden)]
    pub fn own_ip(&self) -> IpAddr {
        self.parts().session.ip()
    }

    /// For the bridges too: gives the work of a failed communicator a short time to end, so that
    /// the program can use its buffers again.
    #[doc(hidden)]
    pub fn wait_for_failed_work(&self) {
        let (health, deadline) = (&self.0.health, Instant::now() + FAILED_DROP_TIME);
        if health.check().is_err() && health.wait_for_abort(FAILED_DROP_TIME).is_ok() {
            let lanes = self.parts().transfers.iter().flatten().chain([&self.parts().main]);
            lanes.for_each(|lane| lane.wait_for_failed_work(deadline));
        }
    }

    /// For an adaptor that is built from communicators: drops `held` once this one has been dropped,
    /// and its work has ended.
    #[doc(hidden)]
    pub fn release_after_work(&self, held: impl Send + 'static) {
        let health = Arc::clone(&self.0.health);
        deferred::release_when(held, move |_| health.is_released());
    }

    fn successor(&self, session: Session, lost: Vec<usize>, config: &Config) -> Result<Self> {
        tracing::info!(
            rank = self.rank(),
            "shrinking {:?} without ranks {lost:?}",
            self.config().name
        );
        Self::over(session, self.device(), config).inspect(|comm| _ = comm.0.lost_ranks.set(lost))
    }
}
