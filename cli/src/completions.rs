//! `cclkit completions`.

use std::ffi::OsStr;
use std::process::ExitCode;

use cclkit_adaptor::Result;
use clap::CommandFactory;
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap_complete::Shell;

use crate::{Cli, output};

/// Print a script that completes cclkit's arguments in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(cclkit completions bash)
  cclkit completions fish > ~/.config/fish/completions/cclkit.fish")]
pub(crate) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "cclkit", &mut script);
        output::write_raw(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Takes any text, and has the shell offer these words. The command reads the text itself, in more
/// spellings than these.
#[derive(Clone)]
pub(crate) struct Offer(pub(crate) &'static str);

impl TypedValueParser for Offer {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.split_whitespace().map(PossibleValue::new)))
    }
}
