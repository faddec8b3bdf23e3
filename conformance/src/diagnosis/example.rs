//! The smallest known case of one bug, and what it takes to see it again.

use std::cmp::Reverse;

use super::probes::Probes;
use super::sequence;
use super::shrink::{Shrinker, has_conditions_of};
use crate::cases::{Case, Offset, Operation};
use crate::fault::{Fault, Symptom};
use crate::rule::Rule;

/// A longer sequence is of no use on a command line.
pub(super) const MOST_EARLIER_CASES: usize = 16;

/// How often a call must fail in a row not to be taken for a race.
const CONFIRMATIONS: usize = 6;
/// How often a call that passed when run again is tried, in search of a race.
const TRIES_FOR_RACE: usize = 30;

const RACE: &str = "a race condition: the case fails only some of the time";
const FIRST_CALL: &str =
    "a bug in the first call: the case passes when the same ranks run it again";
const STALE_STATE: &str = "state left by an earlier call: the case passes alone";
const LONG_RUN: &str = "state that builds up over many calls: the case passes alone";
const UNSTEADY: &str =
    "a race condition, or state left by earlier calls: the case passed when run again";

/// What new ranks must run for an example to fail.
#[derive(PartialEq)]
pub(crate) enum Recipe {
    Alone,
    /// Alone, many times. Any scenario may fail by a race.
    Repeated,
    After(Vec<Case>),
    WholeRun,
}

pub(super) struct Example {
    pub(super) case: Case,
    pub(super) recipe: Recipe,
    pub(super) fault: Fault,
    pub(super) rule: Rule,
    pub(super) is_shrunk: bool,
    /// The cases that it explains, if it is the first example of its finding.
    pub(super) members: Vec<Case>,
}

impl Example {
    pub(super) fn unshrunk(case: Case, fault: Fault) -> Self {
        // A condition is blamed only if the case is seen to pass without it.
        let blamed = match case {
            Case::Result(call) => {
                Case::Result(Operation { in_place: false, offset: Offset::Aligned, ..call }.legal())
            }
            scenario => scenario,
        };
        let rule = blamed.rule_broken_by(&fault);
        let recipe = match case {
            Case::Scenario(scenario) if !scenario.kind.mostly_sleeps() => Recipe::Repeated,
            // A start may fail only now and then.
            Case::Result(_) if rule == Rule::Init => Recipe::Repeated,
            _ => Recipe::Alone,
        };
        Self { case, recipe, fault, rule, is_shrunk: false, members: Vec::new() }
    }

    pub(super) fn unsteady(case: Case, fault: Fault) -> Self {
        Self { recipe: Recipe::WholeRun, ..Self::unshrunk(case, fault) }.looking_like(UNSTEADY)
    }

    /// Each hang costs a time-out, so it is not shrunk. This only finds what its rerun needs.
    pub(super) fn hung(self, history: &[Case], probes: &mut Probes<'_, '_>) -> Self {
        if history.is_empty() || probes.seems_to_hang(&[], self.case) {
            self
        } else if probes.seems_to_hang(history, self.case) {
            Self { recipe: Recipe::WholeRun, ..self }.looking_like(STALE_STATE)
        } else {
            self.into_race()
        }
    }

    /// Shrinks a call that fails on new ranks, to one that still does.
    pub(super) fn alone(
        call: Operation,
        fault: &Fault,
        probes: &mut Probes<'_, '_>,
    ) -> Option<Self> {
        let case = Case::Result(call);
        probes.afresh(&[], case)?;
        let is_first_only = probes.run(case).is_none();
        // Ranks that stay up are far quicker, but what they keep may bring about a failure.
        if !is_first_only {
            let probe = &mut |smaller| probes.run(Case::Result(smaller));
            let mut example = Self::shrunk(Shrinker { case: call, fault: fault.clone(), probe });
            if let Some(again) = probes.afresh(&[], example.case) {
                example.fault.message = again.message;
                return Some(example.confirmed(probes));
            }
        }
        probes.afresh(&[], case)?;
        let probe = &mut |smaller| probes.afresh(&[], Case::Result(smaller));
        let example = Self::shrunk(Shrinker { case: call, fault: fault.clone(), probe });
        let example = example.confirmed(probes);
        Some(match example.recipe {
            Recipe::Alone if is_first_only && fault.symptom != Symptom::Breach => {
                example.looking_like(FIRST_CALL)
            }
            _ => example,
        })
    }

    /// A call that passed when run again, if it fails on some further try.
    pub(super) fn by_repeating(call: Operation, probes: &mut Probes<'_, '_>) -> Option<Self> {
        let case = Case::Result(call);
        let fault = (0..TRIES_FOR_RACE).find_map(|_| probes.afresh(&[], case))?;
        Some(Self::unshrunk(case, fault).into_race())
    }

    fn confirmed(self, probes: &mut Probes<'_, '_>) -> Self {
        let is_steady = (0..CONFIRMATIONS).all(|_| probes.afresh(&[], self.case).is_some());
        if is_steady || probes.halt.is_some() { self } else { self.into_race() }
    }

    fn into_race(self) -> Self {
        Self { recipe: Recipe::Repeated, ..self }.looking_like(RACE)
    }

    /// Finds the part of `history` that a case needs, which passes alone.
    pub(super) fn after(history: &[Case], case: Case, probes: &mut Probes<'_, '_>) -> Option<Self> {
        let before = sequence::shortest(history, |before| probes.afresh(before, case).is_some())?;
        // A race would not do the same again.
        let fault = probes.afresh(&before, case).filter(|_| probes.afresh(&[], case).is_none())?;
        let example = Self::unshrunk(case, fault);
        if before.len() <= MOST_EARLIER_CASES {
            (0..2).try_for_each(|_| probes.afresh(&before, case).map(drop))?;
        }
        Some(match before.len() {
            ..=MOST_EARLIER_CASES => {
                Self { recipe: Recipe::After(before), ..example }.looking_like(STALE_STATE)
            }
            _ => Self { recipe: Recipe::WholeRun, rule: Rule::ManyCalls, ..example }
                .looking_like(LONG_RUN),
        })
    }

    fn shrunk(mut shrinker: Shrinker<'_>) -> Self {
        shrinker.shrink();
        let case = Case::Result(shrinker.case);
        let rule = case.rule_broken_by(&shrinker.fault);
        Self { rule, is_shrunk: true, ..Self::unshrunk(case, shrinker.fault) }
    }

    fn looking_like(mut self, shape: &str) -> Self {
        self.fault.shape = Some(shape.to_owned());
        self
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        let look = |it: &Self| (it.rule, it.fault.symptom);
        look(self) == look(other) && may_be_alike(&self.fault, &other.fault)
    }

    /// Whether it is a sequence or a race that would account for `unsteady`.
    pub(super) fn is_sequence_for(&self, unsteady: &Self) -> bool {
        let shape = self.fault.shape.as_deref();
        let is_same_rule = self.rule == unsteady.rule && matches!(shape, Some(STALE_STATE | RACE));
        (is_same_rule || shape == Some(LONG_RUN)) && self.fault.symptom == unsteady.fault.symptom
    }

    pub(super) fn explains(&self, operation: &Operation, fault: &Fault) -> bool {
        self.is_shrunk
            && self.fault.symptom == fault.symptom
            && may_be_alike(&self.fault, fault)
            && matches!(&self.case, Case::Result(shrunk) if has_conditions_of(operation, shrunk))
    }

    /// How far it is likely to be from the root cause. Ranks must start before a call can work, and
    /// single calls before scenarios, which already come in order of simplicity.
    pub(super) fn remoteness(&self) -> (u8, Reverse<usize>) {
        match self.case {
            Case::Result(_) if self.rule == Rule::Init => (0, Reverse(0)),
            Case::Result(_) if self.recipe == Recipe::WholeRun => (3, Reverse(0)),
            Case::Result(_) => (1, Reverse(self.members.len())),
            _ => (2, Reverse(0)),
        }
    }
}

fn may_be_alike(one: &Fault, other: &Fault) -> bool {
    one.shape.is_none() || other.shape.is_none() || one.shape == other.shape
}
