//! `cclkit conform`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use cclkit::{Adaptor, Options, Result};
use cclkit_conformance::report::{Destinations, Report, StoredReport, Waivers};
use cclkit_conformance::{Job, Reference, Settings, Suite, Wrapper};

use crate::arguments::{AdaptorArgs, SuiteArgs, whole};
use crate::{doctor, launched, output, progress};

/// Check an adaptor against the contract
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cclkit conform --adaptor target/release/libcclkit_acme.so --level quick
  cclkit conform --adaptor torch:gloo --level quick
  cclkit conform --adaptor acme --filter '*/bf16/*' --ranks 2,3
  cclkit conform --adaptor acme --rerun-failed report.json --devices 2,3
  cclkit conform --adaptor acme --filter reduce/f32/sum/ranks=2/root=0/count=5 --wrap 'gdb --args'
  cclkit conform --adaptor acme --reference nccl.recording --junit report.xml --html report.html")]
pub(crate) struct Args {
    #[command(flatten)]
    adaptor: AdaptorArgs,

    /// What to compare with: oracle, an adaptor to run live, or a file from `cclkit record`
    #[arg(long, value_name = "oracle|A|RECORDING", default_value = "oracle", value_hint = clap::ValueHint::FilePath)]
    reference: String,

    #[command(flatten)]
    suite: SuiteArgs,

    /// Run only the cases that match a glob, an id or a rule such as R7; may be repeated
    #[arg(long, value_name = "GLOB")]
    filter: Vec<String>,

    /// Skip the cases that match a glob, an id or a rule; may be repeated
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,

    /// Run this case first, if a failure appears only after it; repeat it to run several in order
    #[arg(long, value_name = "ID")]
    after: Vec<String>,

    /// Run only the cases that this JSON report lists as failed, with its seed
    #[arg(long, value_name = "REPORT.json", conflicts_with_all = ["filter", "skip", "after", "ranks"])]
    rerun_failed: Option<PathBuf>,

    /// Run one rank under a command that can use the terminal, such as `gdb --args` or `valgrind`
    #[arg(long, value_name = "COMMAND")]
    wrap: Option<String>,

    /// The rank that --wrap applies to [default: 0]
    #[arg(long, value_name = "N", requires = "wrap", value_parser = whole::<usize>)]
    wrap_rank: Option<usize>,

    /// Run each case up to N times, until it fails, to find a race condition
    #[arg(long, value_name = "N", value_parser = times)]
    repeat: Option<NonZeroUsize>,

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

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        launched::run_suite(
            || {
                // The reference comes first, so that its keys in `CCLKIT_OPTIONS` are known.
                let reference = Reference::find(&self.reference);
                Ok((self.adaptor.load()?, reference?))
            },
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
        let inputs = [
            self.waivers.as_deref(),
            self.rerun_failed.as_deref(),
            reference.path(),
            adaptor.path(),
        ];
        for input in inputs.into_iter().flatten() {
            files.spare(input)?;
        }
        doctor::check_profile(&adaptor)?;
        let suite = Suite::new(&adaptor, self.settings(options, reference, job)?)?;
        let report = suite.run(interrupt, progress::bar(suite.ids()))?;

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
        let mut settings = self.suite.settings(options, job);
        settings.reference = reference;
        settings.filters = self.filter.clone();
        settings.after = self.after.clone();
        settings.skips = self.skip.clone();
        settings.failed_in = self.rerun_failed.as_deref().map(StoredReport::read).transpose()?;
        let wrapper = |command| Wrapper::new(command, self.wrap_rank.unwrap_or(0));
        settings.wrapper = self.wrap.as_deref().map(wrapper).transpose()?;
        settings.repeat = self.repeat;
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

fn times(text: &str) -> std::result::Result<NonZeroUsize, &'static str> {
    NonZeroUsize::new(whole(text)?).ok_or("give 1 or more")
}
