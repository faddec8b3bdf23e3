//! What a report states, and the commands that read one: `compare` and `conform --rerun-failed`.

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{ONE_CASE, Plugin, assert_mentions, cclkit, exits, read_json, reports, sum_of};
use serde_json::{Value, json};

const LAST_RELEASE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/promises/formats/conform-1.json");

#[test]
fn a_report_states_its_files_machine_and_options_and_no_build_folder() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libacme.so");
    fs::write(&library, "a library").unwrap();
    let plugin = Plugin::probing(&format!(
        r#"facts->put(facts, "path", {library:?}); facts->put(facts, "firmware", "2.4");
           return CCLKIT_OK;"#
    ));
    let mut command = cclkit(&ONE_CASE);
    command.current_dir(&folder).arg("--adaptor").arg(plugin.file());
    exits(0, command.args(["--json=r.json", "--html=r.html", "--junit=r.xml"]));

    let hash = |path: &Path| blake3::hash(&fs::read(path).unwrap()).to_string();
    let run = &read_json(&folder.path().join("r.json"))["provenance"];
    assert_eq!(run["plugin_blake3"], hash(&plugin.file()));
    assert_eq!(run["library_blake3"], hash(&library));
    assert_eq!(run["facts"], json!({"firmware": "2.4"}));
    let [date, cpu, os] = ["date", "cpu", "os"].map(|key| run[key].as_str().unwrap());
    assert!(date.ends_with('Z') && cpu.contains(std::env::consts::ARCH) && os.contains("Linux"));
    for file in ["r.json", "r.html", "r.xml"] {
        let text = fs::read_to_string(folder.path().join(file)).unwrap();
        assert_mentions(&text, &[&hash(&library), "firmware", date, "libcclkit_acme.so"]);
        for built in [folder.path(), plugin.folder()] {
            assert!(!text.contains(built.file_name().unwrap().to_str().unwrap()), "{text}");
        }
    }
}

#[test]
fn the_ranks_take_the_chosen_devices_and_the_report_says_so() {
    let arguments = ["--devices", "5, 3", "--option", "methods=required"];
    let (printed, report) = reports(0, cclkit(&ONE_CASE).args(arguments));
    let devices = report["provenance"]["devices"].as_array().unwrap();
    assert_eq!(Vec::from_iter(devices.iter().map(|device| &device["index"])), [3, 5]);
    assert_eq!(report["provenance"]["options"], json!({"methods": "required"}));
    assert_mentions(&printed, &["methods=required"]);
    for (devices, mention) in
        [("1,1", "named twice"), ("0,999", "no device 999"), ("a", "as in 2,3")]
    {
        let mut command = cclkit(&ONE_CASE);
        assert_mentions(
            &exits(2, command.args(["--adaptor=sim", "--devices", devices])),
            &[mention],
        );
    }
}

/// The last release's report, with a case for each word of `outcomes`.
fn stored(outcomes: &str) -> Value {
    let case = |(index, outcome): (usize, &str)| {
        let (status, route) =
            if outcome == "emulated" { ("passed", outcome) } else { (outcome, "native") };
        json!({"id": sum_of(index), "rule": "R4", "route": route, "status": status,
            "message": "<b>\u{1b}[2J"})
    };
    let mut report = read_json(Path::new(LAST_RELEASE));
    report["cases"] = outcomes.split(' ').enumerate().map(case).collect();
    report
}

fn compare(folder: &Path, reports: &[Value]) -> Command {
    let mut command = cclkit(&["compare"]);
    for (index, report) in reports.iter().enumerate() {
        let file = format!("{index}.json");
        fs::write(folder.join(&file), format!("\u{feff}{report:#}\n").replace('\n', "\r\n"))
            .unwrap();
        command.arg(file);
    }
    command.current_dir(folder);
    command
}

#[test]
fn compare_names_each_change_and_fails_on_a_regression() {
    let folder = tempfile::tempdir().unwrap();
    for (before, after, status, heading) in [
        ("passed", "failed", 1, "Newly failing: 1"),
        ("skipped", "failed", 1, "Newly failing: 1"),
        ("passed", "waived", 1, "under a waiver: 1"),
        ("passed", "skipped", 1, "Newly skipped: 1"),
        ("failed", "skipped", 1, "Newly skipped: 1"),
        ("passed", "emulated", 1, "Newly emulated: 1"),
        ("passed", "passed failed", 1, "Failing, and not in the baseline: 1"),
        ("failed", "passed", 0, "Fixed: 1"),
        ("skipped", "passed", 0, "No longer skipped: 1"),
        ("emulated", "passed", 0, "No longer emulated: 1"),
        ("failed", "failed", 0, "did not pass in the baseline: 1"),
        ("passed passed", "passed", 0, "Only in the baseline: 1"),
    ] {
        let printed = exits(status, &mut compare(folder.path(), &[stored(before), stored(after)]));
        assert!(printed.contains(heading) && !printed.contains('\x1b'), "{printed}");
    }
    let (whole, mut cut) = (stored("passed passed"), stored("passed"));
    cut["interrupted"] = true.into();
    assert_mentions(&exits(1, &mut compare(folder.path(), &[whole, cut])), &["stopped early: 1"]);
}

#[test]
fn compare_judges_each_report_against_the_first_and_writes_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let (_, today) = reports(0, &mut cclkit(&["conform", "--filter", &sum_of(1)]));
    let all = [stored("passed passed"), stored("failed passed"), today];
    let printed = exits(1, compare(folder.path(), &all).arg("--html=changes.html"));
    assert_mentions(&printed, &["1 regression", "frozen 1.0 -> shm", "No regression"]);
    let page = fs::read_to_string(folder.path().join("changes.html")).unwrap();
    assert_mentions(&page, &["Regressed", &sum_of(0), "&lt;b&gt;", "2.json"]);
    exits(0, &mut cclkit(&["compare", LAST_RELEASE, LAST_RELEASE]));
}

#[test]
fn compare_refuses_what_it_cannot_judge_and_overwrites_no_report() {
    let folder = tempfile::tempdir().unwrap();
    for (other, mention) in [
        (json!({"format": 1, "adaptors": []}), "1.json is not a conformance report"),
        (json!({"format": 2}), "1.json has format 2"),
        (read_json(Path::new(LAST_RELEASE)), "no case in common"),
    ] {
        assert_mentions(
            &exits(2, &mut compare(folder.path(), &[stored("passed"), other])),
            &[mention],
        );
    }
    let mut command = compare(folder.path(), &[stored("passed"), stored("passed")]);
    assert_mentions(&exits(2, command.arg("--html=1.json")), &["would be overwritten"]);
    assert_mentions(
        &exits(2, &mut cclkit(&["compare", LAST_RELEASE, "gone.json"])),
        &["gone.json"],
    );
}

#[test]
fn only_the_failed_cases_of_a_report_run_again_with_its_seed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rerun = |outcomes| {
        fs::write(&file, stored(outcomes).to_string()).unwrap();
        let mut command = cclkit(&["conform", "--rerun-failed"]);
        command.arg(file.path());
        command
    };
    let (_, report) = reports(0, &mut rerun("passed failed waived failed skipped"));
    let ids = report["cases"].as_array().unwrap().iter().map(|case| case["id"].as_str().unwrap());
    assert_eq!(Vec::from_iter(ids), [sum_of(1), sum_of(3)]);
    assert_eq!((&report["seed"], &report["selection"]), (&json!(3), &json!(["--rerun-failed"])));
    assert_mentions(&exits(2, &mut rerun("passed")), &["lists no failed case"]);
}

#[test]
fn one_rank_runs_under_a_wrapper_that_has_the_terminal_and_is_awaited() {
    let plugin = Plugin::faulty(
        r#"if (getenv("WRAPPED")) { fprintf(stderr, "rank %d is wrapped\n", own_rank); }
           if (call->count == 9 && own_rank == 1) return CCLKIT_ERROR_VENDOR;
           return check(result, error);"#,
    );
    let typed = plugin.folder().join("typed");
    fs::write(&typed, "hello\n").unwrap();
    let wrapper = r#"sh -c 'read word; WRAPPED=1 "$@"; echo "$word, it ended"' sh"#;
    for (count, status) in [(8, 0), (9, 1)] {
        let mut command = cclkit(&["conform", "--wrap", wrapper, "--wrap-rank=1", "--adaptor"]);
        command.arg(plugin.file()).args(["--filter", &sum_of(count)]);
        let printed = exits(status, command.stdin(fs::File::open(&typed).unwrap()));
        assert_mentions(&printed, &["rank 1 is wrapped", "hello, it ended"]);
        assert_eq!(printed.matches("it ended").count(), 1, "{printed}");
    }
    for (arguments, mention) in [
        (["--wrap=no-such-debugger", "--wrap-rank=0"], "\"no-such-debugger\" cannot be run"),
        (["--wrap=true", "--wrap-rank=1"], "before it ran the rank"),
        (["--wrap=env", "--wrap-rank=2"], "no selected case has a rank 2"),
        (["--wrap=gdb '", "--wrap-rank=0"], "unclosed quote"),
    ] {
        assert_mentions(&exits(2, cclkit(&ONE_CASE).args(arguments)), &[mention]);
    }
}
