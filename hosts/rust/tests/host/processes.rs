//! Ranks as real processes: this test binary again, running [`rank`].

use std::fs::read_dir;
use std::io::{BufRead, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use cclkit::{Adaptor, Communicator, Config, Op, UniqueId};
use rustix::process::{Pid, Signal, kill_process};

/// One process of a job; killed when the test lets go of it.
pub(crate) struct Rank(Child);

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Rank {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn wait(&mut self) {
        self.0.wait().unwrap();
    }

    /// Reads its standard error up to the first line that holds `words`, and returns that line.
    #[track_caller]
    pub(crate) fn says(&mut self, words: &str) -> String {
        let mut seen = String::new();
        for line in
            BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap)
        {
            if line.contains(words) {
                return line;
            }
            seen += &format!("{line}\n");
        }
        panic!("{words:?} is not in:\n{seen}");
    }
}

/// Starts one process with a script: the steps of [`rank`], separated by spaces. `{rank}` in a
/// variable's value stands for its rank.
pub(crate) fn start_one(rank: usize, variables: &[(&str, &str)], script: &str) -> Rank {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["processes::rank", "--exact", "--ignored", "--nocapture"]);
    command.env("RANK_SCRIPT", script).env("CCLKIT_TIMEOUT", "100");
    command.envs(
        variables.iter().map(|(name, value)| (name, value.replace("{rank}", &rank.to_string()))),
    );
    Rank(
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap(),
    )
}

pub(crate) fn fresh_job() -> String {
    format!("{}-{:?}", std::process::id(), std::time::Instant::now())
}

/// Starts one process per script, as `cclkit run` would.
pub(crate) fn start<const N: usize>(variables: &[(&str, &str)], scripts: [&str; N]) -> [Rank; N] {
    start_some(N, variables, scripts)
}

/// As [`start`], for the first ranks of a job of `size`.
fn start_some<const N: usize>(
    size: usize,
    variables: &[(&str, &str)],
    scripts: [&str; N],
) -> [Rank; N] {
    let (job, size) = (fresh_job(), size.to_string());
    let launch = [
        ("CCLKIT_JOB", &*job),
        ("CCLKIT_WORLD_SIZE", &size),
        ("CCLKIT_RANK", "{rank}"),
        ("CCLKIT_LOCAL_RANK", "{rank}"),
    ];
    std::array::from_fn(|rank| start_one(rank, &[&launch, variables].concat(), scripts[rank]))
}

#[test]
#[ignore = "the other tests start this as their ranks"]
fn rank() {
    let run = || {
        let comm =
            Communicator::from_launcher(&Adaptor::from_env_or("shm")?, &Config::from_env()?)?;
        let stream = comm.device().create_stream()?;
        let (mut values, mut parts) = (stream.upload(&[1.0f32])?, Vec::new());
        for step in std::env::var("RANK_SCRIPT").unwrap().split(' ') {
            eprintln!("step {step}");
            match step {
                "split-off-2" => {
                    parts.extend(comm.split((comm.rank() != 2).then_some(0), 0, comm.config())?)
                }
                "sum-in-part" => {
                    let stream = comm.device().create_stream()?;
                    parts[0].all_reduce(&mut stream.upload(&[1.0f32])?, Op::Sum, &stream)?;
                    stream.sync()?;
                }
                "sum-or-quit" | "poll-or-quit" => {
                    while step == "poll-or-quit" && comm.check().is_ok() {
                        std::thread::yield_now();
                    }
                    if comm.all_reduce(&mut values, Op::Sum, &stream).is_err() {
                        // SAFETY: it has no preconditions.
                        unsafe { libc::_exit(1) }
                    }
                }
                "ids" => {
                    let held = || {
                        ["task", "fd"]
                            .map(|it| read_dir(format!("/proc/self/{it}")).unwrap().count())
                    };
                    let (_first, before) = (UniqueId::new()?, held());
                    let ids = (0..2000).map(|_| UniqueId::new()).collect::<Result<Vec<_>, _>>()?;
                    assert!(held().iter().zip(before).all(|(&now, before)| now <= before));
                    Communicator::init(comm.device(), &ids[1000], 0, 1, comm.config())?;
                }
                "sum" => comm.all_reduce(&mut values, Op::Sum, &stream)?,
                "max" => comm.all_reduce(&mut values, Op::Max, &stream)?,
                "sum-with-full-log" => {
                    let usual = rustix::io::dup(std::io::stderr()).unwrap();
                    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
                    rustix::stdio::dup2_stderr(full).unwrap();
                    comm.all_reduce(&mut values, Op::Sum, &stream)?;
                    rustix::stdio::dup2_stderr(usual).unwrap();
                }
                "sum-and-log-panics" => {
                    let writer = || -> std::io::Sink { panic!("on purpose") };
                    tracing_subscriber::fmt().with_writer(writer).init();
                    let sum = AssertUnwindSafe(|| comm.all_reduce(&mut values, Op::Sum, &stream));
                    catch_unwind(sum).unwrap_err();
                    return comm.device().create_stream()?.download(&values);
                }
                "recover" => return crate::support::sum_on_the_rest(&comm),
                "shrink" => drop(comm.shrink(comm.config())?),
                "hurry" => comm.set_timeout(Duration::from_secs(4)),
                // SAFETY: it has no preconditions. Unlike `kill`, it stops this thread at once.
                "stop" => assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0),
                "send-2" => comm.send(&values, 2, &stream)?,
                "recv-1" => comm.recv(&mut values, 1, &stream)?,
                "pause" => std::thread::sleep(Duration::from_millis(500)),
                "stay" => drop(std::io::stdin().read(&mut [0])),
                "sum-and-exit" => {
                    comm.all_reduce(&mut values, Op::Sum, &stream)?;
                    std::process::exit(0)
                }
                "exit" => std::process::exit(0),
                // SAFETY: the child only reads until the test closes its input, and exits.
                "fork" => unsafe {
                    if libc::fork() == 0 {
                        libc::read(0, [0u8].as_mut_ptr().cast(), 1);
                        libc::_exit(0);
                    }
                },
                _ => panic!("no such step"),
            }
            stream.sync()?;
        }
        stream.download(&values)
    };
    match run() {
        Ok(values) => eprintln!("result {values:?}"),
        Err(error) => eprintln!("result {error}"),
    }
}

#[test]
fn a_killed_rank_is_named_on_every_other_even_with_a_forked_child() {
    for (adaptor, victim) in [("shm", 0), ("shm", 2), ("sim", 1)] {
        let scripts =
            [0, 1, 2].map(|rank| if rank == victim { "sum fork stay" } else { "sum sum" });
        let mut ranks = start(&[("CCLKIT_ADAPTOR", adaptor)], scripts);
        ranks[victim].says("step stay");
        ranks[victim].0.kill().unwrap();
        for rank in (0..3).filter(|&rank| rank != victim) {
            let line = ranks[rank].says("result");
            assert!(line.contains(&format!("rank {victim} died")), "{line}");
        }
    }
}

#[test]
fn a_rank_that_exits_with_a_call_queued_has_not_finished() {
    let mut ranks = start(&[("CCLKIT_ADAPTOR", "sim")], ["stay sum", "sum-and-exit"]);
    ranks[1].0.wait().unwrap();
    drop(ranks[0].0.stdin.take());
    ranks[0].says("rank 1 died: it exited with a call unfinished");
}

/// Ranks 0 to 2 of four, each of which knows that only rank 3 is missing.
fn waiting_in_init(timeout: &str) -> [Rank; 3] {
    let variables = [("CCLKIT_LOG", "debug"), ("CCLKIT_TIMEOUT", timeout)];
    let mut ranks = start_some(4, &variables, ["sum"; 3]);
    ranks.iter_mut().for_each(|rank| drop(rank.says("waiting for rank 3")));
    ranks
}

#[test]
fn a_rank_that_dies_in_init_is_named_without_waiting_for_the_rest() {
    for victim in [0, 1] {
        let mut ranks = waiting_in_init("100");
        ranks[victim].signal(Signal::KILL);
        for rank in [1 - victim, 2] {
            let line = ranks[rank].says("result");
            assert!(line.ends_with(&format!("\"shm\": rank {victim} died during init")), "{line}");
        }
    }
}

#[test]
fn a_stopped_rank_0_is_named_alone() {
    let mut in_init = waiting_in_init("10");
    in_init[0].signal(Signal::STOP);
    let mut later = start(&[("CCLKIT_TIMEOUT", "10")], ["sum stay", "sum sum", "sum sum"]);
    later[0].says("step stay");
    later[0].signal(Signal::STOP);
    for rank in in_init[1..].iter_mut().chain(&mut later[1..]) {
        let line = rank.says("result");
        assert!(line.contains("timed out after 10s: rank 0 did not answer"), "{line}");
    }
}

#[test]
fn a_rank_that_quits_on_its_error_is_not_taken_for_the_cause() {
    for quits in ["sum sum-or-quit", "sum poll-or-quit"].repeat(5) {
        let [_first, mut survivor, mut victim] = start(&[], [quits, "sum sum", "sum stay"]);
        victim.says("step stay");
        victim.signal(Signal::KILL);
        let line = survivor.says("result");
        assert!(line.contains("rank 2 died"), "{line}");
    }
}

#[test]
fn the_cause_also_reaches_a_communicator_that_the_dead_rank_was_not_in() {
    let scripts =
        ["sum-or-quit", "sum-in-part", "stay"].map(|last| format!("split-off-2 sum {last}"));
    let [mut first, mut survivor, mut victim] = start(&[], scripts.each_ref().map(String::as_str));
    first.says("step sum-or-quit");
    survivor.says("step sum-in-part");
    victim.says("step stay");
    victim.signal(Signal::KILL);
    let line = survivor.says("result");
    assert!(line.contains("rank 2 died") && !line.contains("rank 0 died"), "{line}");
}

#[test]
fn unused_ids_share_one_thread_and_one_socket() {
    let [mut only] = start(&[], ["ids"]);
    assert_eq!(only.says("result"), "result [1.0]");
}

#[test]
fn a_rank_that_finishes_first_is_not_taken_for_dead() {
    for first in ["sum", "sum exit"] {
        let [_first, mut sender, mut receiver] =
            start(&[], [first, "sum pause send-2", "sum pause recv-1"]);
        assert_eq!([sender.says("result"), receiver.says("result")], ["result [3.0]"; 2]);
    }
}

#[test]
fn a_death_is_still_seen_after_rank_0_has_finished() {
    let [mut first, mut victim, mut receiver] = start(&[], ["sum", "sum stay", "sum recv-1"]);
    first.0.wait().unwrap();
    std::thread::sleep(Duration::from_millis(500));
    victim.0.kill().unwrap();
    assert!(receiver.says("result").contains("rank 1 died"));
}

#[test]
fn the_log_starts_with_the_adaptor_on_every_rank_and_gives_each_route() {
    for (rank, mut process) in
        start(&[("CCLKIT_LOG", " Debug ")], ["sum"; 2]).into_iter().enumerate()
    {
        let line = process.says("init of communicator");
        assert!(
            line.contains(&format!(
                "rank={rank} world_size=2 adaptor=\"shm\" version=\"{}\" path=\"bundled\"",
                env!("CARGO_PKG_VERSION")
            )),
            "{line}"
        );
        assert!(process.says("all_reduce").contains("route=native"));
    }
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let ranks = start(&[("CCLKIT_LOG", "debug")], ["sum-with-full-log"; 2]);
    assert_eq!(ranks.map(|mut rank| rank.says("result")), ["result [2.0]"; 2]);
}

#[test]
fn a_misspelt_setting_is_named_at_the_first_call() {
    let settings = [
        ("CCLKIT_LOG", "dbug"),
        ("CCLKIT_TIMEOUT", "soon"),
        ("CCLKIT_STRICT", "ture"),
        ("CCLKIT_CHECK", "2"),
        ("CCLKIT_OPTIONS", "fast"),
        ("CCLKIT_ADAPTOR", "smh"),
        ("CCLKIT_ADDR", "127.0.0.1:port"),
    ];
    for (name, value) in settings {
        let [mut only] = start(&[(name, value)], ["sum"]);
        let line = only.says("result");
        assert!(line.contains(name) && line.contains(value), "{line}");
    }
}
