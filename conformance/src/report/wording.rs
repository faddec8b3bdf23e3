//! The sentences that every form of the report shares. All come out as plain text on one line.

use std::collections::BTreeMap;

use cclkit_adaptor::Feature;

use super::text::{counted, line, listed, number};
use super::{Provenance, ReferenceKind, Report, Subject, Summary, WaiverUse};

/// `shm 0.1.0`.
pub(super) fn title(subject: &Subject) -> String {
    line(format!("{} {}", subject.name, subject.version).trim_end())
}

/// The run's result in one word.
pub(super) fn verdict(report: &Report) -> &'static str {
    if report.interrupted {
        "Interrupted"
    } else if report.passed() {
        "Passed"
    } else {
        "Failed"
    }
}

/// `10 passed, 2 failed`, without the counts that are zero.
pub(super) fn counts(summary: &Summary) -> String {
    let Summary { passed, failed, skipped, waived } = *summary;
    let all = [(passed, "passed"), (failed, "failed"), (waived, "waived"), (skipped, "skipped")];
    let some = all.into_iter().filter(|&(count, _)| count > 0 || summary.total() == 0);
    listed(some.map(|(count, status)| format!("{} {status}", number(count))))
}

/// What was run, and on what, under a label each.
pub(super) fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let subject = &report.adaptor;
    let filled = |text: String| Some(text).filter(|text| !text.is_empty());
    let facts = [
        ("plugin", subject.path.clone()),
        ("library", library(subject)),
        ("device", subject.device.clone()),
        ("level", Some(report.level.clone())),
        ("selection", filled(report.selection.join(" "))),
        ("ranks", filled(listed(&report.ranks))),
        ("seed", Some(report.seed.to_string())),
        ("reference", Some(reference(report))),
    ];
    let facts = facts.into_iter().chain(provenance(&report.provenance));
    facts.filter_map(|(label, text)| Some((label, line(&text?)))).collect()
}

/// Always the same labels. What a report does not state has no text.
pub(super) fn provenance(run: &Provenance) -> [(&'static str, Option<String>); 10] {
    let pairs =
        |map: &BTreeMap<_, _>| listed(map.iter().map(|(key, value)| format!("{key}={value}")));
    let hash =
        |hash: &Option<String>| hash.as_ref().map_or(String::new(), |it| format!("BLAKE3 {it}"));
    let models = run.devices.chunk_by(|a, b| a.name == b.name).map(|alike| {
        let model = alike[0].name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
        listed(alike.iter().map(|device| device.index)) + &model
    });
    [
        ("options", pairs(&run.options)),
        ("strict", if run.strict { "emulated calls are skipped" } else { "" }.to_owned()),
        ("devices", listed(models)),
        ("declares", listed(&run.features)),
        ("facts", pairs(&run.facts)),
        ("plugin hash", hash(&run.plugin_blake3)),
        ("library hash", hash(&run.library_blake3)),
        ("CPU", run.cpu.clone()),
        ("OS", run.os.clone()),
        ("date", run.date.clone()),
    ]
    .map(|(label, text)| (label, Some(text).filter(|text| !text.is_empty())))
}

pub(super) fn library(subject: &Subject) -> Option<String> {
    let library = &subject.library;
    let stand_in = library.stand_in.then_some("a stand-in");
    let parts = [library.version.as_deref(), library.path.as_deref(), stand_in];
    Some(listed(parts.into_iter().flatten())).filter(|text| !text.is_empty())
}

fn reference(report: &Report) -> String {
    let reference = &report.reference;
    let Some(subject) = &reference.adaptor else {
        return "the oracle (exact arithmetic)".to_owned();
    };
    let how = match (reference.kind, &reference.path) {
        (ReferenceKind::Recording, Some(path)) => format!("recorded in {path}"),
        (ReferenceKind::Recording, None) => "recorded".to_owned(),
        _ => "run live".to_owned(),
    };
    let library = library(subject).map(|library| format!("; library {library}"));
    let device = subject.device.as_ref().map(|device| format!("; device {device}"));
    format!(
        "{}, {how}{}{}",
        title(subject),
        library.unwrap_or_default(),
        device.unwrap_or_default()
    )
}

/// How much a reference other than the oracle was used.
pub(super) fn comparison(report: &Report) -> Option<String> {
    let reference = &report.reference;
    (reference.kind != ReferenceKind::Oracle).then(|| {
        format!(
            "{} compared with {}; {} that it lacks were checked only against the oracle.",
            counted(reference.compared, "case"),
            line(&reference.name),
            number(reference.lacking),
        )
    })
}

/// That the reference is wrong, if it is.
pub(super) fn blame(report: &Report) -> Option<String> {
    let reference = &report.reference;
    (!reference.wrong.is_empty()).then(|| {
        format!(
            "The reference is wrong: according to the oracle, {} fails \
             {}. That does not count against {}.",
            line(&reference.name),
            counted(reference.wrong.len(), "case"),
            line(&report.adaptor.name),
        )
    })
}

/// All that limits what the verdict means, then the run's own notes.
pub(super) fn caveats(report: &Report) -> Vec<String> {
    let mut caveats = Vec::from_iter(shortfall(report));
    let subjects =
        [("adaptor", Some(&report.adaptor)), ("reference", report.reference.adaptor.as_ref())];
    for (role, subject) in subjects {
        if let Some(subject) = subject.filter(|subject| subject.library.stand_in) {
            caveats.push(format!(
                "The {role}, {}, ran on a stand-in, not on its vendor's library or device.",
                line(&subject.name)
            ));
        }
    }
    let is_declared =
        |it: &Feature| report.provenance.features.iter().any(|name| name == it.name());
    let differences = listed(Feature::DIFFERENCES.into_iter().filter(is_declared));
    if !differences.is_empty() {
        caveats.push(format!(
            "The adaptor's arithmetic differs from IEEE 754: it declares {differences}."
        ));
    }
    caveats.extend(report.notes.iter().map(|note| line(note)));
    caveats
}

/// Why the run says less than it was asked to, if it does.
pub(super) fn shortfall(report: &Report) -> Option<String> {
    let done = report.cases.len();
    let progress = format!("after {} of {}", number(done), counted(report.selected, "case"));
    if report.interrupted {
        Some(format!("The run was interrupted {progress}."))
    } else if done < report.selected {
        Some(format!("The run stopped {progress}."))
    } else if report.summary.passed + report.summary.failed == 0 {
        Some("No case passed, so the run counts as a failure.".to_owned())
    } else {
        None
    }
}

/// What a waiver did.
pub(super) fn waiver_effect(waiver: &WaiverUse) -> String {
    match (waiver.waived, waiver.matched) {
        (0, 0) => "unused: it matches no case that ran".to_owned(),
        (0, matched) => {
            format!("stale: it no longer matches a failure ({} ran)", counted(matched, "case"))
        }
        (waived, _) => format!("covers {}", counted(waived, "failure")),
    }
}

/// An error as a share of its bound.
pub(super) fn share(error: f64) -> String {
    if error < 1000.0 { format!("{:.1}%", error * 100.0) } else { "far over".to_owned() }
}
