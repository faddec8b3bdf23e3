//! A call that has been started, as later calls and waits see it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cclkit::{Error, ErrorKind, Event, Result};
use parking_lot::{Condvar, Mutex};

use crate::footprint::View;

/// Where a call is issued. Calls on one lane of a communicator keep their order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// The main one, on the group's own stream.
    Group,
    /// The main one, on this stream of the framework's.
    Framework(usize),
    /// That of an independent transfer.
    Send(usize),
    Recv(usize),
}

impl Lane {
    pub(crate) fn is_main(self) -> bool {
        matches!(self, Self::Group | Self::Framework(_))
    }
}

#[derive(Clone)]
pub(crate) enum State {
    Queued,
    /// On a stream, up to this event.
    Issued(Arc<Event>),
    /// The device is through with it, and the host's steps are left.
    Arrived,
    Done(Result<()>),
}

pub(crate) struct InFlight {
    pub(crate) lane: Lane,
    pub(crate) footprint: Vec<View>,
    pub(crate) is_transfer: bool,
    /// Whether part of it is done by the host, outside any stream's order.
    pub(crate) has_host_steps: bool,
    /// Whether a stream of the framework's waits for it, so that the program counts on it.
    pub(crate) is_awaited: AtomicBool,
    pub(crate) state: Mutex<State>,
    pub(crate) changed: Condvar,
}

impl InFlight {
    pub(crate) fn is_done(&self) -> bool {
        matches!(*self.state.lock(), State::Done(_))
    }

    /// Its state, once that `is_reached` or `limit` has passed.
    pub(crate) fn wait_until(&self, is_reached: fn(&State) -> bool, limit: Duration) -> State {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !is_reached(state), limit);
        state.clone()
    }

    /// A peer may hold up a transfer for long, so only a real conflict with one counts.
    pub(crate) fn conflicts_with(&self, later: &[View]) -> bool {
        let conflicts = if self.is_transfer { View::conflicts } else { View::may_conflict };
        self.footprint.iter().any(|view| later.iter().any(|other| conflicts(view, other)))
    }
}

impl State {
    pub(crate) fn is_issued(&self) -> bool {
        !matches!(self, Self::Queued)
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }
}

/// Moves a call through its states. Dropping it ends the call, so that no wait outlasts a panic.
pub(crate) struct Tracker(pub(crate) Arc<InFlight>);

impl Tracker {
    pub(crate) fn set(&self, state: State) {
        *self.0.state.lock() = state;
        self.0.changed.notify_all();
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if !self.0.is_done() {
            self.set(State::Done(Err(Error::new(
                ErrorKind::Internal,
                "a bug in cclkit: a queued call was dropped before it finished",
            ))));
        }
    }
}
