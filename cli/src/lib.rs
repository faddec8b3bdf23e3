//! The `cclkit` command: arguments and printing only, one file per command.
//!
//! It may depend on every crate but the bridges. The executable and the wheel enter it through
//! `run` and `run_script`, which are no part of the stable API.
#![doc(hidden)]

mod arguments;
mod bench;
mod compare;
mod completions;
mod conform;
mod doctor;
mod launched;
mod list;
mod new;
mod output;
mod progress;
mod record;
mod run;
pub mod variables;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use cclkit_adaptor::{Result, limits};
use clap::{CommandFactory, Parser, Subcommand};

use cclkit_bundle as _;
use cclkit_torch_backend as _;

const EXIT_STATUS: &str =
    "Exit status: 0 on success, 1 if a check failed, 2 if the command could not run.";

/// Collective communication on new accelerators: start an adaptor, check it, and run on it.
#[derive(Parser)]
#[command(name = "cclkit", version)]
#[command(after_help = EXIT_STATUS)]
#[command(after_long_help = format!("{}\n\n{EXIT_STATUS}", variables::help()))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    List(list::Args),
    Doctor(doctor::Args),
    New(new::Args),
    Run(run::Args),
    Bench(Box<bench::Args>),
    Conform(Box<conform::Args>),
    Compare(compare::Args),
    Record(record::Args),
    Completions(completions::Args),
}

impl Command {
    /// `Ok` holds 0, or 1 if a check failed. An `Err` means that the command could not run.
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::List(args) => args.run(),
            Self::Doctor(args) => args.run(),
            Self::New(args) => args.run(),
            Self::Run(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Conform(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Record(args) => args.run(),
            Self::Completions(args) => args.run(command()),
        }
    }
}

/// Every command and argument, for the manual.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the command with these arguments, of which the first is its name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Vec::from_iter(arguments);
    limits::with_full_stack(|| dispatch(arguments)).flatten().unwrap_or_else(|error| {
        output::print_error(&error);
        ExitCode::from(2)
    })
}

/// Runs the command inside an interpreter, and returns its exit status.
///
/// `program` is how this process was started, up to its `arguments`, such as `python -m cclkit`.
/// Commands that start themselves again, as ranks or for a trial, repeat it.
pub fn run_script(program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    cclkit_launcher::program::set_script(program);
    let status = run(std::iter::once("cclkit".into()).chain(arguments));
    // Only a Rust `main` does this by itself. A closed pipe is no reason to change the status.
    let _ = std::io::stdout().flush();
    (0..=u8::MAX).find(|&code| ExitCode::from(code) == status).unwrap_or(2)
}

fn dispatch(arguments: Vec<OsString>) -> Result<ExitCode> {
    // The suite starts this executable again as its ranks: they branch off here, before parsing.
    cclkit_conformance::serve_if_rank();
    doctor::serve_if_trial();

    if let Some(status) = cclkit_bench::run_if_rank() {
        return Ok(status);
    }

    let command = Cli::parse_from(arguments).command;
    match command {
        Command::Run(_) => limits::raise_counts(),
        _ => limits::raise(),
    }
    command.run()
}
