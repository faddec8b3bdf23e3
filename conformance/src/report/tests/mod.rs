//! Reports made by hand, in every form.

mod files;
mod forms;
mod waivers;

use cclkit_adaptor::{Call, DType, Op};

use super::*;

fn case(call: Call, dtype: DType, op: Op, status: Status) -> CaseReport {
    let mut case = CaseReport::new(format!("{call}/{dtype}/{op}/ranks=3"), "R7", status);
    (case.call, case.dtype, case.op) = (Some(call), Some(dtype), Some(op));
    case.route = Some(if op == Op::Avg { Route::Emulated } else { Route::Native });
    if status != Status::Passed {
        case.message = "expected 2.0, got 6.0".to_owned();
    }
    case
}

fn report_of(cases: impl IntoIterator<Item = CaseReport>) -> Report {
    let subject = Subject { name: "acme".into(), version: "1.2".into(), ..Subject::default() };
    let mut report = Report::new(subject, "quick", 7);
    cases.into_iter().for_each(|case| report.push(case));
    report.selected = report.cases.len();
    report
}
