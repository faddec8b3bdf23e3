//! Finds work on two streams that may use the same thing at the same time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cclkit_adaptor::{Error, Result};
use parking_lot::Mutex;

use crate::timeline::{Event, Timeline};

/// The unfinished uses of one allocation or communicator.
pub(crate) struct UseTracker {
    /// What to call it in an error; with `None`, the later use waits instead.
    noun: Option<&'static str>,
    /// From now on the later use waits in any case.
    pub(crate) is_serialised: AtomicBool,
    streams: Mutex<Vec<Uses>>,
}

struct Uses {
    timeline: Arc<Timeline>,
    in_order: VecDeque<Use>,
}

struct Use {
    ticket: u64,
    range: Range<usize>,
    writes: bool,
}

/// A use that work is about to make.
pub(crate) struct Claim {
    pub(crate) tracker: Arc<UseTracker>,
    pub(crate) range: Range<usize>,
    pub(crate) writes: bool,
}

impl UseTracker {
    pub(crate) fn new(noun: Option<&'static str>) -> Arc<Self> {
        Arc::new(Self { noun, is_serialised: false.into(), streams: Mutex::default() })
    }

    pub(crate) fn of_memory() -> Arc<Self> {
        Self::new(Some("the memory"))
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        let mut streams = self.streams.lock();
        forget_finished(&mut streams);
        !streams.is_empty()
    }
}

fn forget_finished(streams: &mut Vec<Uses>) {
    streams.retain_mut(|Uses { timeline, in_order }| {
        while in_order.pop_front_if(|oldest| timeline.has_reached(oldest.ticket)).is_some() {}
        !in_order.is_empty()
    });
}

impl Claim {
    /// The last use on each other stream that conflicts with this one, leaving out what `own` is
    /// `held_until` already.
    pub(crate) fn conflicts(
        &self,
        own: &Arc<Timeline>,
        held_until: impl Fn(&Arc<Timeline>) -> u64,
    ) -> Vec<Event> {
        let mut streams = self.tracker.streams.lock();
        forget_finished(&mut streams);
        let others = streams.iter().filter(|uses| !Arc::ptr_eq(&uses.timeline, own));
        others
            .filter_map(|Uses { timeline, in_order }| {
                let ordered = held_until(timeline);
                let mut unordered = in_order.iter().rev().take_while(|used| used.ticket > ordered);
                let conflict = unordered.find(|used| {
                    let overlaps =
                        used.range.start < self.range.end && self.range.start < used.range.end;
                    overlaps && (used.writes || self.writes)
                })?;
                Some(Event::at(timeline.clone(), conflict.ticket))
            })
            .collect()
    }

    /// An error, unless a conflict is settled by waiting.
    pub(crate) fn tolerate_conflict(&self) -> Result<()> {
        let refuses = !self.tracker.is_serialised.load(Ordering::Relaxed);
        let Some(noun) = self.tracker.noun.filter(|_| refuses) else { return Ok(()) };
        Err(Error::invalid_argument(format!("{noun} is in flight on another stream"))
            .with_help("order the two streams with an event, or wait for the first"))
    }

    pub(crate) fn enter(&self, own: &Arc<Timeline>, ticket: u64) {
        let mut streams = self.tracker.streams.lock();
        let used = Use { ticket, range: self.range.clone(), writes: self.writes };
        match streams.iter_mut().find(|uses| Arc::ptr_eq(&uses.timeline, own)) {
            Some(uses) => uses.in_order.push_back(used),
            None => streams.push(Uses { timeline: own.clone(), in_order: [used].into() }),
        }
    }
}
