//! Holds each of an adaptor's results against a reference's.

use super::Recording;
use super::format::Results;
use super::recording::key;
use crate::protocol::Evidence;
use crate::report::{CaseReport, ReferenceInfo, ReferenceKind, Report, Status, WrongReference};

pub(crate) struct Comparison<'a> {
    recording: &'a Recording,
    found: ReferenceInfo,
    /// Cases whose inputs have changed since they were recorded.
    outdated: usize,
}

impl<'a> Comparison<'a> {
    pub(crate) fn new(recording: &'a Recording) -> Self {
        let path = recording.path.as_ref().map(|path| path.display().to_string());
        let found = ReferenceInfo {
            kind: if path.is_some() { ReferenceKind::Recording } else { ReferenceKind::Live },
            name: recording.body.adaptor.name.clone(),
            compared: 0,
            lacking: 0,
            adaptor: Some(recording.body.adaptor.clone()),
            path,
            wrong: Vec::new(),
        };
        Self { recording, found, outdated: 0 }
    }

    /// Takes a case that the oracle has judged. That verdict stands; this adds the reference's side.
    pub(crate) fn add(&mut self, case: &mut CaseReport, evidence: Option<&Evidence>) {
        if case.status == Status::Skipped {
            return;
        }
        let Some(entry) = self.recording.body.cases.get(&key(&case.id)) else {
            self.found.lacking += 1;
            return;
        };
        let both = evidence.map(Results::from).zip(entry.results);
        if both.is_some_and(|(ours, theirs)| ours.inputs != theirs.inputs) {
            self.outdated += 1;
            self.found.lacking += 1;
            return;
        }
        self.found.compared += 1;
        case.reference_rounding_error = entry.results.and_then(|theirs| theirs.error);

        let passed = case.status == Status::Passed;
        let differs = both
            .is_some_and(|(ours, theirs)| ours.error.is_none() && ours.outputs != theirs.outputs);
        // The oracle has just accepted our output, whatever it said when the recording was made.
        let unnoticed = (passed && differs)
            .then(|| "its output differs from the only correct output".to_owned());
        let failure = entry.failure.clone().or(unnoticed);
        if !passed {
            let name = &self.found.name;
            case.message += &match (&failure, differs) {
                (Some(_), _) => format!("\nthe reference, {name}, fails this case too"),
                (None, true) => {
                    format!("\nthe output differs from {name}'s, and the oracle agrees with {name}")
                }
                (None, false) => format!("\nthe reference, {name}, passes this case"),
            };
        }
        self.found
            .wrong
            .extend(failure.map(|message| WrongReference { id: case.id.clone(), message }));
    }

    pub(crate) fn finish(self, report: &mut Report) {
        if self.outdated > 0 {
            report.notes.push(format!(
                "The inputs of {} cases have changed since cclkit {} made the recording; record again.",
                self.outdated, self.recording.body.cclkit
            ));
        }
        if self.found.compared == 0 {
            report.notes.push(format!("No case was compared with {}.", self.found.name));
        }
        report.reference = self.found;
    }
}
