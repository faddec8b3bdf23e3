//! Comparing a run with an earlier one.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use cclkit::{Error, Result};
use serde::Deserialize;

use crate::report::{FORMAT, Key, Timing};
use crate::spelling::size_name;
use crate::text::figure;
use crate::{Report, Row, Sweep};

const MOST_BYTES: u64 = 128 << 20;

/// The rows of an earlier report of `cclkit bench`, or of nccl-tests.
pub struct Baseline(HashMap<Key, Row>);

/// What a file of any format has, but for those of nccl-tests.
#[derive(Deserialize)]
struct Versioned {
    format: Option<u32>,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(default)]
    config: serde_json::Value,
    results: Vec<Row>,
}

impl Baseline {
    /// Reads the JSON at `path`, and refuses one that says nothing about `sweep`.
    pub fn read(path: &Path, sweep: &Sweep<'_>) -> Result<Self> {
        let refuse = |why: &dyn Display| {
            Error::invalid_argument(format!("baseline {}: {why}", path.display())).with_help(
                "give what `cclkit bench --json` wrote for the same collective, ranks and sizes",
            )
        };
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text))
            .map_err(|cause| refuse(&cause))?;
        if text.len() as u64 > MOST_BYTES {
            return Err(refuse(&"it is over 128 MiB"));
        }
        let text = text.trim_start_matches('\u{feff}');
        let Versioned { format } = serde_json::from_str(text).map_err(|cause| refuse(&cause))?;
        if let Some(other) = format.filter(|&format| format != FORMAT) {
            return Err(refuse(&format_args!(
                "it has format {other}, and this cclkit reads {FORMAT}"
            ))
            .with_help("upgrade cclkit, or measure the baseline again with this one"));
        }
        let stored: Stored = serde_json::from_str(text).map_err(|cause| refuse(&cause))?;
        if format.is_some() {
            let ours = serde_json::json!(sweep.report().config);
            let settings = ["collective", "ranks", "memory", "blocking", "average"];
            if let Some(key) = settings.into_iter().find(|&key| stored.config[key] != ours[key]) {
                return Err(refuse(&format_args!(
                    "it has {key} {}, but this run has {}",
                    stored.config[key], ours[key]
                )));
            }
        }
        let baseline = Self(stored.results.into_iter().map(|row| (row.key.clone(), row)).collect());
        if !sweep.keys().any(|key| baseline.0.contains_key(&key)) {
            return Err(refuse(&"it has no row with a size, dtype, op and root of this run"));
        }
        Ok(baseline)
    }

    /// How many timings both have, and a line on each that is slower by more than `percent` and
    /// by more than the noise: even their fastest round is slower than the baseline's slowest.
    pub fn compare(&self, report: &Report, percent: f64) -> (usize, Vec<String>) {
        let (mut compared, mut slower) = (0, Vec::new());
        for (row, old) in report.rows().iter().filter_map(|row| Some((row, self.0.get(&row.key)?)))
        {
            for ((placement, now), (_, before)) in row.timings().zip(old.timings()) {
                compared += 1;
                if is_slower(now, before, percent) {
                    let (size, series) = (size_name(row.key.size), row.key.series());
                    let (now, before) = (figure(now.time), figure(before.time));
                    slower.push(format!(
                        "{size} of {series}, {placement}: {now} us, and was {before}"
                    ));
                }
            }
        }
        (compared, slower)
    }
}

fn is_slower(now: &Timing, before: &Timing, percent: f64) -> bool {
    now.time > before.time * (1.0 + percent / 100.0)
        && now.time_min.unwrap_or(now.time) > before.time_max.unwrap_or(before.time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regression_must_pass_both_the_margin_and_the_noise() {
        let timing = |[min, time, max]: [f64; 3]| Timing {
            time,
            alg_bw: 0.0,
            bus_bw: 0.0,
            nwrong: None,
            time_min: Some(min),
            time_max: Some(max),
        };
        let before = timing([9.0, 10.0, 10.5]);
        assert!(is_slower(&timing([11.0, 12.0, 13.0]), &before, 10.0));
        assert!(!is_slower(&timing([11.0, 12.0, 13.0]), &before, 25.0));
        assert!(!is_slower(&timing([10.4, 12.0, 13.0]), &before, 10.0));
    }
}
