//! A sequence of calls that happen one at a time, in order, whichever threads and streams they
//! come from.

use parking_lot::{Mutex, MutexGuard};

use super::Communicator;
use super::worker::Worker;
use crate::{Result, Stream};

#[derive(Default)]
pub(super) struct Lane {
    /// The stream of the last call. Whoever holds the lock has the turn.
    stream: Mutex<Option<Stream>>,
    pub(super) worker: Worker,
}

pub(super) type Turn<'a> = MutexGuard<'a, Option<Stream>>;

impl Lane {
    /// Waits for the calls before this one, those that were spawned too.
    #[inline]
    pub(super) fn take_turn(&self, comm: &Communicator) -> Result<Turn<'_>> {
        self.worker.wait_until_idle(&comm.0.health)?;
        let turn = self.stream.lock();
        comm.0.health.check()?;
        Ok(turn)
    }

    /// As [`take_turn`](Self::take_turn), and orders `stream` after the last call's.
    #[inline]
    pub(super) fn take_turn_on(&self, comm: &Communicator, stream: &Stream) -> Result<Turn<'_>> {
        let mut turn = self.take_turn(comm)?;
        stream.check()?;
        if turn.as_ref() != Some(stream) {
            change_stream(&mut turn, comm, stream)?;
        }
        Ok(turn)
    }

    /// Ends the worker, and returns the stream that holds what is left of the lane's work.
    pub(super) fn close(&mut self) -> Option<Stream> {
        self.worker.stop();
        self.stream.get_mut().take()
    }
}

#[cold]
fn change_stream(last: &mut Option<Stream>, comm: &Communicator, stream: &Stream) -> Result<()> {
    if stream.device() != comm.device() {
        return Err(crate::Error::invalid_argument(format!(
            "the communicator is on {:?}, and the stream on another opening or another device, {:?}",
            comm.device(),
            stream.device()
        )));
    }
    let health = &comm.0.health;
    if let Some(last) = last {
        let pending = last.users().has_work_of(health);
        if pending {
            stream.wait_for(&last.record()?)?;
        }
        last.users().leave(health);
    }
    stream.users().enter(health);
    *last = Some(stream.clone());
    Ok(())
}
