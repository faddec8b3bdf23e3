//! `cclkit list`.

mod common;

use std::fs;
use std::path::Path;

use common::{Plugin, assert_mentions, cclkit, exits, reports};
use serde_json::{Value, json};

/// What it prints, and the entries of its JSON, with plugins in `folders`.
fn list(folders: &[&Path]) -> (String, Vec<Value>) {
    let search = std::env::join_paths(folders).unwrap();
    let (printed, found) = reports(0, cclkit(&["list"]).env("CCLKIT_PLUGIN_PATH", search));
    (printed, found["adaptors"].as_array().unwrap().clone())
}

fn named<'a>(entries: &'a [Value], name: &str) -> Vec<&'a Value> {
    entries.iter().filter(|entry| entry["name"] == name).collect()
}

#[test]
fn a_broken_plugin_is_listed_with_its_reason_and_hides_no_other() {
    let plugin = Plugin::with(&[]);
    fs::write(plugin.folder().join("libcclkit_aaa.so"), "text").unwrap();
    let (printed, entries) = list(&[plugin.folder()]);
    assert_mentions(&printed, &["bundled", "acme", "aaa: ", "not a shared object"]);

    let acme = json!({
        "name": "acme", "version": "0.1.0", "path": plugin.file(), "available": true, "reason": null
    });
    assert_eq!(named(&entries, "acme"), [&acme]);
    assert_eq!(named(&entries, "aaa")[0]["available"], false);
    assert_eq!(named(&entries, "sim")[0]["available"], true);
}

#[test]
fn a_name_that_two_plugins_share_is_available_from_neither() {
    let (plugin, other) = (Plugin::with(&[]), tempfile::tempdir().unwrap());
    fs::copy(plugin.file(), other.path().join("libcclkit_acme.so")).unwrap();
    let (_, entries) = list(&[plugin.folder(), other.path()]);
    let available = named(&entries, "acme").into_iter().map(|entry| &entry["available"]);
    assert_eq!(Vec::from_iter(available), [false, false]);
}

#[test]
fn a_plugin_that_crashes_in_its_probe_hides_no_other() {
    let (_, entries) = list(&[Plugin::probing("abort();").folder()]);
    assert_eq!(named(&entries, "acme")[0]["available"], false);
    assert_mentions(&named(&entries, "acme")[0]["reason"].to_string(), &["probe", "SIGABRT"]);
    assert_eq!(named(&entries, "sim")[0]["available"], true);
}

#[test]
fn a_plugin_that_ends_the_process_while_it_loads_hides_no_other() {
    for (body, fate) in [("abort();", "SIGABRT"), ("exit(0);", "exit status: 0")] {
        let (_, entries) = list(&[Plugin::constructing(body).folder()]);
        assert_mentions(&named(&entries, "acme")[0]["reason"].to_string(), &["constructor", fate]);
        assert_eq!(named(&entries, "sim")[0]["available"], true);
    }
}

#[test]
fn a_plugin_that_hangs_while_it_loads_hides_no_other() {
    let plugin = Plugin::constructing("extern int pause(void); for (;;) pause();");
    let mut command = cclkit(&["list"]);
    command.env("CCLKIT_PLUGIN_PATH", plugin.folder()).env("CCLKIT_TIMEOUT", "1");
    assert_mentions(
        &exits(0, &mut command),
        &["acme: cannot load", "did not return within 1s", "sim"],
    );
}

#[test]
fn a_plugin_that_its_name_does_not_reach_is_not_available() {
    let plugin = Plugin::with(&[(".name = \"acme\"", ".name = \"sim\""), ("\"0.1.0\"", "\"7.7\"")]);
    let (_, entries) = list(&[plugin.folder()]);
    let available = named(&entries, "sim").into_iter().map(|entry| &entry["available"]);
    assert_eq!(Vec::from_iter(available), [true, false]);
}
