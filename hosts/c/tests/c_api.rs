//! The header, and C programs on the shared object.

use std::path::Path;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Builds `source` as strict C99, and returns what it prints on `shm` and on `sim`.
fn run(source: &str, arguments: &[&str]) -> [String; 2] {
    let folder = tempfile::tempdir().unwrap();
    let (library, program) = (folder.path().join("libcclkit.so"), folder.path().join("program"));
    let built = std::env::current_exe().unwrap().with_file_name("libc_bridge.so");
    std::os::unix::fs::symlink(built, &library).unwrap();
    succeeds(
        Command::new("cc")
            .current_dir(ROOT)
            .args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread", source])
            .args(["-Iinclude", "-I../../sdk/adaptor/include", "-o"])
            .args([&program, &library]),
    );
    ["shm", "sim"].map(|adaptor| {
        let mut command = Command::new(&program);
        command.env("LD_LIBRARY_PATH", folder.path()).env("CCLKIT_ADAPTOR", adaptor);
        succeeds(command.args(arguments))
    })
}

#[test]
fn every_call_gives_the_right_values() {
    run("tests/api.c", &["calls"]);
}

#[test]
fn bad_input_gets_a_status_and_its_cause() {
    run("tests/api.c", &["refusals"]);
}

#[test]
fn closing_a_device_frees_its_memory_after_the_last_use() {
    run("tests/api.c", &["closing"]);
}

#[test]
fn a_shrink_goes_on_without_the_rank_that_has_left() {
    run("tests/api.c", &["shrinking"]);
}

#[test]
fn the_example_runs_without_a_launcher() {
    assert_eq!(run("examples/all_reduce.c", &[]), ["rank 0 of 1: 1 10 100\n"; 2]);
}

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(ROOT);
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let mut builder = cbindgen::Builder::new().with_config(config);
    for module in ["status", "device", "stream", "comm", "calls"] {
        builder = builder.with_src(root.join(format!("src/{module}.rs")));
    }
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);

    let header = root.join("include/cclkit.h");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    let fresh = std::fs::read(header).unwrap() == generated;
    assert!(fresh, "the header is stale: run this test with UPDATE_GENERATED=1");
}
