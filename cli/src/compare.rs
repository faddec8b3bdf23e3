//! `cclkit compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use cclkit::Result;
use cclkit_conformance::report::{Changes, OutputFile, StoredReport};

use crate::output;

/// Show what changed between reports of `conform --json`, and fail on a regression
#[derive(clap::Args)]
#[command(after_help = "\
A regression is a case that newly fails, is newly skipped or is newly emulated.

Examples:
  cclkit compare last-release.json report.json
  cclkit compare nccl.json acme.json other.json --html changes.html")]
pub(crate) struct Args {
    /// The report to compare with
    #[arg(value_name = "BASELINE.json")]
    baseline: PathBuf,

    /// The reports to compare with the baseline
    #[arg(value_name = "REPORT.json", required = true)]
    reports: Vec<PathBuf>,

    /// Write the changes as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let page = self.html.as_deref().map(OutputFile::new).transpose()?;
        let read = |path: &PathBuf| {
            page.iter().try_for_each(|page| page.spare(path))?;
            StoredReport::read(path)
        };
        let baseline = read(&self.baseline)?;
        let changes =
            Changes::new(baseline, self.reports.iter().map(read).collect::<Result<_>>()?)?;
        let written = page.map_or(Ok(()), |page| page.replace(changes.to_html().as_bytes()));
        output::print(&changes).and(written)?;
        Ok(ExitCode::from(u8::from(changes.has_regression())))
    }
}
