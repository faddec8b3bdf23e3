//! An adaptor that cannot be loaded, or a bad setting, ends a command with status 2 and the cause.

mod common;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Plugin, assert_mentions, cclkit, exits};
use tempfile::tempdir;

/// Each command that loads an adaptor.
fn commands(adaptor: impl AsRef<OsStr>) -> [Command; 3] {
    [("doctor", &[][..]), ("conform", &[]), ("run", &["--ranks", "1", "--", "true"])].map(
        |(name, rest)| {
            let mut command = cclkit(&[name, "--adaptor"]);
            command.arg(&adaptor).args(rest);
            command
        },
    )
}

#[track_caller]
fn refused(adaptor: impl AsRef<OsStr>, cause: &[&str]) {
    for mut command in commands(adaptor) {
        let printed = exits(2, &mut command);
        assert!(printed.starts_with("error: "), "{printed}");
        assert_mentions(&printed, cause);
    }
}

fn compile(folder: &Path, name: &str, source: &str, flags: &[&str]) {
    fs::write(folder.join("source.c"), source).unwrap();
    let mut cc = Command::new("cc");
    exits(0, cc.args(["-shared", "-fPIC", "source.c", "-o", name]).args(flags).current_dir(folder));
}

#[test]
fn an_unknown_adaptor_is_refused_with_the_known_ones() {
    refused("smh", &["unknown adaptor \"smh\"", "shm", "sim"]);
}

#[test]
fn an_unknown_adaptor_in_the_environment_never_falls_back() {
    let printed = exits(2, cclkit(&["doctor"]).env("CCLKIT_ADAPTOR", "smh"));
    assert_mentions(&printed, &["CCLKIT_ADAPTOR", "\"smh\""]);
}

#[test]
fn a_missing_file_is_named() {
    refused("no/such/libcclkit_acme.so", &["no/such/libcclkit_acme.so", "No such file"]);
}

#[test]
fn control_characters_in_a_path_do_not_reach_the_terminal() {
    refused("./\x1b[2J.so", &["./\\u{1b}[2J.so"]);
}

#[test]
fn a_file_that_is_no_shared_object_is_refused() {
    refused(concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs"), &["not a shared object"]);
}

#[test]
fn a_plugin_that_is_cut_short_is_refused() {
    let plugin = Plugin::with(&[]);
    let whole = fs::read(plugin.file()).unwrap();
    for kept in [100, whole.len() / 2, whole.len() - 1] {
        fs::write(plugin.file(), &whole[..kept]).unwrap();
        refused(plugin.file(), &["truncated"]);
    }
}

#[test]
fn a_shared_object_that_is_no_plugin_is_refused() {
    let folder = tempdir().unwrap();
    compile(folder.path(), "libother.so", "int other;", &[]);
    refused(folder.path().join("libother.so"), &["not a cclkit plugin", "cclkit_plugin_entry"]);
}

#[test]
fn a_plugins_missing_dependency_is_named() {
    let folder = tempdir().unwrap();
    compile(folder.path(), "libgone.so", "int gone;", &[]);
    let source = "extern int gone; void *cclkit_plugin_entry(void *host) { return &gone; }";
    compile(folder.path(), "libcclkit_acme.so", source, &["-L.", "-lgone"]);
    fs::remove_file(folder.path().join("libgone.so")).unwrap();
    refused(folder.path().join("libcclkit_acme.so"), &["libgone.so"]);
}

#[test]
fn another_major_version_of_the_abi_is_refused_naming_both() {
    let plugin = Plugin::with(&[("CCLKIT_ABI_MAJOR", "7")]);
    refused(plugin.file(), &["ABI version 7.", "cclkit has 1."]);
}

#[test]
fn a_missing_required_slot_is_named() {
    let plugin = Plugin::with(&[(".stream_sync = stream_sync,", "")]);
    refused(plugin.file(), &["stream_sync"]);
}

#[test]
fn a_misspelt_value_names_its_variable() {
    for (name, value) in [
        ("CCLKIT_LOG", "verbsoe"),
        ("CCLKIT_TIMEOUT", "soon"),
        ("CCLKIT_STRICT", "ture"),
        ("CCLKIT_CHECK", "2"),
        ("CCLKIT_OPTIONS", "devices"),
    ] {
        for mut command in commands("sim").into_iter().chain([cclkit(&["list"])]) {
            assert_mentions(&exits(2, command.env(name, value)), &[name, value]);
        }
    }
}

#[test]
fn a_bad_option_is_refused() {
    for (option, cause) in [("colour=red", "no option \"colour\""), ("devices", "KEY=VALUE")] {
        for rest in [&["doctor"][..], &["conform"], &["run", "--ranks", "1", "--", "true"]] {
            let mut command = cclkit(&[rest[0], "--adaptor", "sim", "--option", option]);
            assert_mentions(&exits(2, command.args(&rest[1..])), &[cause]);
        }
    }
}

#[test]
fn a_report_path_that_cannot_be_written_is_found_first() {
    for command in ["list", "doctor"] {
        let printed = exits(2, &mut cclkit(&[command, "--json", "no/such/folder/report.json"]));
        assert!(printed.starts_with("error: cannot write no/such/folder/report.json"), "{printed}");
    }
}
