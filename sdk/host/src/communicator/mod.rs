//! A rank's end of a group: joining it, checking calls, and keeping them in order.

mod agreement;
mod capture;
#[expect(missing_docs, reason = "only the bridges use it from outside")]
pub mod checks;
mod init;
mod lane;
mod raw;
mod registration;
mod release;
mod safe;
mod shrink;
mod spawn;
mod worker;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use raw::Raw;
pub use registration::Registration;
pub use safe::Buffers;
pub use spawn::Request;

use self::lane::Lane;
use self::release::FAILED_DROP_TIME;
use crate::routes::Routes;
use crate::{
    Call, Capabilities, Collective, Config, DType, Device, Direction, Error, ErrorKind, Feature,
    Op, Progress, Result, Route, Stream, Transfer, deferred,
};
use cclkit_rendezvous::health::Health;
use cclkit_rendezvous::{Senders, Session};

/// One rank's end of a group of ranks. Clones share it.
///
/// Every rank makes the same collectives in the same order, with the same count, dtype, op and
/// root; [`Config::check`] verifies that. A call is ordered on its stream and after this
/// communicator's earlier calls, and may block until the peers have made theirs.
///
/// A call refused for its arguments changes nothing. Any other error, on any rank, ends the
/// communicator on all. Dropping the last clone waits for its work, and tells the peers.
#[derive(Clone)]
pub struct Communicator(Arc<Inner>);

struct Inner {
    rank: usize,
    world_size: usize,
    device: Device,
    config: Config,
    health: Arc<Health>,
    lost_ranks: OnceLock<Vec<usize>>,
    /// Taken only by `Drop`.
    parts: Option<Parts>,
}

struct Parts {
    /// Collectives and batches; transfers too, unless they are independent.
    main: Lane,
    /// By peer and direction; empty unless transfers are independent.
    transfers: Vec<[Lane; 2]>,
    routes: Routes,
    /// Last, so that the peers hear of the end only when the adaptor has let go of them.
    session: Arc<Session>,
}

impl Communicator {
    /// This rank.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    pub fn world_size(&self) -> usize {
        self.0.world_size
    }

    /// The device that this rank's buffers and streams must be of.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Its settings. `strict` and `check` are on if any rank asked for them.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// How long each blocked call or wait may last on this rank; at first, [`Config::timeout`].
    pub fn timeout(&self) -> Duration {
        *self.0.health.timeout.lock()
    }

    /// Changes that limit, also for the calls and waits that have begun.
    pub fn set_timeout(&self, limit: Duration) {
        *self.0.health.timeout.lock() = limit;
    }

    /// For a bridge whose call has run out of a `limit` of its own: the communicator soon fails, as
    /// at its own time-out.
    #[doc(hidden)]
    pub fn time_out(&self, limit: Duration) {
        self.0.health.overdue.get_or_init(|| limit);
        self.parts().session.wake_monitor();
    }

    /// For a bridge's receive from any source, as [`Session::senders`] says. Empty messages do not
    /// count.
    #[doc(hidden)]
    pub fn senders(&self, ask: bool) -> Senders {
        self.parts().session.senders(ask)
    }

    /// What all of the ranks' devices can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.parts().routes.native().agreed
    }

    /// How such a call is done, or why it is refused. `op` counts only where the call reduces.
    pub fn route(&self, call: Call, dtype: DType, op: Op) -> Result<Route> {
        self.parts().routes.route(call, dtype, op)
    }

    /// Whether such a call may wait for a peer or for its stream before it returns. Where that
    /// must not happen, [`spawn`](Self::spawn) it.
    pub fn may_block(&self, call: Call, dtype: DType, op: Op) -> bool {
        self.parts().routes.may_block(call, dtype, op)
    }

    /// For the bridges: whether this very call only enqueues, by the adaptor's promise of
    /// [`Feature::BlocksOnlyOnFirstUse`], once the earlier calls have returned.
    #[doc(hidden)]
    pub fn is_connected_for(&self, call: &Collective) -> bool {
        self.parts().routes.is_connected_for(call)
    }

    /// The same for one transfer, or for a batch.
    #[doc(hidden)]
    pub fn is_connected_to(&self, transfers: &[Transfer]) -> bool {
        self.parts().routes.is_connected_to(transfers)
    }

    /// Whether transfers that differ in peer or direction progress apart from each other, and from
    /// collectives.
    pub fn transfers_are_independent(&self) -> bool {
        !self.parts().transfers.is_empty()
    }

    /// The error that has ended the communicator, if any. It does not block.
    pub fn check(&self) -> Result<()> {
        self.0.health.poll()
    }

    /// Ends the communicator on every rank. Any thread may call this, at any time.
    ///
    /// Blocked calls and waits return an error, as far as the adaptor lets them. This itself fails
    /// only if the adaptor's abort does.
    pub fn abort(&self) -> Result<()> {
        self.fail(Error::new(ErrorKind::Cancelled, "the communicator was aborted"));
        if !self.device().capabilities().has(Feature::Abort) {
            return Ok(());
        }
        self.0.health.wait_for_abort(self.0.config.timeout)
    }

    /// For the suite: whether the adaptor itself says that the work on `stream` ended well. Every
    /// other wait reports what the host knows to have failed, whatever the adaptor says.
    #[doc(hidden)]
    pub fn adaptor_reports_success(&self, stream: &Stream) -> bool {
        let (health, mut failed) = (&self.0.health, None);
        while health.check().is_ok()
            || failed.get_or_insert_with(Instant::now).elapsed() < FAILED_DROP_TIME
        {
            let progress = stream.handle().sync(Duration::ZERO).map_err(|error| self.fail(error));
            match progress.and_then(|progress| health.ask_adaptor().map(|()| progress)) {
                Ok(Progress::Done) => return true,
                Ok(Progress::Pending) => std::thread::sleep(Duration::from_millis(1)),
                Err(_) => break,
            }
        }
        false
    }

    #[inline]
    fn parts(&self) -> &Parts {
        self.0.parts.as_ref().expect("only Drop takes the parts")
    }

    #[inline]
    fn transfer_lane(&self, direction: Direction, peer: usize) -> Option<&Lane> {
        self.parts().transfers.get(peer).map(|lanes| &lanes[direction as usize])
    }

    #[cold]
    fn fail(&self, error: Error) -> Error {
        let cause = self.0.health.fail(error);
        self.parts().session.wake_monitor();
        cause
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let Some(mut parts) = self.parts.take() else { return };
        if self.device.handle().is_inherited() {
            return std::mem::forget(parts);
        }
        let lanes = std::iter::once(&mut parts.main).chain(parts.transfers.iter_mut().flatten());
        let streams: Vec<_> =
            lanes.filter_map(Lane::close).chain(parts.routes.take_side_streams()).collect();
        // A wait would break a capture, so nothing says when the earlier work has finished.
        let is_in_capture = streams.iter().any(|it| matches!(it.is_capturing(), Ok(true)));
        for stream in streams.iter().filter(|_| !is_in_capture) {
            // A stream that another communicator ruined may still hold work of this one's.
            if let Err(error) = stream.sync() {
                self.health.fail(error);
            }
        }
        let has_failed = self.health.check().is_err();
        self.health.close();
        if is_in_capture {
            release::leak(&self.health, parts.routes);
        } else if has_failed {
            release::failed(&self.device, &self.health, parts.routes, streams);
        } else {
            drop(parts.routes);
            self.health.release();
        }
        deferred::release_unused();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "rank {} of {} in {:?}, on {:?}",
            self.rank(),
            self.world_size(),
            self.0.config.name,
            self.device()
        )
    }
}
