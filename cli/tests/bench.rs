//! `cclkit bench`. No test depends on how fast anything is.

mod common;

use std::fs;
use std::process::Command;

use common::{assert_mentions, cclkit, defects, exits, reports};
use serde_json::{Value, json};

fn bench(arguments: &str) -> Command {
    let mut command = cclkit(&["bench", "-n", "2", "--rounds", "2"]);
    command.args(arguments.split_whitespace());
    command
}

fn with_defect(defect: &str, arguments: &str) -> Command {
    let mut command = bench(arguments);
    command.arg("--adaptor").arg(defects()).env("CCLKIT_DEFECT", defect);
    command
}

#[test]
fn each_collective_has_the_sizes_and_bandwidths_of_nccl_tests() {
    for (collective, size, count, factor, in_place) in [
        ("all_reduce", 20_000, 5000, 4.0 / 3.0, true),
        ("reduce", 20_000, 5000, 1.0, true),
        ("broadcast", 20_000, 5000, 1.0, true),
        ("sendrecv", 20_000, 5000, 1.0, false),
        ("all_gather", 19_968, 1664, 2.0 / 3.0, true),
        ("reduce_scatter", 19_968, 1664, 2.0 / 3.0, true),
        ("gather", 19_968, 1664, 2.0 / 3.0, true),
        ("scatter", 19_968, 1664, 2.0 / 3.0, true),
        ("alltoall", 19_968, 1664, 2.0 / 3.0, false),
        ("alltoallv", 16_640, 1664, 2.0 / 3.0, false),
        ("barrier", 0, 0, 1.0, false),
    ] {
        let (printed, json) = reports(0, &mut bench(&format!("{collective} -g 3 -e 20000 -r 2")));
        let row = &json["results"][0];
        assert_eq!((&row["size"], &row["count"]), (&json!(size), &json!(count)), "{collective}");
        assert_eq!(row["in_place"]["nwrong"], if in_place { json!(0) } else { Value::Null });
        let [time, alg_bw, bus_bw] =
            ["time", "alg_bw", "bus_bw"].map(|key| row["out_of_place"][key].as_f64().unwrap());
        assert!((alg_bw * time * 1e3 - f64::from(size)).abs() < 1e-3, "{collective}");
        assert!((bus_bw - alg_bw * factor).abs() < 1e-9, "{collective}");
        let rows: Vec<_> = printed.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(rows.iter().map(|row| row.split_whitespace().count()).collect::<Vec<_>>(), [13]);
    }
}

#[test]
fn every_dtype_and_op_checks_out_on_native_and_derived_routes() {
    for (arguments, route) in
        [("--memory host", "native"), ("--option methods=required", "derived")]
    {
        let mut command =
            bench(&format!("reduce -g 3 -e 1k -d all -o all -r 1 -w 0 --rounds 1 {arguments}"));
        let (_, json) = reports(0, &mut command);
        assert_eq!(json["results"].as_array().unwrap().len(), 12 * 6);
        assert_eq!(json["results"][0]["route"], route);
        assert_eq!(json["out_of_bounds"], json!({"count": 0, "okay": true}));
    }
}

#[test]
fn memory_that_the_host_cannot_touch_is_swept_and_plotted() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let mut command = bench("all_gather --adaptor sim -b 64 -e 4M -f 256 -z 1");
    let (_, json) = reports(0, command.arg("--html").arg(page.path()));
    let sizes: Vec<_> =
        json["results"].as_array().unwrap().iter().map(|row| &row["size"]).collect();
    assert_eq!(sizes, [64, 16 << 10, 4 << 20]);
    assert_eq!(fs::read_to_string(page.path()).unwrap().matches("<circle").count(), 3 * 2 * 2);
}

#[test]
fn wrong_results_are_counted_and_fail_the_run() {
    // Each of two ranks misses the last 3 of 259 elements.
    let (printed, json) = reports(1, &mut with_defect("tail-dropped", "all_reduce -e 1036"));
    assert_mentions(&printed, &["FAILED"]);
    assert_eq!(json["results"][0]["out_of_place"]["nwrong"], 6);
    assert_eq!(json["results"][0]["in_place"]["nwrong"], 6);
}

#[test]
fn a_rank_that_dies_ends_the_run() {
    let printed = exits(2, &mut with_defect("crashes", "reduce_scatter -e 1k -d int64 -o max"));
    assert_mentions(&printed, &["error: rank ", "rank 1"]);
}

#[test]
fn a_run_slower_than_its_baseline_fails() {
    let (_, mut json) = reports(0, &mut bench("broadcast -e 1k"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let against = |arguments| {
        let mut command = bench(arguments);
        command.arg("--baseline").arg(file.path());
        command
    };
    for (micros, status, verdict) in
        [(1e12, 0, "0 of 2 timings"), (1e-6, 1, "1 KiB of float, root 0, in place")]
    {
        for form in ["out_of_place", "in_place"] {
            json["results"][0][form]["time"] = json!(micros);
            json["results"][0][form]["time_max"] = json!(micros);
        }
        fs::write(file.path(), format!("\u{feff}{json}\r\n")).unwrap();
        assert_mentions(&exits(status, &mut against("broadcast -e 1k --margin 5%")), &[verdict]);
    }
    assert_mentions(&exits(2, &mut against("broadcast -e 2k")), &["no row"]);
    assert_mentions(
        &exits(2, &mut against("broadcast -e 1k -g 3")),
        &["ranks 2, but this run has 3"],
    );
    assert_mentions(
        &exits(2, against("broadcast -e 1k").arg("-J").arg(file.path())),
        &["named twice"],
    );
}

#[test]
fn bad_input_is_refused_before_any_rank_starts() {
    for (arguments, cause) in [
        ("all_reduce -b 1000T", "do not fit"),
        ("all_reduce -b 1000T --adaptor sim", "do not fit"),
        ("all_reduce -b 2M -e 1M", "above the maximum"),
        ("all_reduce -f 1", "factor of 1"),
        ("all_reduce -f -2", "factor of -2"),
        ("all_reduce -b 1 -e 1G -i 1", "rows"),
        ("all_reduce -b 1X", "\"1X\" is not a size"),
        ("all_reduce -d f24", "bfloat16"),
        ("all_reduce -o mean", "mulsum"),
        ("all_reduce -n 0", "at least one"),
        ("all_reduce --ranks 0", "not 0"),
        ("all_reduce --ranks 1025", "not 1025"),
        ("all_reduce --ranks 129", "does not support 129 ranks"),
        ("all_reduce --adaptor sim --memory host", "does not support host memory"),
        ("all_reduce --json /nonexistent/report.json", "/nonexistent/report.json"),
        ("all_reduce --baseline /nonexistent/old.json", "/nonexistent/old.json"),
        ("reduce -r 2", "root \"2\""),
        ("scan", "unknown collective"),
    ] {
        let printed = exits(2, &mut bench(arguments));
        assert!(
            printed.starts_with("error: ") && printed.contains(cause),
            "{arguments}: {printed}"
        );
    }
}
