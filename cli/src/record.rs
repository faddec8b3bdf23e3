//! `cclkit record`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cclkit::{Adaptor, Options, Result};
use cclkit_conformance::report::OutputFile;
use cclkit_conformance::{Job, Level, Recorder, Settings};

use crate::arguments::AdaptorArgs;
use crate::conform::{exit_code, number, progress};
use crate::{launched, output};

/// Save an adaptor's results, for `conform --reference` on a machine without its device
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    adaptor: AdaptorArgs,

    /// quick, standard or full; a recording serves the lower levels too
    #[arg(long, default_value_t)]
    level: Level,

    /// World sizes [default: those of the level]
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', num_args = 1.., value_parser = number::<usize>)]
    ranks: Vec<usize>,

    /// The seed of every input [default: 0]
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    seed: Option<u64>,

    /// How long no rank may move before a case has hung [default: $CCLKIT_TIMEOUT, else 30]
    #[arg(long, value_name = "SECONDS", value_parser = cclkit::parse_timeout)]
    timeout: Option<Duration>,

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
        adaptor.path().map_or(Ok(()), |plugin| file.spare(plugin))?;
        let mut settings = Settings::default();
        settings.options = options;
        settings.level = self.level;
        settings.ranks = self.ranks.clone();
        settings.job = job;
        settings.seed = self.seed;
        settings.timeout = self.timeout;
        let recorder = Recorder::new(&adaptor, settings)?;
        let (report, recording) = recorder.run(interrupt, progress(recorder.selected()))?;

        output::print(&report)?;
        let path = self.out.display();
        if report.interrupted || report.summary.passed == 0 {
            output::print(format_args!("Nothing was saved, and {path} is as it was."))?;
        } else {
            file.replace(&recording.to_bytes()?)?;
            let marked = if report.passed() { "" } else { ", with its failures marked" };
            output::print(format_args!("Saved {path}{marked}."))?;
        }
        Ok(exit_code(&report))
    }
}
