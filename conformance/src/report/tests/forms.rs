use serde_json::json;

use super::*;

fn failing_report() -> Report {
    let mut report = report_of([
        case(Call::AllReduce, DType::F32, Op::Sum, Status::Passed),
        case(Call::AllReduce, DType::F32, Op::Avg, Status::Failed),
        case(Call::AllReduce, DType::I8, Op::Sum, Status::Passed),
        case(Call::AllReduce, DType::I8, Op::Max, Status::Skipped),
        case(Call::Reduce, DType::I8, Op::Sum, Status::Passed),
        CaseReport::new("ordering/chain", "R20", Status::Passed),
    ]);
    let id = report.cases[1].id.clone();
    report.findings.push(Finding {
        rule: "R7".into(),
        rule_text: "avg divides".into(),
        shared: String::new(),
        example: id.clone(),
        after: Vec::new(),
        message: "expected 2.0, got 6.0".into(),
        shape: Some("the sum is not divided by the number of ranks".into()),
        rerun: "cclkit conform --seed 7".into(),
        cases: vec![id],
    });
    report
}

#[test]
fn the_summary_has_the_table_the_findings_and_the_verdict() {
    let expected = "\
acme 1.2
  level        quick
  seed         7
  reference    the oracle (exact arithmetic)

                 i8  f32  route
all_reduce     part FAIL  native, emulated
reduce           ok    -  native
(part: some ops were skipped, -: no case)

ordering       1 passed

Skipped:
       1  expected 2.0, got 6.0

FAIL all_reduce/f32/avg/ranks=3   rule R7: avg divides
  expected 2.0, got 6.0
  this looks like: the sum is not divided by the number of ranks
  rerun: cclkit conform --seed 7

FAILED: 4 passed, 1 failed, 1 skipped in 0.0 s";
    assert_eq!(failing_report().to_string(), expected);
}

#[test]
fn the_json_keeps_its_keys() {
    let json = serde_json::to_value(failing_report()).unwrap();
    assert_eq!((&json["format"], &json["seed"]), (&json!(1), &json!(7)));
    assert_eq!(json["summary"], json!({"passed": 4, "failed": 1, "skipped": 1, "waived": 0}));
    assert_eq!(
        json["adaptor"],
        json!({"name": "acme", "version": "1.2", "path": null, "device": null,
            "library": {"path": null, "version": null, "stand_in": false}})
    );
    assert_eq!(
        json["reference"],
        json!({"kind": "oracle", "name": "oracle", "compared": 0, "lacking": 0, "adaptor": null,
            "path": null, "wrong": []})
    );
    assert_eq!(
        json["cases"][1],
        json!({"id": "all_reduce/f32/avg/ranks=3", "rule": "R7", "route": "emulated",
            "status": "failed", "message": "expected 2.0, got 6.0", "call": "all_reduce",
            "dtype": "f32", "op": "avg"})
    );
}

/// Each count of the root element, beside the number of elements that it counts.
fn junit_counts(report: &Report) -> [usize; 4] {
    let xml = junit::render(report);
    let document = roxmltree::Document::parse(&xml).unwrap();
    [("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]
        .map(|(attribute, tag)| {
            let count = document.descendants().filter(|node| node.has_tag_name(tag)).count();
            assert_eq!(document.root_element().attribute(attribute), Some(&*count.to_string()));
            count
        })
}

#[test]
fn junit_counts_agree_with_its_elements() {
    assert_eq!(junit_counts(&failing_report()), [7, 1, 0, 1]);
}

#[test]
fn a_run_that_is_interrupted_or_empty_is_a_pass_in_no_form() {
    let one = |status| report_of([case(Call::Reduce, DType::I8, Op::Sum, status)]);
    let interrupted = Report { interrupted: true, ..one(Status::Passed) };
    assert!(one(Status::Passed).passed());
    for (report, why) in
        [(interrupted, "was interrupted"), (one(Status::Skipped), "No case passed")]
    {
        assert!(!report.passed());
        assert_eq!(junit_counts(&report)[2], 1);
        for form in [report.to_string(), html::render(&report)] {
            assert!(form.contains(why) && !form.contains("Passed") && !form.contains("PASSED"));
        }
    }
}

#[test]
fn every_form_says_that_a_library_is_a_stand_in() {
    let mut report = failing_report();
    report.adaptor.library.stand_in = true;
    for form in [report.to_string(), html::render(&report), junit::render(&report)] {
        assert!(form.contains("ran on a stand-in"), "{form}");
    }
}

#[test]
fn markup_and_control_characters_stay_text() {
    let wild = || "<script>\"&]]>\x1b[2J\x07\0\u{9b}\u{202e}\u{ffff}\nPASSED".to_owned();
    let library = LibraryInfo { path: Some(wild()), version: Some(wild()), stand_in: true };
    let subject = Subject {
        name: wild(),
        version: wild(),
        path: Some(wild()),
        library,
        device: Some(wild()),
    };
    let mut report =
        report_of([Status::Failed, Status::Skipped, Status::Waived].map(|status| CaseReport {
            message: wild(),
            ..CaseReport::new(wild(), wild(), status)
        }));
    report.adaptor = subject.clone();
    report.reference = ReferenceInfo {
        kind: ReferenceKind::Recording,
        name: wild(),
        adaptor: Some(subject),
        path: Some(wild()),
        wrong: vec![WrongReference { id: wild(), message: wild() }],
        ..report.reference
    };
    report.provenance.options.insert(wild(), wild());
    report.provenance.facts.insert(wild(), wild());
    (report.notes, report.selection) = (vec![wild()], vec![wild()]);
    report.rules.push(RuleInfo { id: wild(), text: wild() });
    let (rule, reason) = (Some(wild()), wild());
    report.waivers.push(WaiverUse {
        pattern: wild(),
        rule,
        reason,
        line: 1,
        matched: 0,
        waived: 0,
    });
    report.findings.push(Finding {
        rule: wild(),
        rule_text: wild(),
        shared: wild(),
        example: wild(),
        after: vec![wild()],
        message: wild(),
        shape: Some(wild()),
        rerun: wild(),
        cases: vec![wild(), wild()],
    });

    let (text, xml, page) = (report.to_string(), junit::render(&report), html::render(&report));
    for form in [&text, &xml, &page] {
        assert!(!form.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{form}");
    }
    assert!(!text.contains("\nPASSED"), "a plugin forged a line: {text}");
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;"));
    let document = roxmltree::Document::parse(&xml).unwrap();
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert!(failure.text().unwrap().starts_with("<script>\"&]]>\\u{1b}[2J"));
}
