//! The report as JUnit XML: a suite for each first part of the ids, and a test for each case.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};

use super::text::{block, line};
use super::{CaseReport, Finding, Report, Status, Summary, wording};

/// Maud escapes as XML needs, and closes every element that has braces.
pub(super) fn render(report: &Report) -> String {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for case in &report.cases {
        families.entry(case.family()).or_default().push(case);
    }
    let findings: HashMap<&str, &Finding> = report
        .findings
        .iter()
        .flat_map(|finding| finding.cases.iter().map(move |id| (id.as_str(), finding)))
        .collect();
    let adaptor = line(&report.adaptor.name);
    let summary = &report.summary;
    let incomplete = wording::shortfall(report);
    let suites = html! {
        testsuites name={ "cclkit conform " (adaptor) } tests=(summary.total() + 1)
            failures=(summary.failed) errors=(u8::from(incomplete.is_some()))
            skipped=(summary.skipped + summary.waived) time=(format!("{:.3}", report.seconds)) {
            "\n" (run_suite(report, incomplete.as_deref())) "\n"
            @for (family, cases) in &families {
                (suite(&format!("{adaptor}.{}", line(family)), cases, &findings)) "\n"
            }
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string())
}

/// One test stands for the run itself, so that a CI that reads only this file never takes an
/// interrupted or an empty run for a pass.
fn run_suite(report: &Report, incomplete: Option<&str>) -> Markup {
    let name = format!("{}.run", line(&report.adaptor.name));
    let stale = report.waivers.iter().filter(|waiver| waiver.waived == 0);
    let stale = stale.map(|waiver| {
        format!("Waiver {} is {}.", line(&waiver.pattern), wording::waiver_effect(waiver))
    });
    let remarks = wording::caveats(report).into_iter().chain(wording::comparison(report));
    let remarks: Vec<_> = remarks.chain(wording::blame(report)).chain(stale).collect();
    html! {
        testsuite name=(name) tests="1" failures="0" errors=(u8::from(incomplete.is_some())) skipped="0" {
            properties {
                property name="adaptor" value=(wording::title(&report.adaptor)) {}
                @for (label, text) in wording::facts(report) { property name=(label) value=(text) {} }
            }
            testcase classname=(name) name="the run is complete" {
                @if let Some(why) = incomplete { error message=(why) {} }
            }
            system-out { (remarks.join("\n")) }
        }
    }
}

fn suite(name: &str, cases: &[&CaseReport], findings: &HashMap<&str, &Finding>) -> Markup {
    let mut counts = Summary::default();
    cases.iter().for_each(|case| counts.count(case.status));
    html! {
        testsuite name=(name) tests=(cases.len()) failures=(counts.failed) errors="0"
            skipped=(counts.skipped + counts.waived) {
            @for case in cases {
                "\n" testcase classname=(name) name=(line(&case.id)) {
                    (outcome(case, findings.get(case.id.as_str()).copied()))
                }
            }
        }
    }
}

fn outcome(case: &CaseReport, finding: Option<&Finding>) -> Markup {
    let headline = || line(case.message.lines().next().unwrap_or_default());
    html! {
        @match case.status {
            Status::Passed => {}
            Status::Skipped | Status::Waived => skipped message=(headline()) {},
            Status::Failed => failure type=(line(&case.rule)) message=(headline()) {
                (block(&case.message, ""))
                @if let Some(finding) = finding { "\n\n" (finding) }
            },
        }
    }
}
