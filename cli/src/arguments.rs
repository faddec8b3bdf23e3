//! Arguments that several commands share.

use std::path::PathBuf;

use cclkit::{Adaptor, Config, Options, Result};
use cclkit_conformance::report::OutputFile;

/// Which adaptor a command works on, and with which options.
#[derive(clap::Args)]
pub(crate) struct AdaptorArgs {
    /// An adaptor's name, or a plugin's path (PATH#NAME where it holds several)
    /// [default: $CCLKIT_ADAPTOR, else shm]
    #[arg(long, value_name = "A", value_hint = clap::ValueHint::FilePath)]
    pub(crate) adaptor: Option<String>,

    /// An option for the adaptor; may be repeated, and wins over $CCLKIT_OPTIONS
    #[arg(long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
}

impl AdaptorArgs {
    /// The adaptor, and its options from the environment and the command line. Of two with one
    /// key, the later wins.
    pub(crate) fn load(&self) -> Result<(Adaptor, Options)> {
        let mut options = Config::from_env()?.options;
        options.extend(self.options.join(",").parse::<Options>()?.iter());
        let adaptor = match &self.adaptor {
            Some(choice) => Adaptor::find(choice)?,
            None => Adaptor::from_env_or("shm")?,
        };
        adaptor.check_options(&options)?;
        Ok((adaptor, options))
    }
}

/// Where a command also writes what it found.
#[derive(clap::Args)]
pub(crate) struct JsonArgs {
    /// Write the same as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl JsonArgs {
    /// Checks that the file can be written, before the work.
    pub(crate) fn open(&self) -> Result<Option<OutputFile>> {
        self.json.as_deref().map(OutputFile::new).transpose()
    }
}
