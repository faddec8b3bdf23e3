//! `cclkit record`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use cclkit::{Adaptor, Options, Result};
use cclkit_conformance::report::OutputFile;
use cclkit_conformance::{Job, Recorder};

use crate::arguments::{AdaptorArgs, SuiteArgs};
use crate::conform::exit_code;
use crate::{launched, output, progress};

/// Save an adaptor's results, for `conform --reference` on a machine without its device
#[derive(clap::Args)]
#[command(after_help = "\
A recording also works as a reference for the lower levels.

Examples:
  cclkit record --adaptor nccl --out nccl.recording
  cclkit record --adaptor nccl --level quick --ranks 1,2 --out small.recording")]
pub(crate) struct Args {
    #[command(flatten)]
    adaptor: AdaptorArgs,

    #[command(flatten)]
    suite: SuiteArgs,

    /// The file to write
    #[arg(long, value_name = "RECORDING")]
    out: PathBuf,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        launched::run_suite(
            || self.adaptor.load(),
            |(adaptor, _)| vec![adaptor],
            |loaded, job, interrupt| self.record(loaded, job, interrupt),
        )
    }

    fn record(
        &self,
        (adaptor, options): (Adaptor, Options),
        job: Option<Job>,
        interrupt: &AtomicBool,
    ) -> Result<u8> {
        let file = OutputFile::new(&self.out)?;
        output::spare([&file], &adaptor)?;
        let recorder = Recorder::new(&adaptor, self.suite.settings(options, job))?;
        let (report, recording) = recorder.run(interrupt, progress::bar(recorder.ids()))?;

        let path = self.out.display();
        let outcome = if report.interrupted || report.summary.passed == 0 {
            Ok(format!("Nothing was saved, and {path} is unchanged."))
        } else {
            let marked = if report.passed() { "" } else { ", with its failures marked" };
            file.replace(&recording.to_bytes()?).map(|()| format!("Saved {path}{marked}."))
        };
        output::print(&report)?;
        output::print(outcome?)?;
        Ok(exit_code(&report))
    }
}
