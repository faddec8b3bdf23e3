use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cclkit::Adaptor;
use cclkit_conformance::report::Report;
use cclkit_conformance::{Level, Settings, Suite, serve_if_rank};
use stand_in_common::testing::{isolated, library};

fn assert_conforms(options: &str, ranks: &[usize], filters: &[&str]) -> Report {
    serve_if_rank();
    let test = std::thread::current().name().unwrap().to_owned();
    let mut settings = Settings::default();
    settings.options = options.parse().unwrap();
    (settings.level, settings.ranks) = (Level::Quick, ranks.into());
    settings.filters = filters.iter().map(|&filter| filter.into()).collect();
    settings.timeout = Some(Duration::from_secs(120));
    settings.rank_arguments = vec![test, "--exact".into(), "--nocapture".into()];
    let suite = Suite::new(&Adaptor::find("mixed").unwrap(), settings).unwrap();
    let report = suite.run(&AtomicBool::new(false), |_| {}).unwrap();
    assert!(report.passed() && report.summary.passed > 0, "{report}");
    report
}

#[test]
fn islands_with_every_method_conform() {
    assert_conforms("islands=shm:1+sim:2,methods=all", &[3], &[]);
}

#[test]
fn an_island_with_few_methods_and_an_alignment_conforms() {
    assert_conforms("islands=sim:2+shm,sim.alignment=64", &[4], &["*/f16/*", "*/i32/*"]);
}

#[test]
fn many_islands_conform_through_the_links_own_reductions() {
    assert_conforms("islands=sim,max_ranks=1", &[5], &["*reduce*/f32/*"]);
}

#[test]
fn one_island_conforms() {
    assert_conforms("", &[2], &["*/f32/*"]);
}

#[test]
fn a_report_says_so_where_any_island_is_on_a_stand_in() {
    isolated(&[("CCLKIT_NCCL_LIBRARY", &library("nccl"))], || {
        for (options, expected) in [("islands=shm:1+sim", false), ("islands=shm:1+nccl", true)] {
            let report = assert_conforms(options, &[2], &["broadcast/f32/*"]);
            assert_eq!(report.adaptor.library.stand_in, expected, "{options}");
        }
    });
}
