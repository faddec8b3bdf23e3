//! What a release promises to every later one, held to the pins in `conformance/promises/`.

mod abi;
#[path = "../common/mod.rs"]
mod common;
mod formats;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const ADVICE: &str = "a release has promised this, so make the change compatible";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pin(name: &str) -> PathBuf {
    root().join("conformance/promises").join(name)
}

/// A folder that holds `conformance/promises/plugin.c`, built with these flags, as `libcclkit_frozen.so`.
fn frozen_plugin(flags: &[&str]) -> TempDir {
    let (folder, mut cc) = (tempfile::tempdir().unwrap(), Command::new("cc"));
    cc.args(["-std=gnu11", "-shared", "-fPIC", "-o", "libcclkit_frozen.so"]).args(flags);
    common::exits(0, cc.arg("-I").args([pin("include"), pin("plugin.c")]).current_dir(&folder));
    folder
}

/// The command, in the folder of a frozen plugin, which it finds by name.
fn beside(plugin: &TempDir, arguments: &str) -> Command {
    let mut command = common::cclkit(&Vec::from_iter(arguments.split_whitespace()));
    command.current_dir(plugin).env("CCLKIT_PLUGIN_PATH", plugin.path());
    command
}

#[test]
fn every_pinned_format_is_one_that_a_test_reads() {
    let files = fs::read_dir(pin("formats")).unwrap().map(|entry| entry.unwrap().file_name());
    for file in files.map(|name| name.into_string().unwrap()) {
        let is_report = formats::REPORTS.iter().any(|(name, ..)| *name == file);
        assert!(is_report || [formats::RECORDING, formats::WAIVERS].contains(&&*file), "{file}");
    }
}
