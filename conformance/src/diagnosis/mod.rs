//! Turns failed cases into a few findings, each with the smallest case that shows it.

mod shared;
mod shrink;

use self::shrink::{Probe, Shrinker, has_conditions_of};
use crate::cases::{Case, Offset, Operation};
use crate::fault::{Fault, Symptom};
use crate::report::Finding;
use crate::rule::Rule;

/// Each shrinking runs some thirty calls, and may start new ranks.
const MOST_SHRINKINGS: usize = 40;

const UNSTEADY: &str = "a race, or state left by earlier calls: the case passed when run again";

/// The smallest known case of one bug.
struct Example {
    case: Case,
    fault: Fault,
    rule: Rule,
    is_shrunk: bool,
    /// The cases that it explains, if it is the first example of its finding.
    members: Vec<Case>,
}

impl Example {
    fn is_like(&self, other: &Self) -> bool {
        let look = |it: &Self| (it.rule, it.fault.symptom);
        look(self) == look(other) && may_be_alike(&self.fault, &other.fault)
    }

    fn explains(&self, operation: &Operation, fault: &Fault) -> bool {
        self.is_shrunk
            && self.fault.symptom == fault.symptom
            && may_be_alike(&self.fault, fault)
            && matches!(&self.case, Case::Result(shrunk) if has_conditions_of(operation, shrunk))
    }
}

fn may_be_alike(one: &Fault, other: &Fault) -> bool {
    one.shape.is_none() || other.shape.is_none() || one.shape == other.shape
}

#[derive(Default)]
pub(crate) struct Diagnosis {
    examples: Vec<Example>,
    shrinkings: usize,
}

/// The example that explains a failure.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    example: usize,
    pub(crate) rule: Rule,
}

impl Diagnosis {
    /// Finds which known bug `fault` comes from, or learns a new one by running smaller cases.
    pub(crate) fn explain(&mut self, case: Case, fault: &Fault, probe: Probe<'_>) -> Cause {
        let (mut smallest, mut fault, mut is_shrunk) = (case, fault.clone(), false);
        let mut blamed = case;
        if let Case::Result(operation) = case {
            let explains = |example: &Example| example.explains(&operation, &fault);
            if let Some(known) = self.examples.iter().position(explains) {
                return self.cause(known);
            }
            // A condition is blamed only if the case is seen to pass without it.
            blamed =
                Case::Result(Operation { in_place: false, offset: Offset::Aligned, ..operation });
            let is_costly = fault.symptom == Symptom::Hang || operation.rule() == Rule::Large;
            if !is_costly && fault.rule != Some(Rule::Init) && self.shrinkings < MOST_SHRINKINGS {
                self.shrinkings += 1;
                let mut shrinker = Shrinker { case: operation, fault, probe };
                is_shrunk = shrinker.repeats();
                if is_shrunk {
                    shrinker.shrink();
                    blamed = Case::Result(shrinker.case);
                } else {
                    shrinker.fault.shape = Some(UNSTEADY.to_owned());
                }
                (smallest, fault) = (Case::Result(shrinker.case), shrinker.fault);
            }
        } else if let Some(call) = fault.call.as_deref().and_then(Operation::parse) {
            // A call that fails alone says nothing about the scenario around it.
            if let Some(alone) = probe(call).filter(|alone| alone.symptom == fault.symptom) {
                return self.explain(Case::Result(call), &alone, probe);
            }
            // Alone it has other data, which a known bug may spare.
            let has_shape =
                |known: &Example| fault.shape.is_some() && known.fault.shape == fault.shape;
            let explains = |known: &Example| has_shape(known) && known.explains(&call, &fault);
            if let Some(known) = self.examples.iter().position(explains) {
                return self.cause(known);
            }
            (fault.rule, fault.shape) = (None, None);
        }
        let rule = blamed.rule_broken_by(&fault);
        let example = Example { case: smallest, fault, rule, is_shrunk, members: Vec::new() };
        match self.examples.iter().position(|known| known.is_like(&example)) {
            Some(known) if !is_shrunk => self.cause(known),
            _ => {
                self.examples.push(example);
                self.cause(self.examples.len() - 1)
            }
        }
    }

    /// The first example that is like the `known` one stands for both.
    fn cause(&self, known: usize) -> Cause {
        let is_like = |first: &Example| first.is_like(&self.examples[known]);
        let example = self.examples.iter().position(is_like).unwrap_or(known);
        Cause { example, rule: self.examples[example].rule }
    }

    /// Counts `case` among the failures that `cause` explains.
    pub(crate) fn add(&mut self, cause: Cause, case: Case) {
        self.examples[cause.example].members.push(case);
    }

    pub(crate) fn findings(self, rerun: impl Fn(&Case) -> String) -> Vec<Finding> {
        let finding = |example: Example| Finding {
            rule: example.rule.to_string(),
            rule_text: example.rule.text().to_owned(),
            shared: shared::shared(&example.members),
            example: example.case.to_string(),
            message: example.fault.message,
            shape: example.fault.shape,
            rerun: rerun(&example.case),
            cases: example.members.iter().map(Case::to_string).collect(),
        };
        self.examples
            .into_iter()
            .filter(|example| !example.members.is_empty())
            .map(finding)
            .collect()
    }
}
