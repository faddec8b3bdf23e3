//! `conform`, `record` and `bench` with a launcher's variables, set by hand. `scripts/release-check
//! launchers` runs the real launchers, across hosts.

mod common;

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use common::{Plugin, assert_mentions, cclkit, read_json, sum_of};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

const MPIRUN: &str = "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_LOCAL_RANK={rank} OMPI_COMM_WORLD_SIZE={size} PMIX_NAMESPACE={job}";
const SRUN: &str = "SLURM_PROCID={rank} SLURM_LOCALID={rank} SLURM_STEP_NUM_TASKS={size} SLURM_JOB_ID={job} SLURM_STEP_ID=0";

/// Each rank works in a folder of its own, as on hosts that share no files.
struct Job(Vec<(Child, TempDir)>);

impl Job {
    fn start(launcher: &str, size: usize, arguments: &str) -> Self {
        let job = format!("{}-{:?}", std::process::id(), Instant::now()).replace(' ', "");
        let launcher = launcher.replace("{job}", &job).replace("{size}", &size.to_string());
        let start = |rank: usize| {
            let variables = launcher.replace("{rank}", &rank.to_string());
            let folder = tempfile::tempdir().unwrap();
            let mut command = cclkit(&arguments.split(' ').collect::<Vec<_>>());
            command.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap()));
            command.current_dir(&folder).process_group(0);
            (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), folder)
        };
        Self((0..size).map(start).collect())
    }

    /// Checks that all exit with `status` and that only rank 0 speaks. Gives its words and folder.
    #[track_caller]
    fn exits(self, status: i32) -> (String, TempDir) {
        let mut ends = self.0.into_iter().map(|(child, folder)| {
            let output = child.wait_with_output().unwrap();
            let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert_eq!(output.status.code(), Some(status), "{printed}");
            (printed, folder)
        });
        let first = ends.next().unwrap();
        for (printed, folder) in ends {
            assert_eq!((&printed[..], folder.path().read_dir().unwrap().count()), ("", 0));
        }
        first
    }
}

#[track_caller]
fn run(launcher: &str, size: usize, status: i32, arguments: &str) -> (String, Value) {
    let (printed, folder) =
        Job::start(launcher, size, &format!("{arguments} --json report.json")).exits(status);
    (printed, read_json(&folder.path().join("report.json")))
}

/// The status and message of each case whose id holds `part`, without repeats.
fn outcomes(report: &Value, part: &str) -> String {
    let text = |case: &Value, key| case[key].as_str().unwrap().to_owned();
    let cases = report["cases"].as_array().unwrap().iter();
    let mut outcomes: Vec<_> = cases
        .filter(|case| text(case, "id").contains(part))
        .map(|case| format!("{} {}", text(case, "status"), text(case, "message")))
        .collect();
    outcomes.dedup();
    outcomes.join("|").trim().to_owned()
}

/// Rank 1 crashes in a sum of 1004 elements, and hangs in one of 1005, after making `stuck`.
const FAULTS: &str = r#"
    if (own_rank == 1 && call->count == 1004) { fputs("about to crash\n", stderr); raise(SIGABRT); }
    if (own_rank == 1 && call->count == 1005) { if (getenv("STUCK")) fclose(fopen(getenv("STUCK"), "w")); for (;;) pause(); }
    return check(result, error);
"#;

#[test]
fn each_world_size_up_to_the_jobs_runs_and_the_rest_are_named() {
    let arguments = "conform --level quick --filter all_gather/f32 --filter lifecycle \
                     --filter fault/killed-peer --filter order/barrier --reference sim";
    for (launcher, killed) in
        [(SRUN, "passed"), (MPIRUN, "skipped the case ends its rank processes")]
    {
        let (printed, report) = run(launcher, 3, 0, arguments);
        assert_mentions(&printed, &["in a job of size 3 on one host", "these world sizes: 4."]);
        for part in ["all_gather/f32/ranks=1", "all_gather/f32/ranks=3", "barrier", "reopen"] {
            assert_eq!(outcomes(&report, part), "passed", "{part}");
        }
        assert_eq!(outcomes(&report, "ranks=4"), "skipped cannot run 4 ranks: the job has only 3");
        assert_mentions(&outcomes(&report, "killed-peer"), &[killed]);
        assert!(report["reference"]["compared"].as_u64().unwrap() > 0);
    }
}

#[test]
fn a_crash_or_a_hang_is_reported_and_ends_the_run_only_where_ranks_cannot_restart() {
    let plugin = Plugin::faulty(FAULTS);
    for (count, timeout, symptom) in [(1004, 100, "about to crash"), (1005, 2, "hung")] {
        let arguments = format!(
            "conform --adaptor {} --timeout {timeout} --filter {} --filter {}",
            plugin.file().display(),
            sum_of(count),
            sum_of(1006)
        );
        let (printed, report) = run(MPIRUN, 3, 1, &arguments);
        assert_mentions(&outcomes(&report, &sum_of(count)), &["failed", symptom]);
        assert_mentions(&printed, &[&format!("lost in {}", sum_of(count)), "can be restarted"]);
        assert_eq!(outcomes(&report, &sum_of(1006)), "");
        if count == 1004 {
            assert_eq!(outcomes(&run(SRUN, 3, 1, &arguments).1, &sum_of(1006)), "passed");
        }
    }
}

#[test]
fn a_launcher_that_kills_the_whole_job_still_leaves_a_report_that_names_the_case() {
    let plugin = Plugin::faulty(FAULTS);
    let stuck = plugin.folder().join("stuck");
    let arguments = format!(
        "conform --adaptor {} --timeout 600 --filter {} --json report.json",
        plugin.file().display(),
        sum_of(1005)
    );
    let mut job = Job::start(&format!("{MPIRUN} STUCK={}", stuck.display()), 2, &arguments);
    while !stuck.exists() {
        assert_eq!(job.0[0].0.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    for (child, _) in &job.0 {
        kill_process_group(Pid::from_child(child), Signal::KILL).unwrap();
    }
    // Its output stays open until the report is written.
    let ends = job.0.into_iter().map(|(child, folder)| (child.wait_with_output(), folder));
    let (_, folder) = &ends.collect::<Vec<_>>()[0];
    assert_mentions(&read_json(&folder.path().join("report.json")).to_string(), &[&sum_of(1005)]);
}

#[test]
fn what_stops_a_command_is_told_once_and_ends_every_process() {
    for (arguments, cause) in [
        ("conform --json no/folder.json", "no such folder"),
        ("conform --adaptor missing", "missing"),
        ("conform --adaptor sim --option max_ranks=1", "cannot run 2 ranks"),
        ("bench all_reduce --json no/folder.json", "no such folder"),
        ("bench all_reduce --ranks 3", "the launcher has started 2"),
    ] {
        let (printed, _) = Job::start(MPIRUN, 2, arguments).exits(2);
        assert_mentions(&printed, &[cause]);
        assert_eq!(printed.matches("error:").count(), 1, "{printed}");
    }
}

#[test]
fn rank_0_saves_the_recording() {
    let (_, folder) = Job::start(MPIRUN, 2, "record --level quick --ranks 2 --out saved").exits(0);
    assert!(folder.path().join("saved").metadata().unwrap().len() > 0);
}

#[test]
fn bench_measures_the_launchers_ranks() {
    let (printed, report) = run(MPIRUN, 3, 0, "bench all_reduce -b 1k -e 4k -f 2 -n 2");
    assert_mentions(&printed, &["ranks: 3, placed by mpirun; hosts: 1", "0 OK"]);
    assert_eq!(report["results"].as_array().unwrap().len(), 3);
}

#[test]
fn one_task_of_srun_starts_its_own_ranks() {
    let (_, report) = run(SRUN, 1, 0, &format!("conform --filter {}", sum_of(5)));
    assert_eq!(report["summary"]["passed"], 1);
}
