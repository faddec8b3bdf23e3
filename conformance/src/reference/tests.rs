use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::comparison::Comparison;
use super::format::{Body, decode, encode, seal};
use super::recording::Draft;
use super::*;
use crate::Level;
use crate::cases::Case;
use crate::protocol::Evidence;
use crate::report::{CaseReport, LibraryInfo, Report, Status, Subject};

const EXACT: Evidence = Evidence { inputs: 1, outputs: 2, error: 0.0, exact: true };
const OTHER: Evidence = Evidence { outputs: 3, ..EXACT };
const ROUNDED: Evidence = Evidence { error: 0.25, exact: false, ..EXACT };

fn empty_report() -> Report {
    let library = LibraryInfo { path: None, version: Some("2.30".into()), stand_in: true };
    let device = Some("X1".into());
    let subject = Subject { name: "acme".into(), version: "1".into(), path: None, library, device };
    let mut report = Report::new(subject, "quick", 7);
    report.cclkit = "0.1.0".into();
    report
}

fn recording_of(cases: &[(&str, Status, Option<Evidence>)]) -> Recording {
    let mut draft = Draft::default();
    for (id, status, evidence) in cases {
        let mut case = CaseReport::new(*id, "R4", *status);
        case.message = "off".into();
        draft.add(&case, evidence.as_ref());
    }
    draft.finish(&empty_report())
}

fn sample() -> Recording {
    recording_of(&[
        ("a", Status::Passed, Some(EXACT)),
        ("b", Status::Passed, Some(ROUNDED)),
        ("c", Status::Failed, None),
    ])
}

/// One case, as the adaptor and then the reference had it.
fn compare(ours: (Status, Evidence), theirs: (Status, Option<Evidence>)) -> Report {
    let recording = recording_of(&[("a", theirs.0, theirs.1)]);
    let (mut comparison, mut report) = (Comparison::new(&recording), empty_report());
    let mut case = CaseReport::new("a", "R4", ours.0);
    comparison.add(&mut case, Some(&ours.1));
    report.push(case);
    comparison.finish(&mut report);
    report
}

#[test]
fn a_reference_that_differs_from_a_right_output_is_blamed() {
    for theirs in
        [(Status::Failed, Some(OTHER)), (Status::Failed, None), (Status::Passed, Some(OTHER))]
    {
        let report = compare((Status::Passed, EXACT), theirs);
        assert!(report.passed());
        assert_eq!((report.reference.compared, report.reference.wrong.len()), (1, 1));
        assert!(report.to_string().contains("The reference is wrong"));
    }
}

#[test]
fn a_wrong_adaptor_fails_whatever_the_reference_gave() {
    for (theirs, says, blamed) in [
        ((Status::Passed, Some(EXACT)), "the oracle agrees with acme", 0),
        ((Status::Failed, Some(OTHER)), "fails this case too", 1),
    ] {
        let report = compare((Status::Failed, OTHER), theirs);
        assert!(!report.passed() && report.cases[0].message.contains(says));
        assert_eq!(report.reference.wrong.len(), blamed);
    }
}

#[test]
fn outputs_that_round_may_differ() {
    let ours = Evidence { outputs: 9, error: 0.5, ..ROUNDED };
    let report = compare((Status::Passed, ours), (Status::Passed, Some(ROUNDED)));
    assert!(report.reference.wrong.is_empty());
    assert_eq!(report.cases[0].reference_rounding_error, Some(0.25));
}

#[test]
fn a_case_that_was_skipped_or_had_other_inputs_is_not_counted_as_compared() {
    for theirs in [(Status::Skipped, None), (Status::Passed, Some(Evidence { inputs: 8, ..OTHER }))]
    {
        let report = compare((Status::Passed, EXACT), theirs);
        let reference = &report.reference;
        assert_eq!((reference.compared, reference.lacking, reference.wrong.len()), (0, 1, 0));
        assert!(report.notes.iter().any(|note| note.contains("No case was compared")));
    }
}

#[test]
fn a_recording_brings_its_seed() {
    let reference = Reference::Recorded(sample());
    assert_eq!(reference.seed(None).unwrap(), Some(7));
    assert!(reference.seed(Some(8)).unwrap_err().to_string().contains("has seed 7"));
}

#[test]
fn format_1_never_changes() {
    let stored = include_bytes!("format-1.recording");
    assert_eq!(decode(stored).unwrap(), *sample().body);
    assert_eq!(sample().to_bytes().unwrap(), stored);
}

#[test]
fn the_standard_level_fits_in_2_mb_even_if_every_case_fails() {
    let mut draft = Draft::default();
    for case in Case::all(Level::Standard, Level::Standard.world_sizes()) {
        let Case::Result(operation) = case else { continue };
        let mut line = CaseReport::new(case.to_string(), "R35", Status::Failed);
        line.message = "é".repeat(600);
        draft.add(&line, Some(&Evidence { exact: operation.is_exact(), ..EXACT }));
    }
    let bytes = draft.finish(&empty_report()).to_bytes().unwrap().len();
    assert!((100_000..2_000_000).contains(&bytes), "{bytes}");
}

fn refusal(file: &[u8]) -> String {
    decode(file).unwrap_err().to_string()
}

#[test]
fn a_recording_cut_anywhere_says_so() {
    let file = sample().to_bytes().unwrap();
    for length in 0..file.len() {
        assert!(refusal(&file[..length]).contains("truncated"), "{length}");
    }
}

#[test]
fn other_files_are_told_apart() {
    let file = sample().to_bytes().unwrap();
    let with_first_line =
        |line: &str| [line.as_bytes(), &file["cclkit recording 1\n".len()..]].concat();
    assert!(refusal(&with_first_line("cclkit recording 2\n")).contains("newer format 2"));
    assert!(refusal(&with_first_line("cclkit recording 1\r\n")).contains("altered"));
    assert!(refusal(&[&file[..], b"\n"].concat()).contains("altered"));
    assert!(refusal(b"{\"format\": 1}").contains("not a recording"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_changed_byte_is_refused(at: prop::sample::Index, flipped in 1..=255u8) {
        let mut file = sample().to_bytes().unwrap();
        let at = at.index(file.len());
        file[at] ^= flipped;
        let refusal = refusal(&file);
        prop_assert!(at < "cclkit recording 1\n".len() + 8 || refusal.contains("altered"), "{refusal}");
    }

    /// With a checksum that fits, so that the decoder behind it is reached.
    #[test]
    fn any_content_is_read_back_or_refused(edits: Vec<(prop::sample::Index, u8)>, kept in 0..4usize) {
        let mut body = postcard::to_stdvec(&sample().body).unwrap();
        for (at, byte) in edits.into_iter().take(kept) {
            *at.get_mut(&mut body) = byte;
        }
        match decode(&seal(&body)) {
            Ok::<Body, _>(read) => {
                let again = encode(&read).unwrap();
                prop_assert_eq!(encode(&decode(&again).unwrap()).unwrap(), again);
            }
            Err(error) => prop_assert!(kept > 0 && error.to_string().contains("altered")),
        }
    }

    /// Bytes go in and out, so that lengths and counts no longer fit what follows them.
    #[test]
    fn any_content_that_is_read_can_be_compared_with_and_reported(
        splices in prop::collection::vec(any::<(prop::sample::Index, u8, Vec<u8>)>(), 1..3),
        room in 0..12usize,
    ) {
        let mut body = postcard::to_stdvec(&sample().body).unwrap();
        for (at, removed, put) in splices {
            let start = at.index(body.len());
            let end = (start + usize::from(removed % 3)).min(body.len());
            body.splice(start..end, put.into_iter().take(room / 3));
        }
        check_recording_bytes(&body);
        let Ok(read) = decode(&seal(&body)) else { return Ok(()) };
        let recording = Recording { body: Box::new(read), path: None };
        let (mut comparison, mut report) = (Comparison::new(&recording), empty_report());
        for (id, evidence) in [("a", EXACT), ("b", ROUNDED), ("c", OTHER)] {
            let mut case = CaseReport::new(id, "R4", Status::Passed);
            comparison.add(&mut case, Some(&evidence));
            report.push(case);
        }
        comparison.finish(&mut report);
        prop_assert!(report.passed(), "a recording changed the oracle's verdict");
        prop_assert_eq!(report.reference.compared + report.reference.lacking, 3);
        prop_assert!(!report.to_string().contains(|c: char| c.is_control() && c != '\n'));
        prop_assert!(serde_json::to_string(&report).is_ok());
    }

    #[test]
    fn any_bytes_after_the_first_line_are_refused(rest: Vec<u8>) {
        let refusal = refusal(&[b"cclkit recording 1\n", &rest[..]].concat());
        prop_assert!(refusal.contains("truncated") || refusal.contains("altered"), "{refusal}");
    }
}
