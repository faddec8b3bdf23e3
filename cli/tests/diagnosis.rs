//! What `cclkit conform` makes of a failure: its cause, and the command that shows it again.

mod common;

use std::process::Command;

use common::{Plugin, assert_mentions, cclkit, exits, reports, sum_of};
use serde_json::{Value, json};

/// Each count sets off one fault. `SPOIL` makes a result wrong.
const FAULTS: &str = r#"
#define SPOIL demoMemcpyAsync(call->recv, "\xde\xad\xbe\xef", 4, demoMemcpyHostToDevice, stream)
    static int calls, is_primed, has_seen_5, calls_of_777;
    if (call->count == 777 && calls_of_777++ == 1) SPOIL;
    if (calls++ == 0 && call->count >= 2000 && call->count < 3000) SPOIL;
    if (call->count == 1001) is_primed = 1;
    if (call->count == 1009 && is_primed) SPOIL;
    if (call->count == 5) has_seen_5 = 1;
    if (call->count == 3001 && has_seen_5) SPOIL;
    if (call->count / 100000 == 4 && own_rank == 0) *(volatile int *)8 = 1;
    if (call->count == 888) {
        fputs("link 3 is down\n", stderr);
        return CCLKIT_ERROR_SYSTEM;
    }
    return check(result, error);
"#;

fn conform(plugin: &Plugin, ids: impl IntoIterator<Item = String>) -> Command {
    let mut command = cclkit(&["conform", "--adaptor"]);
    command.arg(plugin.file()).args(ids.into_iter().map(|id| format!("--filter={id}")));
    command
}

/// The run's one finding, whose rerun command must fail too, and all that it printed.
#[track_caller]
fn finding(command: &mut Command) -> (Value, String) {
    let (printed, report) = reports(1, command);
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{printed}") };
    let rerun = finding["rerun"].as_str().unwrap().replace('\'', "");
    exits(1, &mut cclkit(&Vec::from_iter(rerun.split(' ').skip(1))));
    (finding.clone(), printed)
}

#[test]
fn a_failure_that_needs_an_earlier_call_is_shrunk_to_the_two_and_reruns() {
    let plugin = Plugin::faulty(FAULTS);
    let ids = || (1000..1010).map(sum_of);
    let (found, printed) = finding(&mut conform(&plugin, ids()));
    assert_eq!(
        (&found["after"], &found["example"]),
        (&json!([sum_of(1001)]), &json!(sum_of(1009)))
    );
    assert_mentions(&printed, &["state left by an earlier call"]);

    let file = plugin.folder().join("report.json");
    exits(1, conform(&plugin, ids()).arg("--json").arg(&file));
    exits(1, conform(&plugin, []).arg("--rerun-failed").arg(&file));
    assert_mentions(&exits(2, conform(&plugin, ids()).arg("--after=gather/*")), &["gather/*"]);
}

#[test]
fn a_case_is_repeated_until_it_fails() {
    let plugin = Plugin::faulty(FAULTS);
    exits(0, &mut conform(&plugin, [sum_of(777)]));
    finding(conform(&plugin, [sum_of(777)]).arg("--repeat=2"));
    assert_mentions(&exits(2, conform(&plugin, []).arg("--repeat=0")), &["1 or more"]);
}

#[test]
fn a_wrong_first_call_is_shrunk_on_new_ranks() {
    let (found, printed) = finding(&mut conform(&Plugin::faulty(FAULTS), [sum_of(2500)]));
    assert_eq!(found["example"], "all_reduce/f32/sum/ranks=1/count=2000");
    assert_mentions(&printed, &["a bug in the first call"]);
}

#[test]
fn a_scenario_is_not_blamed_for_its_calls_and_the_table_shows_them_and_its_waiver_holds() {
    let plugin = Plugin::faulty(FAULTS);
    let ids = || ["order/after-earlier-work/all_reduce/ranks=2".to_owned()];
    let (found, printed) = finding(&mut conform(&plugin, ids()));
    assert_eq!(found["rule"], "R4", "{printed}");
    let row = printed.lines().find(|line| line.starts_with("all_reduce")).unwrap();
    assert_mentions(row, &["FAIL"]);

    let waivers = plugin.folder().join("waivers.toml");
    std::fs::write(&waivers, "[[waiver]]\npattern = 'order'\nrule = 'R17'\nreason = 'known'")
        .unwrap();
    let ids = ids().into_iter().chain([sum_of(8)]);
    assert_mentions(&exits(0, conform(&plugin, ids).arg("--waivers").arg(waivers)), &["1 waived"]);
}

#[test]
fn a_crash_has_a_backtrace_and_is_shrunk() {
    let (found, printed) = finding(&mut conform(&Plugin::faulty(FAULTS), [sum_of(400_001)]));
    assert_eq!(found["example"], "all_reduce/f32/sum/ranks=1/count=400000");
    assert_mentions(&printed, &["SIGSEGV", "backtrace:\n    all_reduce (libcclkit_acme.so+0x"]);
}

#[test]
fn an_error_comes_with_what_the_library_printed() {
    let (found, _) = finding(&mut conform(&Plugin::faulty(FAULTS), [sum_of(888)]));
    assert_mentions(found["message"].as_str().unwrap(), &["last output of rank", "link 3 is down"]);
}

#[test]
fn the_finding_that_explains_the_most_comes_first() {
    let plugin = Plugin::faulty(FAULTS);
    let (_, report) = reports(1, &mut conform(&plugin, [2500, 400_000, 400_001].map(sum_of)));
    let rules = report["findings"].as_array().unwrap().iter().map(|finding| &finding["rule"]);
    assert_eq!(Vec::from_iter(rules), ["R35", "R4"]);
}

#[test]
fn a_declared_difference_skips_its_cases_and_stands_in_the_report() {
    let declaring =
        "can->features |= 1 << CCLKIT_FEATURE_FLUSHES_SUBNORMALS; can->max_world_size =";
    let plugin = Plugin::with(&[("can->max_world_size =", declaring)]);
    let ids = ["subnormal", "overflow"].map(|values| format!("{}/values={values}", sum_of(99)));
    let (printed, report) = reports(0, &mut conform(&plugin, ids));
    assert_eq!(
        [&report["cases"][0]["status"], &report["cases"][1]["status"]],
        ["skipped", "passed"]
    );
    assert_mentions(&printed, &["differs from IEEE 754", "flushes_subnormals"]);
}

#[test]
fn the_quick_level_splits_on_two_ranks_and_says_what_other_sizes_leave_out() {
    let quick = |ranks| {
        let skips = ["--skip=*/count=*", "--skip=order", "--skip=fault", "--skip=program"];
        exits(0, cclkit(&["conform", "--level=quick", "--ranks", ranks]).args(skips))
    };
    assert_mentions(&quick("2"), &["\nsplit "]);
    assert_mentions(&quick("3"), &["no case in these families", "lifecycle"]);
}

#[test]
fn doctor_names_a_slot_that_is_filled_and_not_declared() {
    let slot =
        "static cclkit_status barrier(void *device, void *comm, void *stream, cclkit_error *error)
        { return CCLKIT_OK; }";
    let plugin =
        Plugin::with(&[(common::TABLE, &format!("{slot} {} .barrier = barrier,", common::TABLE))]);
    let (printed, report) = reports(0, cclkit(&["doctor", "--adaptor"]).arg(plugin.file()));
    assert_eq!(report["undeclared_slots"], json!(["barrier"]));
    assert_mentions(&printed, &["not declared"]);
    assert_eq!(
        reports(0, &mut cclkit(&["doctor", "--adaptor=sim"])).1["undeclared_slots"],
        json!([])
    );
}
