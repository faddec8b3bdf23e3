//! The further runs that a diagnosis makes.

use std::time::Duration;

use crate::cases::Case;
use crate::fault::{Fault, Symptom};
use crate::protocol::Verdict;
use crate::rule::Rule;
use crate::supervisor::{Ending, Halt, Supervisor};

/// Long enough for a case that works to show progress, unless the machine is very busy.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Probes<'a, 'b> {
    supervisor: &'a mut Supervisor<'b>,
    /// Only a failure that shows in this way counts.
    symptom: Symptom,
    /// Once the run is halted, every probe passes at once.
    pub(crate) halt: Option<Halt>,
}

impl<'a, 'b> Probes<'a, 'b> {
    pub(crate) fn new(supervisor: &'a mut Supervisor<'b>, fault: &Fault) -> Self {
        Self { supervisor, symptom: fault.symptom, halt: None }
    }

    /// What the ranks ran before their latest case.
    pub(super) fn history(&self) -> Vec<Case> {
        self.supervisor.history.split_last().map_or(Vec::new(), |(_, before)| before.to_vec())
    }

    /// Runs `case` on the ranks as they are.
    pub(super) fn run(&mut self, case: Case) -> Option<Fault> {
        match self.halt.is_none().then(|| self.supervisor.run(&case))? {
            Ok(Ending { verdict: Verdict::Failed(fault), .. }) => {
                (fault.symptom == self.symptom && fault.rule != Some(Rule::Init)).then_some(fault)
            }
            Ok(_) => None,
            Err(cause) => self.halt.replace(cause).and(None),
        }
    }

    /// Whether `case` seems to hang after `before`. That is the answer too where a further hang
    /// would end the run.
    pub(super) fn seems_to_hang(&mut self, before: &[Case], case: Case) -> bool {
        if !self.supervisor.can_replace_ranks() {
            return true;
        }
        self.supervisor.restart();
        before.iter().for_each(|&earlier| drop(self.run(earlier)));
        self.supervisor.brief_timeout = Some(BRIEF_TIMEOUT);
        let hangs = self.run(case).is_some();
        self.supervisor.brief_timeout = None;
        hangs
    }

    /// Runs `before` and then `case` on new ranks, as a rerun command does.
    pub(super) fn afresh(&mut self, before: &[Case], case: Case) -> Option<Fault> {
        self.supervisor.restart();
        before.iter().for_each(|&earlier| drop(self.run(earlier)));
        self.run(case)
    }
}
