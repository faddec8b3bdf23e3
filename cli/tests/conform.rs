//! `cclkit conform`, on the bundled adaptors and on a plugin with planted faults.

mod common;

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use cclkit_bundle as _;
use common::{Plugin, assert_mentions, cclkit, exits, read_json, reports, sum_of};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;

cclkit_conformance::test!("shm");

/// Each count from 1001 on sets off one fault on rank 1, and so does max over 100 elements or more.
const FAULTS: &str = r#"
    const char *send = call->send;
    char *recv = call->recv;
    int kind = demoMemcpyDeviceToDevice;
    if (own_rank == 1 && call->op == CCLKIT_OP_SUM) switch (call->count) {
        case 1001: demoMemcpyAsync(recv + 28, send, 4, kind, stream); break;
        case 1002: demoMemcpyAsync(recv + 4 * 1002, "", 1, demoMemcpyHostToDevice, stream); break;
        case 1003: demoMemcpyAsync((char *)send + 8, send, 4, kind, stream); break;
        case 1004: fputs("about to crash\n", stderr); raise(SIGABRT);
        case 1005: for (;;) pause();
        case 1006: for (int line = 0; line < 6400; line++) printf("%9999d\n", line); exit(3);
        case 1007: error->report(error, 42, "link \033[2Jdown", NULL); return CCLKIT_ERROR_VENDOR;
        case 1008: fprintf(stderr, "stuck as %d\n", getpid()); for (;;) pause();
    }
    if (call->op == CCLKIT_OP_MAX && call->count >= 100 && call->dtype == CCLKIT_DTYPE_I32)
        demoMemcpyAsync(recv + 4 * 99, "\xde\xad\xbe\xef", 4, demoMemcpyHostToDevice, stream);
    return check(result, error);
"#;

/// What it printed, and its report.
#[track_caller]
fn conform(status: i32, adaptor: impl AsRef<Path>, arguments: &[&str]) -> (String, Value) {
    reports(status, cclkit(&["conform", "--adaptor"]).arg(adaptor.as_ref()).args(arguments))
}

fn cases(report: &Value) -> &[Value] {
    report["cases"].as_array().unwrap()
}

#[test]
fn each_planted_fault_fails_its_case_and_the_run_goes_on() {
    let expected: [(usize, &str, &[&str]); 7] = [
        (1001, "R4", &["rank 1, element 7: expected", "inputs by rank"]),
        (1002, "R12", &["rank 1, the byte 1 past the end of the output"]),
        (1003, "R13", &["rank 1, input element 2 changed"]),
        (1004, "R35", &["rank 1 was killed by SIGABRT", "about to crash"]),
        (1006, "R35", &["rank 1 exited with status 3", "6399"]),
        (1007, "R35", &["rank 1, in all_reduce", "down (code 42)"]),
        (1000, "R4", &[]),
    ];
    let filters = expected.map(|(count, ..)| format!("--filter={}", sum_of(count)));
    let (printed, report) =
        conform(1, Plugin::faulty(FAULTS).file(), &filters.each_ref().map(String::as_str));
    assert_eq!(cases(&report).len(), expected.len());
    for (case, (count, rule, mentions)) in cases(&report).iter().zip(expected) {
        let message = case["message"].as_str().unwrap();
        assert_eq!((&case["id"], &case["rule"]), (&sum_of(count).into(), &rule.into()));
        assert_eq!(case["status"], if mentions.is_empty() { "passed" } else { "failed" });
        assert_mentions(message, mentions);
        assert!(message.len() < 5000, "only the end of a flood is kept");
    }
    assert!(!printed.contains('\x1b'));
}

#[test]
fn a_hang_says_where_each_rank_was_and_the_run_goes_on() {
    let arguments = ["--timeout", "4", "--filter", &sum_of(1005), "--filter", &sum_of(1000)];
    let (printed, report) = conform(1, Plugin::faulty(FAULTS).file(), &arguments);
    assert_mentions(&printed, &["rule R35", "hung", &format!("1: in {}", sum_of(1005))]);
    assert_eq!(cases(&report)[1]["status"], "passed");
}

#[test]
fn one_bug_is_one_finding_whose_smallest_case_reruns() {
    let plugin = Plugin::faulty(FAULTS);
    let arguments = ["--ranks", "2, 3", "--filter", "all_reduce/i32/max", "--seed", "7"];
    let (_, report) = conform(1, plugin.file(), &arguments);
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(finding["example"], "all_reduce/i32/max/ranks=1/count=100");
    assert_eq!(finding["rule"], "R6");
    assert!(finding["cases"].as_array().unwrap().len() > 1);

    let rerun = finding["rerun"].as_str().unwrap().replace('\'', "");
    let printed = exits(1, &mut cclkit(&rerun.split(' ').skip(1).collect::<Vec<_>>()));
    assert_mentions(&printed, &[finding["message"].as_str().unwrap()]);

    let (_, report) = conform(1, plugin.file(), &[&arguments[..], &["--fail-fast"]].concat());
    assert_eq!(report["summary"]["failed"], 1);
}

#[test]
fn an_interrupted_run_writes_its_report_and_leaves_no_rank() {
    let plugin = Plugin::faulty(FAULTS);
    let (json, log) = (plugin.folder().join("report.json"), plugin.folder().join("log"));
    let mut command = cclkit(&["conform", "--timeout", "600", "--filter", &sum_of(1000)]);
    command
        .args(["--filter", &sum_of(1008), "--adaptor"])
        .arg(plugin.file())
        .arg("--json")
        .arg(&json);
    command.env("CCLKIT_LOG", "warn").stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap());
    let mut run = command.spawn().unwrap();
    let stuck_rank = || {
        let log = fs::read_to_string(&log).unwrap();
        Pid::from_raw(log.split_once("stuck as ")?.1.split_once('\n')?.0.parse().ok()?)
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    while stuck_rank().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(2));
    assert!(test_kill_process(stuck_rank().unwrap()).is_err());
    let report = read_json(&json);
    assert_eq!((&report["interrupted"], &report["summary"]["passed"]), (&true.into(), &1.into()));
}

#[test]
fn a_run_in_which_nothing_passed_fails() {
    let plugin = Plugin::with(&[("max_world_size = DEMO_MAX_RANKS", "max_world_size = 2")]);
    let (printed, report) = conform(1, plugin.file(), &["--ranks", "3", "--filter", "gather/f32"]);
    assert_mentions(&printed, &["cannot run 3 ranks"]);
    assert!(cases(&report).iter().all(|case| case["status"] == "skipped"));
}

#[test]
fn strict_skips_just_what_is_emulated() {
    let arguments = ["--strict", "--level", "quick", "--ranks", "3", "--filter", "all_reduce"];
    let (printed, report) = conform(0, "sim", &arguments);
    assert_mentions(&printed, &["strict mode refuses"]);
    for case in cases(&report) {
        assert_eq!(case["status"] == "skipped", case["route"] == "emulated", "{case}");
    }
}

#[test]
fn the_same_seed_gives_the_same_report() {
    let run = || {
        let arguments = ["--level", " Quick", "--ranks", "2,", "--filter", "*/f32", "--seed", "3"];
        let (_, mut report) = conform(0, "shm", &arguments);
        report["seconds"].take();
        report["provenance"]["date"].take();
        report
    };
    assert_eq!(run(), run());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let refusals: [(&[&str], &[&str]); 11] = [
        (&["--adaptor", "acme"], &["acme", "shm", "sim"]),
        (&["--adaptor", "./libcclkit_gone.so"], &["libcclkit_gone.so"]),
        (&["--filter", "allreduce*"], &["allreduce*", "matches no case"]),
        (&["--filter", "gather", "--filter", "R99"], &["R99", "matches no case"]),
        (&["--filter", "[a"], &["[a", "not a valid glob"]),
        (&["--skip", "*"], &["leaves no case"]),
        (&["--ranks", "0"], &["0 ranks", "1 to 64"]),
        (&["--ranks", "2,65"], &["65 ranks", "1 to 64"]),
        (&["--level", "fast"], &["fast", "quick, standard, full"]),
        (&["--option", "colour=red"], &["colour"]),
        (&["--json", "/no/such/folder/report.json"], &["/no/such/folder"]),
    ];
    for (arguments, mentions) in refusals {
        assert_mentions(&exits(2, cclkit(&["conform"]).args(arguments)), mentions);
    }
    for variable in ["CCLKIT_STRICT", "CCLKIT_TIMEOUT", "CCLKIT_ADAPTOR"] {
        assert_mentions(&exits(2, cclkit(&["conform"]).env(variable, "ture")), &[variable, "ture"]);
    }
    let printed = exits(2, &mut cclkit(&["conform", "--option", "methods=some"]));
    assert_mentions(&printed, &["methods"]);
}
