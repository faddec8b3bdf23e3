//! Which communicators may have work on a stream, so that their failure is the stream's too.

use std::sync::Arc;

use cclkit_rendezvous::health::Health;
use smallvec::SmallVec;

/// Nearly always one communicator, for which a wait then allocates nothing.
pub(super) type Unsettled = SmallVec<[(Arc<Health>, u64); 1]>;

#[derive(Default)]
pub(crate) struct Users(Vec<User>);

struct User {
    health: Arc<Health>,
    /// How many of its lanes put their calls on this stream.
    lanes: usize,
    /// Its count of calls when it was last added to, for when no lane is left.
    last_call: u64,
    /// Its count of calls when the stream was last known to be empty.
    settled_at: Option<u64>,
}

impl User {
    fn calls(&self) -> u64 {
        if self.lanes > 0 { self.health.record.calls() } else { self.last_call }
    }

    fn is_settled(&self) -> bool {
        self.settled_at == Some(self.calls())
            || self.health.is_closed() && self.health.check().is_ok()
    }

    fn note_last_call(&mut self) {
        // A call in progress is another lane's, on another stream.
        self.last_call = self.health.record.calls() & !1;
    }
}

impl Users {
    fn find(&mut self, health: &Arc<Health>) -> Option<&mut User> {
        self.0.iter_mut().find(|user| Arc::ptr_eq(&user.health, health))
    }

    /// The stream now waits for work of this communicator's on another stream.
    pub(super) fn follow(&mut self, health: &Arc<Health>) {
        self.0.retain(|user| !user.is_settled() || user.lanes > 0 && !user.health.is_closed());
        if self.find(health).is_none() {
            self.0.push(User {
                health: Arc::clone(health),
                lanes: 0,
                last_call: 0,
                settled_at: None,
            });
        }
        if let Some(user) = self.find(health) {
            user.note_last_call();
            user.settled_at = None;
        }
    }

    /// A lane of this communicator starts to use the stream.
    pub(crate) fn enter(&mut self, health: &Arc<Health>) {
        self.follow(health);
        self.find(health).into_iter().for_each(|user| user.lanes += 1);
    }

    /// That lane has moved to another stream.
    pub(crate) fn leave(&mut self, health: &Arc<Health>) {
        if let Some(user) = self.find(health) {
            user.note_last_call();
            user.lanes -= 1;
        }
    }

    /// Whether this communicator may have work on the stream.
    pub(crate) fn has_work_of(&mut self, health: &Arc<Health>) -> bool {
        self.find(health).is_some_and(|user| !user.is_settled())
    }

    /// Those that may, each with its count of calls.
    pub(super) fn unsettled(&self) -> Unsettled {
        let unsettled = self.0.iter().filter(|user| !user.is_settled());
        unsettled.map(|user| (Arc::clone(&user.health), user.calls())).collect()
    }

    /// The stream was found empty after [`unsettled`](Self::unsettled) gave `before`.
    pub(super) fn settle(&mut self, before: &[(Arc<Health>, u64)]) {
        for (health, calls) in before {
            // An odd count is a call in progress, whose work may be yet to come.
            self.find(health)
                .into_iter()
                .for_each(|user| user.settled_at = (calls % 2 == 0).then_some(*calls));
        }
    }
}
