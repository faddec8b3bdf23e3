//! Arguments that several commands share.

use cclkit_adaptor::{Options, Result};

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
    /// The options on the command line. Of two with one key, the later wins.
    pub(crate) fn options(&self) -> Result<Options> {
        self.options.join(",").parse()
    }
}
