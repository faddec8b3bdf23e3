//! What the command says about itself.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use common::{assert_mentions, cclkit, exits};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn completions_know_the_commands_their_arguments_and_their_values() {
    assert_mentions(
        &exits(0, &mut cclkit(&["completions", "Bash"])),
        &["doctor", "--template", "quick standard full", "reduce_scatter"],
    );
}

#[test]
fn an_unknown_argument_exits_with_status_2() {
    assert_mentions(&exits(2, &mut cclkit(&["doctor", "--adapter", "shm"])), &["--adaptor"]);
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
}

#[test]
fn each_command_has_examples() {
    for command in cclkit_cli::command().get_subcommands() {
        assert_mentions(&exits(0, &mut cclkit(&[command.get_name(), "-h"])), &["Examples:\n"]);
    }
}

#[test]
fn the_help_lists_every_variable_in_the_source_and_no_other() {
    let names = |text: &str| -> BTreeSet<String> {
        let is_name = |word: &&str| word.starts_with("CCLKIT_") && !word.ends_with('_');
        words(text).filter(is_name).map(String::from).collect()
    };
    let is_product = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !["tests", "tests.rs", "target", "__pycache__"].contains(&&*name)
    };
    // `cclkit-nccl-like` puts this one together from the adaptor's name.
    let mut source = String::from("CCLKIT_NCCL_LIBRARY\n");
    for folder in ["adaptors", "benches", "cli", "conformance", "hosts", "sdk"] {
        for entry in
            walkdir::WalkDir::new(Path::new(ROOT).join(folder)).into_iter().filter_entry(is_product)
        {
            let path = entry.unwrap().into_path();
            let is_source = path.extension().is_some_and(|kind| kind == "rs" || kind == "py");
            if is_source && !path.ends_with("cli/src/variables.rs") {
                source.extend(
                    read(path).split_inclusive('\n').filter(|line| !line.starts_with("//!")),
                );
            }
        }
    }
    let headers = read("sdk/adaptor/include/cclkit_adaptor.h") + &read("hosts/c/include/cclkit.h");
    let defines = headers.split_inclusive('\n').filter(|line| line.starts_with("#define"));
    let constants = names(&String::from_iter(defines));
    let (used, listed) = (&names(&source) - &constants, names(&exits(0, &mut cclkit(&["--help"]))));
    let differing = Vec::from_iter(used.symmetric_difference(&listed));
    assert!(
        differing.is_empty(),
        "in only one of the source and cli/src/variables.rs: {differing:?}"
    );
}
