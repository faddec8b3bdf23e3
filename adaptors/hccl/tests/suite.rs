//! A part of the quick suite on the stand-in. `scripts/release-check stand-ins` runs the rest.

use cclkit_hccl as _;
use stand_in_suite::assert_conforms;

#[test]
fn an_a2_conforms() {
    assert_conforms("hccl", "hccl", ("STAND_IN_SOC", "Ascend910B3"));
}

#[test]
fn a_910_conforms() {
    assert_conforms("hccl", "hccl", ("STAND_IN_SOC", "Ascend910B"));
}
