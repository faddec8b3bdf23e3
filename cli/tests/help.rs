//! What the command says about itself.

mod common;

use common::{assert_mentions, cclkit, exits};

#[test]
fn completions_know_the_commands_and_their_arguments() {
    assert_mentions(&exits(0, &mut cclkit(&["completions", "Bash"])), &["doctor", "--template"]);
}

#[test]
fn an_unknown_argument_exits_with_status_2() {
    assert_mentions(&exits(2, &mut cclkit(&["doctor", "--adapter", "shm"])), &["--adaptor"]);
}
