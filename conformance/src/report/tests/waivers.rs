use cclkit_adaptor::Result;

use super::*;

const CLEAN: &str = "[[waiver]]\npattern = \"all_reduce/f64/*\"\nreason = \"no f64 unit\"\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Waivers> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Waivers::read(file.path())
}

/// A run in which f64 and f32 fail in `all_reduce`, and `reduce` passes.
fn run(waivers: &Waivers) -> Report {
    let mut cases = [
        case(Call::AllReduce, DType::F64, Op::Sum, Status::Failed),
        case(Call::AllReduce, DType::F32, Op::Sum, Status::Failed),
        case(Call::Reduce, DType::F64, Op::Sum, Status::Passed),
    ];
    cases.iter_mut().for_each(|case| waivers.apply(case));
    Report { waivers: waivers.uses(&cases), ..report_of(cases) }
}

#[test]
fn a_file_reads_the_same_however_it_is_saved() {
    for text in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("\n# known\n\n{}", CLEAN.replace('\n', "  \n\n")),
        CLEAN.replace("all_reduce/f64/*", " All_Reduce/F64/* ").trim_end().to_owned(),
        CLEAN.replace("/*", ""),
        format!("{CLEAN}rule = \" r7\""),
    ] {
        let report = run(&read(&text).unwrap());
        let statuses: Vec<_> = report.cases.iter().map(|case| case.status).collect();
        assert_eq!(statuses, [Status::Waived, Status::Failed, Status::Passed], "{text:?}");
        assert_eq!(report.cases[0].message, "waived: no f64 unit\nexpected 2.0, got 6.0");
    }
}

#[test]
fn a_file_of_another_format_is_refused_for_that_and_not_for_its_keys() {
    assert!(read(format!("format = 1\n{CLEAN}")).is_ok());
    let error = read(format!("format = 2\n{CLEAN}until = 3")).unwrap_err().to_string();
    assert!(error.contains("line 1: the file has format 2, and this cclkit reads 1"), "{error}");
}

#[test]
fn a_run_whose_failures_are_all_waived_passes() {
    assert!(run(&read(CLEAN.replace("f64/", "")).unwrap()).passed());
}

#[test]
fn a_waiver_with_a_rule_covers_no_other() {
    assert_eq!(run(&read(format!("{CLEAN}rule = \"R8\"")).unwrap()).summary.waived, 0);
}

#[test]
fn a_waiver_that_covers_no_failure_is_reported() {
    let text = [CLEAN, &CLEAN.replace("all_", ""), &CLEAN.replace("all_reduce", "gather")].concat();
    let report = run(&read(text).unwrap());
    let summary = report.to_string();
    for line in [
        "line 2, all_reduce/f64/*: covers 1 failure",
        "line 5, reduce/f64/*: stale: it no longer matches a failure",
        "line 8, gather/f64/*: unused",
    ] {
        assert!(summary.contains(line), "{summary}");
    }
    assert!(html::render(&report).contains("stale") && junit::render(&report).contains("stale"));
}

#[test]
fn a_mistake_gets_its_line() {
    for (second, expected) in [
        (CLEAN.replace("reason", "raeson"), "line 6: unknown field `raeson`"),
        (CLEAN.replace("reason", "#"), "line 4: missing field `reason`"),
        (CLEAN.replace("no f64 unit", " "), "line 6: the reason is empty"),
        (CLEAN.replace("f64/*", "[f64"), "line 5: error parsing glob"),
        (CLEAN.replace("*\"", "*"), "line 5: "),
        (CLEAN.replace("pattern = ", "pattern =\u{a0}"), "| pattern =\\u{a0}\"all_reduce"),
        (format!("{CLEAN}rule = \"avg\""), "line 7: \"avg\" is not a rule"),
    ] {
        for first in [CLEAN.to_owned(), format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"))] {
            let error = read(first + &second).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
    let error = read([CLEAN.as_bytes(), b"# caf\xe9"].concat()).unwrap_err().to_string();
    assert!(error.contains("line 4: the text is not UTF-8"), "{error}");
}

#[test]
fn a_file_that_is_missing_or_endless_is_refused() {
    for (path, expected) in [("/missing.toml", "No such file"), ("/dev/zero", "over 1 MiB")] {
        let error = Waivers::read(path.as_ref()).unwrap_err().to_string();
        assert!(error.contains(path) && error.contains(expected), "{error}");
    }
}
