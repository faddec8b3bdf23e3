//! `cclkit doctor`.

mod common;

use common::{Plugin, assert_mentions, cclkit, exits, reports};
use serde_json::{Value, json};

/// What it prints, and its JSON.
#[track_caller]
fn doctor(status: i32, arguments: &[&str]) -> (String, Value) {
    let (printed, found) = reports(status, cclkit(&["doctor"]).args(arguments));
    assert_eq!(found["healthy"], status == 0);
    (printed, found)
}

#[track_caller]
fn examine(status: i32, plugin: &Plugin) -> (String, Value) {
    doctor(status, &["--adaptor", plugin.file().to_str().unwrap()])
}

fn route<'a>(found: &'a Value, call: &str, dtype: &str, op: Option<&str>) -> &'a Value {
    let is_it =
        |row: &&Value| row["call"] == call && row["dtype"] == dtype && row["op"].as_str() == op;
    &found["routes"].as_array().unwrap().iter().find(is_it).unwrap()["route"]
}

#[test]
fn a_sound_plugin_shows_its_file_its_library_and_each_route() {
    let plugin = Plugin::probing(
        r#"facts->put(facts, "path", "/opt/libacme.so"); facts->put(facts, "version", "4.2");
           return CCLKIT_OK;"#,
    );
    let (printed, found) = examine(0, &plugin);
    let file = plugin.file();
    assert_mentions(&printed, &[file.to_str().unwrap(), "/opt/libacme.so, version 4.2", "passed"]);
    assert_eq!(found["adaptor"]["abi"], found["host_abi"]);
    assert_eq!(found["smoke_test"]["status"], "passed");
    assert_eq!(route(&found, "all_reduce", "f32", Some("sum")), "native");
    assert_eq!(route(&found, "all_reduce", "bf16", Some("sum")), "emulated");
    assert_eq!(route(&found, "all_gather", "bf16", None), "derived");
}

#[test]
fn a_method_that_is_added_leaves_the_advice_and_changes_its_route() {
    let asks_for_all_gather = |found: &Value| {
        found["advice"].as_array().unwrap().iter().any(|advice| advice["add"] == "all_gather")
    };
    let (_, bare) = doctor(0, &["--adaptor", "sim"]);
    let (_, more) = doctor(0, &["--adaptor", "sim", "--option", "methods=all_gather"]);
    assert!(asks_for_all_gather(&bare) && !asks_for_all_gather(&more));
    assert_eq!(route(&more, "all_gather", "f32", None), "native");
}

#[test]
fn a_missing_library_is_a_problem_with_a_mend() {
    let plugin = Plugin::probing(
        r#"error->report(error, 0, "no libacme.so \x1b[2J", NULL); return CCLKIT_ERROR_UNAVAILABLE;"#,
    );
    let (printed, found) = examine(1, &plugin);
    assert_mentions(&printed, &["no libacme.so \\u{1b}[2J", "help: install", "not run"]);
    assert_eq!((&found["library"], &found["smoke_test"]), (&json!(null), &json!(null)));
}

#[test]
fn a_wrong_sum_fails_the_smoke_test() {
    let (printed, found) = examine(1, &Plugin::with(&[("OP_SUM, demoSum", "OP_SUM, demoMax")]));
    assert_mentions(&printed, &["FAILED", "all_reduce/f32/sum", "cclkit conform --adaptor"]);
    assert_eq!(found["smoke_test"]["status"], "failed");
}

#[test]
fn a_crash_in_open_is_reported_and_survived() {
    let plugin = Plugin::with(&[("*opened = malloc(sizeof device);", "abort();")]);
    assert_mentions(&examine(1, &plugin).0, &["SIGABRT"]);
}

#[test]
fn a_probe_that_crashes_or_exits_is_reported_and_survived() {
    for (body, fate) in [("abort();", "SIGABRT"), ("exit(0);", "exit status: 0")] {
        assert_mentions(&examine(1, &Plugin::probing(body)).0, &["problem: ", "probe", fate]);
    }
}

#[test]
fn a_probe_that_hangs_is_given_up() {
    let plugin = Plugin::probing("int pause(void); for (;;) pause();");
    let mut command = cclkit(&["doctor"]);
    command.env("CCLKIT_ADAPTOR", plugin.file()).env("CCLKIT_TIMEOUT", "1");
    assert_mentions(&exits(1, &mut command), &["probe", "did not return within 1s"]);
}

#[test]
fn ranks_that_could_not_be_tried_are_no_pass() {
    let (printed, _) = doctor(1, &["--adaptor", "sim", "--option", "max_ranks=1"]);
    assert_mentions(&printed, &["problem: "]);
    assert!(!printed.contains("passed"), "{printed}");
}

#[test]
fn a_plugin_that_crashes_while_it_loads_is_named_and_spoils_no_other() {
    let plugin = Plugin::constructing("abort();");
    let doctor = |status, adaptor: &str| {
        let mut command = cclkit(&["doctor", "--adaptor", adaptor]);
        exits(status, command.env("CCLKIT_PLUGIN_PATH", plugin.folder()))
    };
    assert_mentions(&doctor(0, "shm"), &["No problem found"]);
    for choice in ["acme", plugin.file().to_str().unwrap()] {
        assert_mentions(&doctor(2, choice), &["libcclkit_acme.so", "constructor", "SIGABRT"]);
    }
}
