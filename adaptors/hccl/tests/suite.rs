//! A part of the quick suite on the stand-in. `scripts/release-check stand-ins` runs the rest.

use std::sync::atomic::AtomicBool;

use cclkit::Adaptor;
use cclkit_conformance::{Level, Settings, Suite, serve_if_rank};
use cclkit_hccl as _;
use stand_in_common::testing::{isolated, library};

fn assert_conforms(stand_in: &str, setting: (&str, &str)) {
    isolated(&[("CCLKIT_HCCL_LIBRARY", &library(stand_in)), setting], || {
        serve_if_rank();
        let test = std::thread::current().name().unwrap().to_owned();
        let mut settings = Settings::default();
        settings.level = Level::Quick;
        settings.ranks = vec![2, 3];
        settings.filters = ["*/bf16/*", "*/f32/*", "*/u8/*", "order"].map(String::from).into();
        settings.timeout = Some(std::time::Duration::from_secs(120));
        settings.rank_arguments = vec![test, "--exact".into(), "--nocapture".into()];
        let suite = Suite::new(&Adaptor::find("hccl").unwrap(), settings).unwrap();
        let report = suite.run(&AtomicBool::new(false), |_| {}).unwrap();
        assert!(report.passed() && report.summary.passed > 0, "{report}");
        assert!(report.to_string().contains("stand-in"), "{report}");
    });
}

#[test]
fn an_a2_conforms() {
    assert_conforms("hccl", ("STAND_IN_SOC", "Ascend910B3"));
}

#[test]
fn a_910_conforms() {
    assert_conforms("hccl", ("STAND_IN_SOC", "Ascend910B"));
}
