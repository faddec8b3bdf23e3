//! `conform --reference` and `record`.

mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use common::{assert_mentions, cclkit, defects, exits, reports};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// It gets the last element of an all_reduce wrong, with prod on two ranks.
const ONE_WRONG_ELEMENT: &str = "generated-54";

fn small(command: &str, adaptor: &str) -> Command {
    let mut command = cclkit(&[command, "--adaptor", adaptor, "--level=quick", "--ranks=2"]);
    command.env("CCLKIT_DEFECT", ONE_WRONG_ELEMENT);
    command
}

fn record(status: i32, adaptor: &str, folder: &Path) -> PathBuf {
    let path = folder.join("reference.recording");
    let printed = exits(status, small("record", adaptor).arg("--seed=5").arg("--out").arg(&path));
    assert_mentions(&printed, &["Saved"]);
    path
}

/// What it printed, and its JSON.
fn compare(status: i32, adaptor: &str, reference: impl AsRef<Path>) -> (String, Value) {
    let mut command = small("conform", adaptor);
    command.args(["--filter=all_reduce", "--filter=order/barrier", "--reference"]);
    reports(status, command.arg(reference.as_ref()))
}

fn cases<'a>(report: &'a Value, key: &str, value: &str) -> Vec<&'a Value> {
    report["cases"].as_array().unwrap().iter().filter(|case| case[key] == value).collect()
}

#[test]
fn a_right_reference_passes_sim_and_fails_one_wrong_element() {
    let folder = tempfile::tempdir().unwrap();
    let recording = record(0, "shm", folder.path());
    for (reference, kind, seed) in [(Path::new("shm"), "live", 0), (&recording, "recording", 5)] {
        let (printed, report) = compare(0, "sim", reference);
        let (found, results) = (&report["reference"], cases(&report, "call", "all_reduce"));
        assert_eq!((&found["kind"], &found["name"]), (&kind.into(), &"shm".into()));
        assert_eq!(report["seed"], seed);
        assert_eq!(found["compared"], results.len());
        assert_eq!(found["lacking"], cases(&report, "rule", "R25").len());
        assert_eq!(found["wrong"], Value::Array(Vec::new()));
        let has_both = |case: &&Value| {
            case["rounding_error"].as_f64() > Some(0.0) && case["reference_rounding_error"].is_f64()
        };
        assert!(results.iter().any(has_both));
        assert_mentions(&printed, &["cases compared with shm", "Largest rounding error"]);

        let (_, report) = compare(1, &defects(), reference);
        let message = cases(&report, "status", "failed")[0]["message"].as_str().unwrap();
        assert_mentions(message, &["the oracle agrees with shm"]);
        assert_eq!(report["reference"]["wrong"], Value::Array(Vec::new()));
    }
}

#[test]
fn a_wrong_reference_is_blamed_and_fails_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for reference in [PathBuf::from(defects()), record(1, &defects(), folder.path())] {
        let (printed, report) = compare(0, "shm", reference);
        assert_mentions(&printed, &["The reference is wrong", "rule R5", "PASSED"]);
        let wrong = report["reference"]["wrong"].as_array().unwrap();
        assert!(!wrong.is_empty());
        assert!(wrong.iter().all(|case| case["id"].as_str().unwrap().contains("/prod/")));
    }
}

#[test]
fn options_go_to_the_adaptor_alone() {
    let mut command = small("conform", "shm");
    command.env("CCLKIT_OPTIONS", "methods=required");
    exits(0, command.args(["--filter=gather/f32", "--reference", &defects()]));
}

#[test]
fn an_option_with_the_references_name_goes_to_the_reference() {
    let mut command = small("conform", "shm");
    command.env("CCLKIT_OPTIONS", "sim.dtypes=f99").args(["--filter=gather/f32"]);
    exits(0, &mut command);
    assert_mentions(&exits(2, command.arg("--reference=sim")), &["f99"]);
}

#[test]
fn a_reference_that_cannot_serve_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = record(0, "shm", folder.path());
    let whole = fs::read(&path).unwrap();
    let refused =
        |arguments: &[&str]| exits(2, small("conform", "shm").current_dir(&folder).args(arguments));

    let name = "--reference=reference.recording";
    assert_mentions(&refused(&[name, "--seed=6"]), &["has seed 5"]);
    assert_mentions(&refused(&[name, "--json=reference.recording"]), &["would be overwritten"]);
    assert_mentions(&refused(&["--reference=shmm"]), &["the reference", "shmm", "sim"]);
    assert_mentions(&refused(&["--reference=gone.recording"]), &["gone.recording", "No such file"]);
    let changed = |at: usize, change: fn(u8) -> u8| {
        let mut bytes = whole.clone();
        bytes[at] = change(bytes[at]);
        bytes
    };
    for (bytes, cause) in [
        (whole[..whole.len() / 2].to_vec(), "truncated"),
        (changed(whole.len() / 2, |byte| byte ^ 1), "altered"),
        (changed("cclkit recording ".len(), |_| b'2'), "newer format 2"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_mentions(&refused(&[name]), &["reference.recording", cause]);
    }
}

#[test]
fn an_interrupted_record_leaves_the_earlier_file_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("earlier");
    fs::write(&path, "earlier").unwrap();
    let mut command = small("record", &defects());
    command.env("CCLKIT_DEFECT", "hangs").args(["--timeout=600", "--out"]).arg(&path);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();

    // It watches for signals before it starts its ranks, and cannot end while one hangs.
    let status = format!("/proc/{}/status", child.id());
    let catches_interrupt = || {
        let status = fs::read_to_string(&status).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() & 2 != 0
    };
    let started = Instant::now();
    while !catches_interrupt() && started.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(20));
    }
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();

    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_mentions(&String::from_utf8_lossy(&output.stdout), &["Nothing was saved"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
