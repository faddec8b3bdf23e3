//! Turns failed cases into a few findings, each with the smallest case that shows it.

mod example;
mod parts;
mod probes;
mod sequence;
mod shared;
mod shrink;

pub(crate) use self::example::Recipe;
use self::example::{Example, MOST_EARLIER_CASES};
pub(crate) use self::probes::Probes;
use crate::cases::{Case, Operation};
use crate::fault::{Fault, Symptom};
use crate::report::Finding;
use crate::rule::Rule;

/// Each shrinking runs some thirty calls, and starts new ranks.
const MOST_SHRINKINGS: usize = 40;

/// The search for a sequence may repeat much of the run.
const MOST_SEQUENCES: usize = 4;

#[derive(Default)]
pub(crate) struct Diagnosis {
    examples: Vec<Example>,
    shrinkings: usize,
    sequences: usize,
}

/// The example that explains a failure.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    example: usize,
    pub(crate) rule: Rule,
    /// The scenario's own rule, where the diagnosis cites another. A waiver may name it.
    pub(crate) scenario_rule: Option<Rule>,
}

impl Diagnosis {
    /// Finds which known bug `fault` comes from, or learns a new one by running smaller cases.
    pub(crate) fn explain(
        &mut self,
        case: Case,
        fault: &Fault,
        probes: &mut Probes<'_, '_>,
    ) -> Cause {
        match case {
            Case::Result(operation) => self.explain_call(operation, fault, probes),
            _ => {
                let cause = self.explain_scenario(case, fault, probes);
                let is_own = fault.rule.is_none() && cause.rule != case.rule();
                Cause {
                    scenario_rule: cause.scenario_rule.or(is_own.then(|| case.rule())),
                    ..cause
                }
            }
        }
    }

    /// Takes `fault` as it is, and runs nothing.
    pub(crate) fn accept(&mut self, case: Case, fault: &Fault) -> Cause {
        self.learn(Example::unshrunk(case, fault.clone()))
    }

    fn explain_call(
        &mut self,
        call: Operation,
        fault: &Fault,
        probes: &mut Probes<'_, '_>,
    ) -> Cause {
        if let Some(known) = self.examples.iter().position(|known| known.explains(&call, fault)) {
            return self.cause(known);
        }
        let (case, history) = (Case::Result(call), probes.history());
        if call.rule() == Rule::Large || fault.rule == Some(Rule::Init) || !self.may_shrink() {
            return self.accept(case, fault);
        }
        if fault.symptom == Symptom::Hang {
            return self.explain_hang(Example::unshrunk(case, fault.clone()), &history, probes);
        }
        if let Some(example) = Example::alone(call, fault, probes) {
            return self.learn(example);
        }
        let unsteady = Example::unsteady(case, fault.clone());
        let has_sequence = |known: &Example| known.is_sequence_for(&unsteady);
        if let Some(known) = self.examples.iter().position(has_sequence) {
            return self.cause(known);
        }
        let long_runs = (history.len() > MOST_EARLIER_CASES).then(|| parts::long_runs(case, fault));
        self.explain_by_one_of(long_runs.unwrap_or_default(), probes)
            .or_else(|| self.sequence(&history, case, probes))
            .unwrap_or_else(|| self.learn(Example::by_repeating(call, probes).unwrap_or(unsteady)))
    }

    /// A scenario is blamed only if none of its parts fails without it.
    fn explain_scenario(
        &mut self,
        case: Case,
        fault: &Fault,
        probes: &mut Probes<'_, '_>,
    ) -> Cause {
        let (history, call) = (probes.history(), fault.call.as_deref().and_then(Operation::parse));
        if let Some(call) = call {
            if let Some(alone) = probes.afresh(&[], Case::Result(call)) {
                return self.explain_call(call, &alone, probes);
            }
            // Alone it has other data, which a known bug may spare.
            let has_shape =
                |known: &Example| fault.shape.is_some() && known.fault.shape == fault.shape;
            let explains = |known: &Example| has_shape(known) && known.explains(&call, fault);
            if let Some(known) = self.examples.iter().position(explains) {
                return self.cause(known);
            }
        }
        // What a call's wrong values look like says little once the call has passed alone.
        let (rule, shape) =
            if call.is_some() { (None, None) } else { (fault.rule, fault.shape.clone()) };
        let whole = Example::unshrunk(case, Fault { rule, shape, ..fault.clone() });
        let is_new = !self.examples.iter().any(|known| known.is_like(&whole));
        // Each further try would cost a wait, or a start that fails.
        let is_costly = whole.rule == Rule::Waits || fault.rule == Some(Rule::Init);
        if !is_new || is_costly || !self.may_shrink() {
            return self.learn(whole);
        }
        if fault.symptom == Symptom::Hang {
            return self.explain_hang(whole, &history, probes);
        }
        let by_parts = call
            .and_then(|call| self.explain_by_calls(case, call, fault, probes))
            .or_else(|| self.explain_by_one_of(parts::simpler_scenarios(case, fault), probes));
        if let Some(cause) = by_parts {
            return Cause { scenario_rule: Some(whole.rule), ..cause };
        }
        if (0..2).any(|_| probes.afresh(&[], case).is_some()) {
            return self.learn(whole);
        }
        if let Some(cause) = self.explain_by_one_of(parts::long_runs(case, fault), probes) {
            return Cause { scenario_rule: Some(whole.rule), ..cause };
        }
        self.sequence(&history, case, probes).unwrap_or_else(|| self.learn(whole))
    }

    fn explain_hang(
        &mut self,
        hang: Example,
        history: &[Case],
        probes: &mut Probes<'_, '_>,
    ) -> Cause {
        let is_new = !self.examples.iter().any(|known| known.is_like(&hang));
        self.learn(if is_new { hang.hung(history, probes) } else { hang })
    }

    /// Tries the call on other data, and then the scenario's calls one by one.
    fn explain_by_calls(
        &mut self,
        scenario: Case,
        call: Operation,
        fault: &Fault,
        probes: &mut Probes<'_, '_>,
    ) -> Option<Cause> {
        for other in (1..=6).map(|more| Operation { count: call.count + more, ..call }) {
            if let Some(fault) = probes.run(Case::Result(other)) {
                return Some(self.explain_call(other, &fault, probes));
            }
        }
        let earlier = fault.earlier.iter().filter_map(|id| Case::parse(id));
        let earlier: Vec<_> = earlier.filter(|earlier| earlier.ranks() == call.ranks).collect();
        // A workload is itself a sequence of calls, and its rule is about that.
        (scenario.family() != "workload")
            .then(|| self.sequence(&earlier, Case::Result(call), probes))
            .flatten()
    }

    /// The cause of the first of `scenarios` that fails in the same way.
    fn explain_by_one_of(
        &mut self,
        scenarios: Vec<Case>,
        probes: &mut Probes<'_, '_>,
    ) -> Option<Cause> {
        let fails = |part| Some((part, probes.afresh(&[], part)?));
        let (part, fault) = scenarios.into_iter().find_map(fails)?;
        Some(self.explain_scenario(part, &fault, probes))
    }

    fn sequence(
        &mut self,
        history: &[Case],
        case: Case,
        probes: &mut Probes<'_, '_>,
    ) -> Option<Cause> {
        if self.sequences == MOST_SEQUENCES {
            return None;
        }
        // A scenario's few calls cost little to try.
        self.sequences += usize::from(history.len() > 64);
        Example::after(history, case, probes).map(|example| self.learn(example))
    }

    fn may_shrink(&mut self) -> bool {
        self.shrinkings += 1;
        self.shrinkings <= MOST_SHRINKINGS
    }

    fn learn(&mut self, example: Example) -> Cause {
        match self.examples.iter().position(|known| known.is_like(&example)) {
            Some(known) if !example.is_shrunk => self.cause(known),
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
        Cause { example, rule: self.examples[example].rule, scenario_rule: None }
    }

    /// Counts `case` among the failures that `cause` explains.
    pub(crate) fn add(&mut self, cause: Cause, case: Case) {
        self.examples[cause.example].members.push(case);
    }

    /// The likeliest root cause comes first.
    pub(crate) fn findings(mut self, rerun: impl Fn(&Case, &Recipe) -> String) -> Vec<Finding> {
        self.examples.retain(|example| !example.members.is_empty());
        self.examples.sort_by_key(Example::remoteness);
        let finding = |example: Example| Finding {
            rule: example.rule.to_string(),
            rule_text: example.rule.text().to_owned(),
            shared: shared::shared(&example.members),
            example: example.case.to_string(),
            after: match &example.recipe {
                Recipe::After(before) => before.iter().map(Case::to_string).collect(),
                Recipe::Alone | Recipe::Repeated | Recipe::WholeRun => Vec::new(),
            },
            message: example.fault.message,
            shape: example.fault.shape,
            rerun: rerun(&example.case, &example.recipe),
            cases: example.members.iter().map(Case::to_string).collect(),
        };
        self.examples.into_iter().map(finding).collect()
    }
}
