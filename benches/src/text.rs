//! The table, in nccl-tests' columns. Every other line starts with `#`.

use std::fmt::{self, Display};

use crate::report::{Key, Timing};
use crate::{Report, Row};

impl Report {
    /// What was measured, and how: one sentence each.
    pub(crate) fn description(&self) -> Vec<String> {
        let (adaptor, config) = (&self.adaptor, &self.config);
        let mut subject = format!(
            "Adaptor {} {} ({})",
            adaptor.name,
            adaptor.version,
            adaptor.path.as_deref().unwrap_or("bundled")
        );
        subject.extend(adaptor.device.iter().map(|device| format!(" on {device}")));
        if !adaptor.options.is_empty() {
            subject += &format!(", with {}", adaptor.options);
        }
        if adaptor.library.stand_in {
            subject += "; its library is a stand-in, so these times say nothing about the real one";
        }
        let cores = match (config.launcher, &config.cores_by_rank[..]) {
            (Some(launcher), _) => format!("placed by {launcher}; hosts: {}", config.hosts),
            (None, []) => "not bound to cores".into(),
            (None, cores) => format!("bound to cores {cores:?}"),
        };
        let lines = [
            subject,
            format!(
                "{} in {} memory; ranks: {}, {cores}",
                config.collective, config.memory, config.ranks
            ),
            format!(
                "Median of rounds: {}; warmup iters: {}; iters: {}; over ranks: {}; validation: {}; blocking: {}",
                config.rounds,
                config.warmup_iters,
                config.iterations,
                config.average,
                u8::from(config.validation),
                u8::from(config.blocking)
            ),
        ];
        lines.into_iter().chain(self.skipped.iter().map(|it| format!("Skipped {it}"))).collect()
    }

    /// The lines above the rows.
    pub fn header(&self) -> String {
        let comments: String = self
            .description()
            .iter()
            .map(|line| format!("# {}\n", line.replace('\n', " ")))
            .collect();
        let titles = |key, timing| {
            format!("#{}{}", &key_columns(key)[1..], timing_columns(timing).repeat(2))
        };
        format!(
            "{comments}#\n#{:51}{:^33}{:^33}\n{}\n{}",
            "",
            "out-of-place",
            "in-place",
            titles(
                ["size", "count", "type", "redop", "root"],
                ["time", "algbw", "busbw", "#wrong"]
            ),
            titles(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
        )
    }

    /// The lines below them.
    pub fn footer(&self) -> String {
        let mut routes: Vec<_> = self.rows().iter().map(|row| row.route.as_str()).collect();
        routes.sort_unstable();
        routes.dedup();
        let verdict = match (self.config.validation, self.is_right()) {
            (false, _) => "not checked",
            (true, true) => "OK",
            (true, false) => "FAILED",
        };
        format!(
            "# Out of bounds values : {} {verdict}\n# Avg bus bandwidth    : {}\n# Route                : {}",
            self.out_of_bounds.count,
            figure(self.average_bus_bandwidth.bandwidth),
            routes.join(", ")
        )
    }
}

impl Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Key { size, count, dtype, redop, root } = &self.key;
        formatter.write_str(&key_columns([
            &size.to_string(),
            &count.to_string(),
            dtype,
            redop,
            root,
        ]))?;
        for timing in [Some(&self.out_of_place), self.in_place.as_ref()] {
            formatter.write_str(&timing_columns(cells(timing).each_ref().map(String::as_str)))?;
        }
        Ok(())
    }
}

fn key_columns([size, count, dtype, redop, root]: [&str; 5]) -> String {
    format!("{size:>12}  {count:>12}  {dtype:>8}  {redop:>6}  {root:>6}")
}

fn timing_columns([time, alg_bw, bus_bw, wrong]: [&str; 4]) -> String {
    format!("  {time:>7}  {alg_bw:>6}  {bus_bw:>6}  {wrong:>6}")
}

/// The time, both bandwidths and the wrong elements.
pub(crate) fn cells(timing: Option<&Timing>) -> [String; 4] {
    let Some(timing) = timing else { return ["N/A"; 4].map(String::from) };
    let wrong = timing.nwrong.map_or("N/A".into(), |wrong| wrong.to_string());
    [figure(timing.time), format!("{:.2}", timing.alg_bw), format!("{:.2}", timing.bus_bw), wrong]
}

/// Fewer decimals for larger numbers, to fit a column.
pub(crate) fn figure(value: f64) -> String {
    let decimals = [10.0, 100.0, 10_000.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}
