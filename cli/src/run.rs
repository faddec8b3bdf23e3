//! `cclkit run`.

use std::ffi::OsString;
use std::process::ExitCode;

use cclkit_adaptor::Result;
use cclkit_launcher::{Ending, Job};

use crate::arguments::{AdaptorArgs, whole};
use crate::output;

/// Start a program as the ranks of a job on this machine
#[derive(clap::Args)]
#[command(after_help = "\
The first rank that fails ends the job, with its exit status. With --min-ranks, the other ranks
keep running, so that they can shrink their communicator.

Examples:
  cclkit run --ranks 4 -- ./train --steps 100
  cclkit run --ranks 4 --min-ranks 2 -- ./train
  cclkit run --ranks 2 --adaptor target/release/libcclkit_acme.so -- ./train")]
pub(crate) struct Args {
    /// How many ranks to start, up to 1024
    #[arg(long, short = 'n', value_name = "N", value_parser = whole::<usize>)]
    ranks: usize,

    /// Keep the job running after ranks fail, while at least this many remain [default: all]
    #[arg(long, value_name = "N", value_parser = whole::<usize>)]
    min_ranks: Option<usize>,

    #[command(flatten)]
    adaptor: AdaptorArgs,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if let Some(code) = cclkit_launcher::guard()? {
            return Ok(code.into());
        }
        let (adaptor, options) = self.adaptor.load()?;
        let mut job = Job::new(&self.command[0], &self.command[1..], self.ranks, &adaptor)?;
        if self.adaptor.adaptor.is_some() {
            job.choose(&adaptor);
        }
        job.set_options(&options);
        job.set_min_ranks(self.min_ranks.unwrap_or(self.ranks))
            .map_err(|error| error.context("--min-ranks"))?;
        for note in job.notes() {
            output::print_aside(format_args!("note: {note}"));
        }
        let ending = job.run()?;
        if matches!(ending, Ending::Failed { .. }) {
            output::print_aside(format_args!("error: {ending}"));
        }
        Ok(ending.code().into())
    }
}
