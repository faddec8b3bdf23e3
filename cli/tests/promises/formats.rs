//! The files that users keep, and the JSON that their scripts read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::common::{assert_mentions, exits, read_json};
use crate::{ADVICE, beside, frozen_plugin, pin};

pub(crate) const RECORDING: &str = "recording-1";
pub(crate) const WAIVERS: &str = "waivers-1.toml";

const BENCH: &str = "bench all_reduce --adaptor frozen -b 8 -e 8 -n 1";

/// Each pin, and the status and arguments of the command that writes it.
pub(crate) const REPORTS: [(&str, i32, &str); 4] = [
    (
        "conform-1.json",
        1,
        "conform --adaptor frozen --level quick --ranks 2 --reference recording-1
         --waivers waivers-1.toml --filter all_reduce/f32/sum/*
         --filter all_reduce/f32/sum/ranks=2/count=1001 --filter all_reduce/f32/sum/ranks=2/count=1002",
    ),
    ("list-1.json", 0, "list"),
    ("doctor-1.json", 0, "doctor --adaptor frozen"),
    ("bench-1.json", 0, BENCH),
];

fn stored(name: &str) -> std::path::PathBuf {
    pin("formats").join(name)
}

/// The JSON of a command, run beside the spoiled plugin and the pinned files that it reads.
fn report(status: i32, arguments: &str) -> Value {
    let plugin = frozen_plugin(&["-DSPOILED"]);
    for name in [RECORDING, WAIVERS] {
        fs::copy(stored(name), plugin.path().join(name)).unwrap();
    }
    exits(status, beside(&plugin, arguments).args(["--json", "out.json"]));
    read_json(&plugin.path().join("out.json"))
}

/// The path of each key, with the types besides null that it has.
fn shape(value: &Value) -> BTreeMap<String, BTreeSet<&'static str>> {
    let (kind, children): (_, Vec<(&str, &Value)>) = match value {
        Value::Null => (None, Vec::new()),
        Value::Bool(_) => (Some("bool"), Vec::new()),
        Value::Number(_) => (Some("number"), Vec::new()),
        Value::String(_) => (Some("text"), Vec::new()),
        Value::Array(items) => (Some("list"), items.iter().map(|item| ("[]", item)).collect()),
        Value::Object(map) => (Some("object"), map.iter().map(|(k, v)| (&**k, v)).collect()),
    };
    let mut found = BTreeMap::from([(String::new(), BTreeSet::from_iter(kind))]);
    for (key, child) in children {
        for (path, kinds) in shape(child) {
            found.entry(format!(".{key}{path}")).or_default().extend(kinds);
        }
    }
    found
}

#[test]
fn every_report_keeps_its_format_number_its_keys_and_their_types() {
    for (name, status, arguments) in REPORTS {
        let (promised, written) = (read_json(&stored(name)), report(status, arguments));
        assert_eq!((&promised["format"], &written["format"]), (&json!(1), &json!(1)), "{name}");
        let kept = shape(&written);
        for (path, kinds) in shape(&promised) {
            let now = kept.get(&path).unwrap_or_else(|| panic!("{name} lost {path}; {ADVICE}"));
            assert!(
                kinds.is_empty() || now.is_subset(&kinds),
                "{name}: {path} is {now:?}; {ADVICE}"
            );
        }
    }
}

#[test]
fn a_recording_is_still_read_and_its_cases_still_have_its_inputs() {
    let arguments = "conform --adaptor shm --level quick --ranks 2 --reference recording-1";
    let written = report(0, arguments);
    assert_eq!((&written["seed"], &written["reference"]["wrong"]), (&json!(3), &json!([])));
    let is_whole = !written["notes"].to_string().contains("record again");
    assert!(is_whole && written["reference"]["compared"].as_u64() > Some(100), "{ADVICE}");
}

#[test]
fn a_waiver_file_still_covers_its_case_and_no_other() {
    let summary = &report(REPORTS[0].1, REPORTS[0].2)["summary"];
    assert_eq!((&summary["waived"], &summary["failed"]), (&json!(1), &json!(1)));
}

#[test]
fn a_benchmark_is_still_a_baseline() {
    let plugin = frozen_plugin(&[]);
    let mut command = beside(&plugin, &format!("{BENCH} --margin 1e12 --baseline"));
    assert_mentions(&exits(0, command.arg(stored("bench-1.json"))), &["0 of 2 timings"]);
}
