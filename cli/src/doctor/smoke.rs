//! A few cases of the suite, on two ranks.

use std::fmt::{self, Display};
use std::sync::atomic::AtomicBool;

use cclkit::{Adaptor, Options, Result};
use cclkit_conformance::report::Status;
use cclkit_conformance::{Level, Settings, Suite};
use serde::Serialize;

use super::problem::Problem;

/// Between them, they call each of the ten required methods.
const CASES: [&str; 2] =
    ["all_reduce/f32/sum/ranks=2/count=1000", "send_recv/u8/ranks=2/count=1000"];

/// The rule that a case breaks when its ranks cannot open a device or join.
const START_RULE: &str = "R27";

#[derive(Debug, Serialize)]
pub(crate) struct Smoke {
    status: Status,
    /// Whether the ranks lived through their start.
    #[serde(skip)]
    pub(crate) started: bool,
}

impl Smoke {
    pub(crate) fn was_tried(&self) -> bool {
        self.status != Status::Skipped
    }

    pub(crate) fn run(adaptor: &Adaptor, options: &Options) -> Result<(Self, Option<Problem>)> {
        let mut settings = Settings::default();
        settings.options = options.clone();
        settings.level = Level::Quick;
        settings.ranks = vec![2];
        settings.filters = CASES.map(str::to_owned).into();
        settings.fail_fast = true;
        let report = Suite::new(adaptor, settings)?.run(&AtomicBool::new(false), |_| {})?;

        let failed = report.findings.first().map(|finding| Problem {
            message: format!(
                "{} breaks rule {}: {}",
                finding.example, finding.rule, finding.message
            ),
            help: format!("see how far each rank gets: CCLKIT_LOG=debug {}", finding.rerun),
        });
        let reason = report
            .cases
            .iter()
            .find(|case| case.status == Status::Skipped)
            .map(|case| &case.message);
        let skipped =
            reason.or(report.notes.last().filter(|_| !report.passed())).map(|reason| Problem {
                message: format!("two ranks were not tried: {reason}"),
                help: "use a machine with two devices; with one device, \
                     run `cclkit conform --ranks 1`"
                    .into(),
            });
        let status = match (&failed, &skipped) {
            (Some(_), _) => Status::Failed,
            (None, Some(_)) => Status::Skipped,
            (None, None) => Status::Passed,
        };
        let started = report.findings.iter().all(|finding| finding.rule != START_RULE);
        Ok((Self { status, started }, failed.or(skipped)))
    }
}

impl Display for Smoke {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.status {
            Status::Passed => "passed (all_reduce, send and recv)",
            Status::Failed | Status::Waived => "FAILED",
            Status::Skipped => "skipped",
        })
    }
}
