//! A part of the quick suite, on an adaptor over its stand-in.
//!
//! It is apart from `stand-in-common`, so that the stand-ins link neither the host nor the suite.

use std::sync::atomic::AtomicBool;

use cclkit::Adaptor;
use cclkit_conformance::report::Report;
use cclkit_conformance::{Level, Settings, Suite, serve_if_rank};
use stand_in_common::testing::{isolated, library};

/// Runs the cases as the calling test, with one more variable set.
///
/// # Panics
/// Unless they pass, in a report that says that it is of a stand-in.
pub fn assert_conforms(adaptor: &str, stand_in: &str, setting: (&str, &str)) {
    let variable = format!("CCLKIT_{}_LIBRARY", adaptor.to_uppercase());
    isolated(&[(&variable, &library(stand_in)), setting], || {
        let filters =
            ["*/bf16/*", "*/f32/*", "*/u8/*", "order", "R32", "R36", "capture", "R58", "R60"];
        // Only three ranks can wait for each other in a cycle, and the quick level has two here.
        let cycle = "order/batch-meets-plain/ranks=3";
        let report = assert_passes(adaptor, "", &[1, 2, 3], &[&filters[..], &[cycle]].concat());
        assert!(report.to_string().contains("stand-in"), "{report}");
    });
}

/// Runs the quick cases that `filters` choose. The ranks are the calling test, started again.
///
/// # Panics
/// Unless some pass, and none fails.
pub fn assert_passes(adaptor: &str, options: &str, ranks: &[usize], filters: &[&str]) -> Report {
    serve_if_rank();
    let test = std::thread::current().name().unwrap().to_owned();
    let mut settings = Settings::default();
    settings.options = options.parse().unwrap();
    settings.level = Level::Quick;
    settings.ranks = ranks.into();
    settings.filters = filters.iter().map(|&filter| filter.into()).collect();
    settings.timeout = Some(std::time::Duration::from_secs(120));
    settings.rank_arguments = vec![test, "--exact".into(), "--nocapture".into()];
    let suite = Suite::new(&Adaptor::find(adaptor).unwrap(), settings).unwrap();
    let report = suite.run(&AtomicBool::new(false), |_| {}).unwrap();
    assert!(report.passed() && report.summary.passed > 0, "{report}");
    report
}
