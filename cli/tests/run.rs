//! `cclkit run`.

mod common;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use common::{Plugin, TABLE, assert_mentions, cclkit, exits};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

fn script(ranks: &str, script: &str) -> Command {
    cclkit(&["run", "--adaptor", "sim", "--ranks", ranks, "--", "sh", "-c", script])
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

/// Two ranks that each start a process outside their session, print their parent's id, and wait.
struct Waiting {
    launcher: Child,
    parent_of_ranks: Pid,
}

impl Waiting {
    fn start(prelude: &str) -> Self {
        let mut command = script("2", &format!("{prelude} setsid sleep 300 & echo $PPID; wait"));
        let mut launcher = command.stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let lines = BufReader::new(launcher.stdout.as_mut().unwrap()).lines();
        let parent = lines.take(2).last().unwrap().unwrap().parse().unwrap();
        Self { launcher, parent_of_ranks: Pid::from_raw(parent).unwrap() }
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.launcher)
    }

    /// The exit status. Every process holds the pipe, so its end shows that none is left.
    fn ends(mut self) -> Option<i32> {
        let (mut pipe, (ended, end)) = (self.launcher.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || ended.send(pipe.read_to_end(&mut Vec::new()).unwrap()));
        end.recv_timeout(Duration::from_secs(120)).expect("a process was left");
        self.launcher.wait().unwrap().code()
    }
}

#[test]
fn each_rank_learns_its_place() {
    let echo = "echo $CCLKIT_RANK $CCLKIT_LOCAL_RANK $CCLKIT_WORLD_SIZE $CCLKIT_ADAPTOR";
    let printed = exits(0, script("3", echo).env("CCLKIT_RANK", "9"));
    assert_eq!(sorted_lines(&printed), ["0 0 3 sim", "1 1 3 sim", "2 2 3 sim"]);
}

#[test]
fn the_ranks_of_a_job_share_a_name_that_no_other_job_has() {
    let [first, second] = [(); 2].map(|()| exits(0, &mut script("2", "echo $CCLKIT_JOB")));
    let names = sorted_lines(&first);
    assert!(names[0] == names[1] && names[0].len() == 32, "{first}");
    assert_ne!(first, second);
}

#[test]
fn options_on_the_command_line_win_over_the_environments() {
    let mut command = cclkit(&["run", "--ranks", "1", "--adaptor", "sim", "--option", "Seed = 2"]);
    command.args(["--", "printenv", "CCLKIT_OPTIONS"]).env("CCLKIT_OPTIONS", "seed=1,devices=3");
    assert_eq!(exits(0, &mut command), "devices=3,seed=2\n");
}

#[test]
fn ranks_get_the_adaptors_variables_unless_the_user_set_them() {
    let slot = r#"
        static cclkit_status needs(uint32_t rank, uint32_t ranks, cclkit_facts *facts, cclkit_error *error) {
            facts->put(facts, "ACME_SLOT", rank ? "right" : "left");
            facts->put(facts, "ACME_MODE", "shared");
            facts->put(facts, "", "ranks share a device");
            return CCLKIT_OK;
        }
        static const cclkit_adaptor adaptor = { .rank_environment = needs,"#;
    let plugin = Plugin::with(&[(TABLE, slot)]);
    let mut command = cclkit(&["run", "--ranks", "2", "--adaptor", "./libcclkit_acme.so", "--"]);
    command.args(["sh", "-c", "echo $ACME_SLOT $ACME_MODE $CCLKIT_ADAPTOR"]);
    let printed = exits(0, command.env("ACME_MODE", "mine").current_dir(plugin.folder()));
    let line = |slot| format!("{slot} mine {}#acme", plugin.file().display());
    let expected = [&line("left"), "note: ranks share a device", &line("right")];
    assert_eq!(sorted_lines(&printed), expected);
}

#[test]
fn only_rank_zero_reads_standard_input() {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, "one\ntwo\n").unwrap();
    let mut command = script("2", "read line; echo $CCLKIT_RANK:$line");
    assert_eq!(sorted_lines(&exits(0, command.stdin(input.reopen().unwrap()))), ["0:one", "1:"]);
}

#[test]
fn a_rank_that_fails_ends_the_job_with_its_status() {
    for (failure, status, told) in [("exit 7", 7, "status: 7"), ("kill -KILL $$", 137, "SIGKILL")] {
        let program = format!("[ $CCLKIT_RANK = 2 ] && {failure}; sleep 300; echo survived");
        let printed = exits(status, &mut script("3", &program));
        assert_mentions(&printed, &["error: rank 2", told]);
        assert!(!printed.contains("survived"));
    }
}

#[test]
fn a_rank_that_finishes_early_does_not_end_the_others() {
    assert_eq!(
        exits(0, &mut script("2", "[ $CCLKIT_RANK = 0 ] || { sleep 0.3; echo late; }")),
        "late\n"
    );
}

#[test]
fn a_rank_that_exits_before_it_joins_is_named_by_all_the_others() {
    for absent in [0, 2] {
        let bench = format!("{} bench all_reduce --timeout 100", env!("CARGO_BIN_EXE_cclkit"));
        let printed =
            exits(0, &mut script("3", &format!("[ $CCLKIT_RANK = {absent} ] || ! {bench}")));
        let named = format!("rank {absent} exited before it joined");
        let errors = Vec::from_iter(printed.lines().filter(|line| line.starts_with("error")));
        assert!(errors.len() == 2 && errors.iter().all(|line| line.contains(&named)), "{printed}");
    }
}

#[test]
fn ctrl_c_leaves_no_process_even_where_it_is_ignored() {
    let job = Waiting::start("trap '' INT TERM;");
    kill_process_group(job.pid(), Signal::INT).unwrap();
    assert_eq!(job.ends(), Some(130));
}

#[test]
fn a_request_to_stop_reaches_the_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let job = Waiting::start(&format!("cd {:?}; trap ': >$CCLKIT_RANK' TERM;", folder.path()));
    kill_process(job.pid(), Signal::TERM).unwrap();
    assert_eq!(job.ends(), Some(143));
    assert!(folder.path().join("0").exists() && folder.path().join("1").exists());
}

#[test]
fn the_death_of_either_launcher_process_leaves_no_other() {
    let job = Waiting::start("");
    kill_process(job.pid(), Signal::KILL).unwrap();
    assert_eq!(job.ends(), None);

    let job = Waiting::start("");
    kill_process(job.parent_of_ranks, Signal::KILL).unwrap();
    assert_eq!(job.ends(), Some(137));
}

#[test]
fn a_process_that_the_shell_left_to_the_launcher_is_spared() {
    let line = "(sleep 1; echo spared) & exec \"$0\" run --adaptor sim --ranks 1 -- true";
    let mut shell = Command::new("sh");
    assert_eq!(exits(0, shell.args(["-c", line, env!("CARGO_BIN_EXE_cclkit")])), "spared\n");
}

#[test]
fn a_job_that_cannot_start_says_why() {
    for ranks in ["0", "1025"] {
        assert_mentions(&exits(2, &mut script(ranks, "true")), &["from 1 to", ranks]);
    }
    let mut command = cclkit(&["run", "--adaptor", "sim", "--ranks", "2", "--", "./no-such"]);
    assert_mentions(&exits(2, &mut command), &["cannot start \"./no-such\"", "No such file"]);
}

#[test]
fn with_min_ranks_the_others_live_on_until_too_few_are_left() {
    let job = |least: &str, script: &str| {
        let arguments = ["run", "-n", "3", "--min-ranks", least, "--", "sh", "-c", script];
        let output = cclkit(&arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    };
    let (code, text) = job("2", "[ $CCLKIT_RANK != 0 ] || kill -9 $$; sleep 0.5; echo lived");
    assert_eq!((code, text.matches("lived").count()), (0, 2), "{text}");
    assert!(
        text.contains("rank 0 ended with signal: 9") && text.contains("2 of 3 ranks"),
        "{text}"
    );
    assert_eq!(job("2", "[ $CCLKIT_RANK = 0 ] || exit 7; sleep 300").0, 7);
    for wrong in ["0", "4"] {
        let (code, text) = job(wrong, "echo lived");
        assert!(code == 2 && text.contains("--min-ranks") && !text.contains("lived"), "{text}");
    }
}
