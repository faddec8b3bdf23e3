//! A sequence of calls that happen one at a time, in order, whichever threads and streams they
//! come from.

use parking_lot::{Mutex, MutexGuard};

use super::Communicator;
use super::worker::Worker;
use crate::stream::Mark;
use crate::{Result, Stream};

#[derive(Default)]
pub(super) struct Lane {
    /// Where the last call ended, on its stream. Whoever holds the lock has the turn.
    last: Mutex<Option<Mark>>,
    pub(super) worker: Worker,
}

pub(super) struct Turn<'a>(MutexGuard<'a, Option<Mark>>);

impl Turn<'_> {
    #[inline(always)]
    fn on(mut self, comm: &Communicator, stream: &Stream) -> Result<Self> {
        stream.check()?;
        if self.0.as_ref().is_none_or(|last| last.stream != *stream) {
            change_stream(&mut self.0, comm, stream)?;
        }
        Ok(self)
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Mark::renew);
    }
}

impl Lane {
    /// Waits for the calls before this one, those that were spawned too.
    #[inline(always)]
    pub(super) fn take_turn(&self, comm: &Communicator) -> Result<Turn<'_>> {
        self.worker.wait_until_idle(&comm.0.health)?;
        self.lock(comm)
    }

    #[inline(always)]
    fn lock(&self, comm: &Communicator) -> Result<Turn<'_>> {
        let turn = Turn(self.last.lock());
        comm.0.health.check()?;
        Ok(turn)
    }

    /// As [`take_turn`](Self::take_turn), and orders `stream` after the last call's.
    #[inline(always)]
    pub(super) fn take_turn_on(&self, comm: &Communicator, stream: &Stream) -> Result<Turn<'_>> {
        self.take_turn(comm)?.on(comm, stream)
    }

    /// The turns of several lanes, which every caller lists in one order.
    pub(super) fn take_turns_on<'a>(
        lanes: &[&'a Self],
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<Vec<Turn<'a>>> {
        // No turn is held during these waits, since a job that they wait for may need it.
        lanes.iter().try_for_each(|lane| lane.worker.wait_until_idle(&comm.0.health))?;
        lanes.iter().map(|lane| lane.lock(comm)?.on(comm, stream)).collect()
    }

    /// Ends the worker, and returns the stream that holds what is left of the lane's work.
    pub(super) fn close(&mut self) -> Option<Stream> {
        self.worker.stop();
        self.last.get_mut().take().map(|last| last.stream)
    }
}

#[cold]
fn change_stream(last: &mut Option<Mark>, comm: &Communicator, stream: &Stream) -> Result<()> {
    if stream.device() != comm.device() {
        return Err(crate::Error::invalid_argument(format!(
            "the communicator is on {:?}, and the stream on another opening or another device, {:?}",
            comm.device(),
            stream.device()
        )));
    }
    let health = &comm.0.health;
    if let Some(mark @ Mark { stream: last, .. }) = &*last {
        // The old stream may hold another lane's transfer by now, which waits for this lane's next.
        let pending = !mark.is_passed() && last.users().has_work_of(health);
        if pending {
            stream.wait_event(&last.record()?)?;
        }
        last.users().leave(health);
    }
    stream.users().enter(health);
    *last = Some(stream.mark());
    Ok(())
}
