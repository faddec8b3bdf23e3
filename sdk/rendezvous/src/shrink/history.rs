//! Which ranks earlier shrinks have left out, and whether those that are here are enough to go on.
//!
//! This is dynamic voting (Yeger Lotem, Keidar and Dolev, PODC 1997). A rank whose init has failed
//! cannot know whether it succeeded on the others. So until one succeeds here, a majority is needed
//! both in the last communicator and in each that has been tried since.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Ranks keep the numbers that they had before the first shrink.
pub(super) type Ranks = BTreeSet<u32>;

/// The ranks of one communicator.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct View {
    /// Higher than that of every view which one of its ranks has tried before.
    number: u32,
    pub(super) lost: Ranks,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// The latest whose init is known to have succeeded.
    confirmed: View,
    attempts: BTreeSet<View>,
    /// Those whose listeners have closed.
    pub(super) dead: Ranks,
}

impl History {
    pub(super) fn without(lost: Ranks) -> Self {
        Self { confirmed: View { number: 0, lost }, ..Self::default() }
    }

    fn views(&self) -> impl Iterator<Item = &View> {
        self.attempts.iter().chain([&self.confirmed])
    }

    /// A rank that any view has left out stays out.
    pub(super) fn is_lost(&self, rank: u32) -> bool {
        self.dead.contains(&rank) || self.views().any(|view| view.lost.contains(&rank))
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.dead.extend(other.dead);
        self.attempts.extend(other.attempts);
        self.confirm(other.confirmed);
    }

    pub(super) fn confirm(&mut self, view: View) {
        if view.number > self.confirmed.number {
            self.confirmed = view;
        }
        self.attempts.retain(|attempt| attempt.number > self.confirmed.number);
    }

    /// The ranks among `size` that may be going on elsewhere, unless `present` outnumber them.
    pub(super) fn rivals(&self, size: u32, present: &Ranks) -> Option<Ranks> {
        let silent_in = |view: &View| -> Ranks {
            let known = [present, &self.dead, &view.lost];
            (0..size).filter(|rank| !known.iter().any(|ranks| ranks.contains(rank))).collect()
        };
        self.views().map(silent_in).find(|silent| silent.len() >= present.len())
    }

    /// Notes that `present` are about to make a communicator.
    pub(super) fn attempt(&mut self, size: u32, present: &Ranks) -> View {
        let number = self.views().map(|view| view.number).max().unwrap_or_default() + 1;
        let view = View { number, lost: (0..size).filter(|it| !present.contains(it)).collect() };
        self.attempts.insert(view.clone());
        view
    }

    /// How often the ranks of `view` have tried.
    pub(super) fn attempts_of(&self, view: &View) -> usize {
        self.attempts.iter().filter(|attempt| attempt.lost == view.lost).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dead_do_not_vote_and_a_tie_is_no_majority() {
        let mut history = History::default();
        assert_eq!(history.rivals(4, &[0, 1].into()), Some([2, 3].into()));
        history.dead.insert(3);
        assert_eq!(history.rivals(4, &[0, 1].into()), None);
        history.dead.extend([0, 2]);
        assert_eq!(history.rivals(4, &[1].into()), None);
    }

    #[test]
    fn an_init_that_may_have_succeeded_elsewhere_needs_a_majority_too() {
        let mut unsure = History::default();
        let view = unsure.attempt(5, &[0, 1, 2].into());
        let mut sure = unsure.clone();
        sure.confirm(view);
        assert_eq!(sure.rivals(5, &[0, 1].into()), None);
        assert_eq!((unsure.is_lost(3), unsure.is_lost(4)), (true, true));
        assert_eq!(unsure.rivals(5, &[2].into()), Some([0, 1].into()));

        // Nor may a rank count on that init, until it hears from one that knows.
        assert_eq!(unsure.rivals(5, &[1, 2].into()), Some([0, 3, 4].into()));
        unsure.merge(sure);
        assert_eq!(unsure.rivals(5, &[1, 2].into()), None);
    }
}
