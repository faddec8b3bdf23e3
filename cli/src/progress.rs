//! The bar that `conform` and `record` draw on a terminal.

use std::time::Duration;

use cclkit_conformance::report::{CaseReport, Status};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts the cases of `ids` as they end, and names the one that runs.
pub(crate) fn bar(ids: Vec<String>) -> impl FnMut(&CaseReport) {
    // All that may not fit is in the message, which is cut at the terminal's edge.
    let style = ProgressStyle::with_template("{bar:10} {elapsed:>3} {wide_msg}");
    let bar = match cclkit_conformance::echoes_ranks() {
        true => ProgressBar::hidden(),
        false => ProgressBar::no_length(),
    };
    let bar =
        bar.with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear);
    bar.set_length(ids.len() as u64);
    bar.set_message(message(&ids, 0, 0));
    if !bar.is_hidden() {
        // Else the last frame before a hang may be one that was skipped.
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    let (mut done, mut failed) = (0, 0);
    move |case| {
        done += 1;
        failed += usize::from(case.status == Status::Failed);
        bar.set_position(done as u64);
        bar.set_message(message(&ids, done, failed));
    }
}

fn message(ids: &[String], done: usize, failed: usize) -> String {
    let failed = if failed == 0 { String::new() } else { format!(" ({failed} failed)") };
    format!("{done}/{}{failed} {}", ids.len(), ids.get(done).map_or("", String::as_str))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_bar_names_the_case_that_runs_and_not_the_one_before() {
        let ids = ["first", "second"].map(String::from);
        assert_eq!(super::message(&ids, 0, 0), "0/2 first");
        assert_eq!(super::message(&ids, 1, 1), "1/2 (1 failed) second");
        assert_eq!(super::message(&ids, 2, 0), "2/2 ");
    }
}
