//! `cclkit conform`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cclkit::{Adaptor, Options, Result};
use cclkit_conformance::report::{CaseReport, Destinations, Report, Status, Waivers};
use cclkit_conformance::{Job, Level, Reference, Settings, Suite};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::AdaptorArgs;
use crate::{launched, output};

/// Check an adaptor against the contract
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    adaptor: AdaptorArgs,

    /// What to compare with: oracle, an adaptor to run live, or a file from `cclkit record`
    #[arg(long, value_name = "oracle|A|RECORDING", default_value = "oracle", value_hint = clap::ValueHint::FilePath)]
    reference: String,

    /// quick for each edit, standard for each commit, full for each release
    #[arg(long, default_value_t)]
    level: Level,

    /// World sizes, from 1 to 64 [default: 1,2,3,4 for quick, else 1,2,3,4,5,8; and
    /// under a launcher, the job's own]
    #[arg(long, value_name = "1,2,3", num_args = 1.., value_parser = numbers)]
    ranks: Vec<Vec<usize>>,

    /// Run only the cases that match a glob, an id or a rule such as R7; may be repeated
    #[arg(long, value_name = "GLOB")]
    filter: Vec<String>,

    /// Leave out the cases that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,

    /// The seed of every input [default: a recording's own, else 0]
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    seed: Option<u64>,

    /// How long no rank may move before a case has hung [default: $CCLKIT_TIMEOUT, else 30]
    #[arg(long, value_name = "SECONDS", value_parser = cclkit::parse_timeout)]
    timeout: Option<Duration>,

    /// Stop at the first failure
    #[arg(long)]
    fail_fast: bool,

    /// Skip the cases that would be emulated through host memory
    #[arg(long)]
    strict: bool,

    /// A TOML list of accepted failures, each with its reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,

    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Write the report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(crate) fn number<T: std::str::FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim().parse()
}

/// A list parted by commas or spaces.
pub(crate) fn numbers(text: &str) -> Result<Vec<usize>, std::num::ParseIntError> {
    text.replace(',', " ").split_whitespace().map(str::parse).collect()
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        launched::run_suite(
            || Ok((self.adaptor.load()?, Reference::find(&self.reference)?)),
            |((adaptor, _), reference)| match reference {
                Reference::Live(other) => vec![adaptor, other],
                _ => vec![adaptor],
            },
            |(loaded, reference), job, interrupt| self.check(loaded, reference, job, interrupt),
        )
    }

    fn check(
        &self,
        (adaptor, options): (Adaptor, Options),
        reference: Reference,
        job: Option<Job>,
        interrupt: &AtomicBool,
    ) -> Result<u8> {
        let files =
            Destinations::new(self.json.as_deref(), self.junit.as_deref(), self.html.as_deref())?;
        for input in
            [self.waivers.as_deref(), adaptor.path(), reference.path()].into_iter().flatten()
        {
            files.spare(input)?;
        }
        let suite = Suite::new(&adaptor, self.settings(options, reference, job)?)?;
        let report = suite.run(interrupt, progress(suite.selected()))?;

        let written = files.write(&report);
        output::print(&report)?;
        written?;
        Ok(exit_code(&report))
    }

    fn settings(
        &self,
        options: Options,
        reference: Reference,
        job: Option<Job>,
    ) -> Result<Settings> {
        let mut settings = Settings::default();
        settings.options = options;
        settings.reference = reference;
        settings.level = self.level;
        settings.ranks = self.ranks.concat();
        settings.filters = self.filter.clone();
        settings.skips = self.skip.clone();
        settings.job = job;
        settings.seed = self.seed;
        settings.timeout = self.timeout;
        settings.fail_fast = self.fail_fast;
        settings.strict = self.strict;
        settings.waivers =
            self.waivers.as_deref().map(Waivers::read).transpose()?.unwrap_or_default();
        Ok(settings)
    }
}

pub(crate) fn exit_code(report: &Report) -> u8 {
    match report.summary.failed {
        _ if report.passed() => 0,
        0 if report.interrupted => 2,
        _ => 1,
    }
}

/// Draws a bar on a terminal, and nothing elsewhere.
pub(crate) fn progress(cases: usize) -> impl FnMut(&CaseReport) {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {prefix}{wide_msg}");
    let bar = ProgressBar::new(cases as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    let mut failed = 0;
    move |case| {
        if case.status == Status::Failed {
            failed += 1;
            bar.set_prefix(format!("({failed} failed) "));
        }
        bar.set_message(case.id.clone());
        bar.inc(1);
    }
}
