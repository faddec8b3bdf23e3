//! A sequence of calls that happen one at a time, in order, whichever threads and streams they
//! come from.

use std::sync::Arc;
use std::time::Instant;

use cclkit_rendezvous::health::Health;

use super::worker::Worker;
use crate::call_lock::{CallGuard, CallLock};
use crate::stream::Mark;
use crate::{Device, Event, Result, Stream};

#[derive(Default)]
pub(super) struct Lane {
    /// Whoever holds the lock may make a call.
    last: CallLock<LastCall>,
    pub(super) worker: Worker,
}

/// Where the last call ended, on its stream.
#[derive(Default)]
struct LastCall {
    mark: Option<Mark>,
    /// That point, where [`Lane::record_end`] has fixed it.
    end: Option<Event>,
    /// Whether a call on the same stream needs a closer look too: `end` is set, or the stream may be
    /// in a capture.
    needs_look: bool,
}

/// The communicator that a lane belongs to.
#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub(super) device: &'a Device,
    pub(super) health: &'a Arc<Health>,
}

/// Held during a call.
pub(super) struct LaneGuard<'a>(CallGuard<'a, LastCall>);

impl LaneGuard<'_> {
    #[inline(always)]
    fn on(
        mut self,
        owner: Owner<'_>,
        stream: &Stream,
        if_captured: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        stream.check()?;
        if (self.0.needs_look || self.0.mark.as_ref().is_none_or(|last| last.stream != *stream))
            && look_at_stream(&mut self.0, owner, stream)? == Timing::Captured
        {
            if_captured()?;
        }
        Ok(self)
    }
}

impl Drop for LaneGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.mark.iter_mut().for_each(Mark::renew);
    }
}

impl Lane {
    /// Waits for the calls before this one, those that were spawned too.
    #[inline(always)]
    pub(super) fn enter(&self, health: &Health) -> Result<LaneGuard<'_>> {
        self.worker.wait_until_idle(health)?;
        self.lock(health)
    }

    #[inline(always)]
    fn lock(&self, health: &Health) -> Result<LaneGuard<'_>> {
        let guard = LaneGuard(health.lock(&self.last)?);
        health.check()?;
        Ok(guard)
    }

    /// As [`enter`](Self::enter), and orders `stream` after the last call's. If the stream is being
    /// captured, it runs `if_captured` instead: the adaptor orders a graph's launches.
    #[inline(always)]
    pub(super) fn enter_on(
        &self,
        owner: Owner<'_>,
        stream: &Stream,
        if_captured: impl FnOnce() -> Result<()>,
    ) -> Result<LaneGuard<'_>> {
        self.enter(owner.health)?.on(owner, stream, if_captured)
    }

    /// Enters several lanes, which every caller lists in one order.
    pub(super) fn enter_all<'a>(
        lanes: &[&'a Self],
        owner: Owner<'_>,
        stream: &Stream,
        if_captured: impl Fn() -> Result<()>,
    ) -> Result<Vec<LaneGuard<'a>>> {
        // No lane is held during these waits, since a job that they wait for may need it.
        lanes.iter().try_for_each(|lane| lane.worker.wait_until_idle(owner.health))?;
        lanes.iter().map(|lane| lane.lock(owner.health)?.on(owner, stream, &if_captured)).collect()
    }

    /// For a job that is being spawned. When it runs, the last call's stream may hold later work,
    /// which may be waiting for the job.
    pub(super) fn record_end(&self) -> Result<()> {
        let Some(mut last) = self.last.try_lock().filter(|_| !self.worker.is_busy()) else {
            return Ok(());
        };
        if let LastCall { mark: Some(mark), end: end @ None, needs_look } = &mut *last
            && !mark.is_passed()
            && !mark.stream.is_capturing()?
        {
            (*end, *needs_look) = (Some(mark.stream.record()?), true);
        }
        Ok(())
    }

    /// Whether its calls have all finished by `deadline`.
    pub(super) fn drains_by(&self, deadline: Instant) -> bool {
        let Some(last) = self.last.try_lock_until(deadline) else { return false };
        let left = deadline.saturating_duration_since(Instant::now());
        last.mark.as_ref().is_none_or(|mark| mark.is_passed() || mark.stream.drains_within(left))
    }

    /// Waits until `deadline` for its calls to end, however they do.
    pub(super) fn wait_for_failed_work(&self, deadline: Instant) {
        let mark = self.last.try_lock_until(deadline).and_then(|last| last.mark.clone());
        mark.filter(|mark| !mark.is_passed()).inspect(|mark| _ = mark.stream.ends_by(deadline));
    }

    /// Ends the worker, and returns the stream that holds what is left of the lane's work.
    pub(super) fn close(&mut self) -> Option<Stream> {
        self.worker.stop();
        self.last.get_mut().mark.take().map(|last| last.stream)
    }
}

#[derive(PartialEq, Eq)]
enum Timing {
    Eager,
    Captured,
}

#[inline(never)]
fn look_at_stream(last: &mut LastCall, owner: Owner<'_>, stream: &Stream) -> Result<Timing> {
    // The peers expect the call that this rank then leaves out.
    let fail = |error| owner.health.fail(error);
    if stream.device() == owner.device && stream.is_capturing().map_err(fail)? {
        return Ok(Timing::Captured);
    }
    if last.end.is_some() || last.mark.as_ref().is_none_or(|last| last.stream != *stream) {
        change_stream(last, owner, stream)?;
    }
    Ok(Timing::Eager)
}

#[cold]
fn change_stream(last: &mut LastCall, owner: Owner<'_>, stream: &Stream) -> Result<()> {
    let Owner { device, health } = owner;
    if stream.device() != device {
        return Err(crate::Error::invalid_argument(format!(
            "the communicator is on {device:?}, but the stream belongs to another device, \
             or to another handle of the same device: {:?}",
            stream.device()
        )));
    }
    if let Some(mark @ Mark { stream: old, .. }) = &last.mark {
        // The old stream may hold another lane's transfer by now, which waits for this lane's next.
        // An event on a stream that is being captured would draw the new one into the capture.
        if !mark.is_passed()
            && old.users().has_work_of(health)
            && (last.end.is_some() || !old.is_capturing()?)
        {
            stream.wait_event(&last.end.take().map_or_else(|| old.record(), Ok)?)?;
        }
        old.users().leave(health);
    }
    stream.users().enter(health);
    let needs_look = device.capabilities().detects_capture();
    *last = LastCall { mark: Some(stream.mark()), end: None, needs_look };
    Ok(())
}
