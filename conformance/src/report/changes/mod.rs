//! What changed between reports, for `cclkit compare`.

mod html;
mod terminal;

use std::collections::{BTreeMap, HashMap};

use cclkit_adaptor::{Error, Result};

use super::stored::{StoredCase, StoredReport};
use super::text::{counted, line, listed};
use super::{Route, Status, wording};

/// How a case differs from the baseline's. The regressions come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Failing,
    NewAndFailing,
    Waived,
    Skipped,
    Emulated,
    NotReached,
    Fixed,
    NowRuns,
    NoLongerEmulated,
    StillFailing,
    NotSelected,
    New,
}

impl Change {
    fn between(before: Option<&StoredCase>, after: &StoredCase) -> Option<Self> {
        use Status::*;
        let is_emulated = |case: &StoredCase| case.route == Some(Route::Emulated);
        let Some(before) = before else {
            return Some(if after.status == Failed { Self::NewAndFailing } else { Self::New });
        };
        Some(match (before.status, after.status) {
            (Passed | Skipped, Failed) => Self::Failing,
            (Passed, Waived) => Self::Waived,
            (Passed | Failed | Waived, Skipped) => Self::Skipped,
            (Failed | Waived, Passed) => Self::Fixed,
            (Skipped, Passed) => Self::NowRuns,
            (Failed | Waived | Skipped, Failed | Waived) => Self::StillFailing,
            (Passed, Passed) if is_emulated(after) && !is_emulated(before) => Self::Emulated,
            (Passed, Passed) if is_emulated(before) && !is_emulated(after) => {
                Self::NoLongerEmulated
            }
            (Passed, Passed) | (Skipped, Skipped) => return None,
        })
    }

    fn is_regression(self) -> bool {
        self < Self::Fixed
    }

    fn heading(self) -> &'static str {
        match self {
            Self::Failing => "Newly failing",
            Self::NewAndFailing => "Failing, and not in the baseline",
            Self::Waived => "Newly failing, under a waiver",
            Self::Skipped => "Newly skipped",
            Self::Emulated => "Newly emulated",
            Self::NotReached => "Not run, in a run that stopped early",
            Self::Fixed => "Fixed",
            Self::NowRuns => "No longer skipped",
            Self::NoLongerEmulated => "No longer emulated",
            Self::StillFailing => "Failing or waived, and did not pass in the baseline",
            Self::NotSelected => "Only in the baseline",
            Self::New => "Not in the baseline",
        }
    }

    /// The case's id, with the reason where that is news.
    fn describe(self, case: &StoredCase) -> String {
        let reason = case.message.lines().next().unwrap_or_default();
        line(&match (self, case.status) {
            (Self::NotReached | Self::NotSelected, _) | (_, Status::Passed) => case.id.clone(),
            (_, Status::Skipped) => format!("{}   {reason}", case.id),
            (_, Status::Failed | Status::Waived) => {
                format!("{}   {}: {reason}", case.id, case.rule)
            }
        })
    }
}

/// One report against the baseline.
struct Difference {
    /// How many cases both hold.
    common: usize,
    cases: BTreeMap<Change, Vec<String>>,
}

impl Difference {
    fn between(baseline: &StoredReport, later: &StoredReport) -> Result<Self> {
        let (before, after) = (by_id(baseline), by_id(later));
        let common = after.keys().filter(|id| before.contains_key(*id)).count();
        if common == 0 {
            let text = format!("{} and {} have no case in common", baseline.file, later.file);
            return Err(Error::invalid_argument(text)
                .with_help("make both with the same --level, --ranks and --filter"));
        }
        let mut cases = BTreeMap::<_, Vec<_>>::new();
        let mut add =
            |change: Change, case| cases.entry(change).or_default().push(change.describe(case));
        for case in later.cases.iter().filter(|&case| std::ptr::eq(after[&*case.id], case)) {
            if let Some(change) = Change::between(before.get(&*case.id).copied(), case) {
                add(change, case);
            }
        }
        let absent = if later.is_complete() { Change::NotSelected } else { Change::NotReached };
        for case in baseline.cases.iter().filter(|case| !after.contains_key(&*case.id)) {
            add(absent, case);
        }
        Ok(Self { common, cases })
    }

    fn regressions(&self) -> usize {
        let worse = self.cases.iter().filter(|(change, _)| change.is_regression());
        worse.map(|(_, cases)| cases.len()).sum()
    }

    fn verdict(&self) -> String {
        let common = counted(self.common, "case");
        match self.regressions() {
            0 => format!("No regression, with {common} in common"),
            count => format!("{}, with {common} in common", counted(count, "regression")),
        }
    }
}

/// Of a case that ran more than once, a failure counts.
fn by_id(report: &StoredReport) -> HashMap<&str, &StoredCase> {
    let failed = report.cases.iter().filter(|case| case.status == Status::Failed);
    report.cases.iter().chain(failed).map(|case| (case.id.as_str(), case)).collect()
}

/// Each of several reports against the first.
pub struct Changes {
    baseline: StoredReport,
    later: Vec<(StoredReport, Difference)>,
}

impl Changes {
    /// Refuses a report that shares no case with the baseline.
    pub fn new(baseline: StoredReport, later: Vec<StoredReport>) -> Result<Self> {
        let compare = |report| Difference::between(&baseline, &report).map(|it| (report, it));
        Ok(Self { later: later.into_iter().map(compare).collect::<Result<_>>()?, baseline })
    }

    /// Whether any report is worse than the baseline in any case.
    pub fn has_regression(&self) -> bool {
        self.later.iter().any(|(_, difference)| difference.regressions() > 0)
    }
}

/// What a report is of, under the same labels for every report.
fn facts(report: &StoredReport) -> Vec<(&'static str, String)> {
    let report_facts = [
        ("adaptor", Some(wording::title(&report.adaptor))),
        ("result", Some(wording::counts(&report.summary))),
        ("library", wording::library(&report.adaptor)),
        ("device", report.adaptor.device.clone()),
        ("level", Some(report.level.clone())),
        ("selection", Some(report.selection.join(" "))),
        ("ranks", Some(listed(&report.ranks))),
        ("seed", Some(report.seed.to_string())),
        ("cclkit", Some(report.cclkit.clone())),
    ];
    let all = report_facts.into_iter().chain(wording::provenance(&report.provenance));
    let or_dash = |text: Option<String>| text.filter(|it| !it.is_empty()).unwrap_or("-".into());
    all.map(|(label, text)| (label, line(&or_dash(text)))).collect()
}
