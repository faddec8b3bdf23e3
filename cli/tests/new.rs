//! `cclkit new`. The template crate's own tests cover what it writes.

mod common;

use std::process::Command;

use common::{assert_mentions, cclkit, exits};

#[test]
fn the_c_template_builds_without_a_warning_and_passes() {
    let home = tempfile::tempdir().unwrap();
    let printed = exits(0, cclkit(&["new", "Acme-NPU", "--template", "c"]).current_dir(&home));
    assert_mentions(&printed, &["--adaptor ./libcclkit_acme_npu.so"]);

    let mut make = Command::new("make");
    make.args(["--silent", "test", concat!("CCLKIT=", env!("CARGO_BIN_EXE_cclkit"))]);
    let printed = exits(0, make.current_dir(home.path().join("Acme-NPU")));
    assert!(!printed.contains("warning:"), "{printed}");
}

#[test]
fn a_bad_name_or_a_taken_folder_is_refused() {
    let home = tempfile::tempdir().unwrap();
    let new = |name| {
        let mut command = cclkit(&["new", name]);
        command.current_dir(&home);
        command
    };
    assert_mentions(&exits(2, &mut new("acme npu")), &["cannot name a crate", "' '"]);
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
    exits(0, &mut new("acme"));
    assert_mentions(&exits(2, &mut new("acme")), &["acme/Cargo.toml already exists"]);
}
