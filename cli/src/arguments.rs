//! Arguments that several commands share.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use cclkit::{Adaptor, Config, Options, Result};
use cclkit_conformance::report::OutputFile;
use cclkit_conformance::{Job, Level, Settings};
use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};

/// Which adaptor a command works on, and with which options.
#[derive(clap::Args)]
pub(crate) struct AdaptorArgs {
    /// An adaptor's name, torch:BACKEND, a profile's path, or a plugin's path (PATH#NAME where it
    /// contains several) [default: $CCLKIT_ADAPTOR, else shm]
    #[arg(long, value_name = "A", value_hint = clap::ValueHint::FilePath)]
    pub(crate) adaptor: Option<String>,

    /// An option for the adaptor; may be repeated, and overrides $CCLKIT_OPTIONS
    #[arg(long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
}

impl AdaptorArgs {
    /// The adaptor, and its options from the environment and the command line. Of two with one
    /// key, the later wins.
    pub(crate) fn load(&self) -> Result<(Adaptor, Options)> {
        let mut options = Config::from_env()?.options;
        for text in &self.options {
            options.extend(text.parse::<Options>()?.iter());
        }
        let adaptor = match &self.adaptor {
            Some(choice) => Adaptor::find(choice)?,
            None => Adaptor::from_env_or("shm")?,
        };
        adaptor.check_options(&options)?;
        Ok((adaptor, options))
    }
}

/// Which cases `conform` and `record` run, and how.
#[derive(clap::Args)]
pub(crate) struct SuiteArgs {
    /// How many cases to run: quick for each edit, standard for each commit, full for each release
    #[arg(long, default_value_t, hide_possible_values = true)]
    #[arg(value_parser = Offer("quick standard full").try_map(|text| text.parse::<Level>()))]
    level: Level,

    /// World sizes, from 1 to 64 [default: 1,2,3,4 for quick, else 1,2,3,4,5,8; and
    /// under a launcher, the job's own]
    #[arg(long, value_name = "1,2,3", num_args = 1.., value_parser = world_sizes)]
    ranks: Vec<Vec<usize>>,

    /// The numbers of the devices to use; ranks are assigned to them in turn [default: all]
    #[arg(long, value_name = "2,3", num_args = 1.., value_parser = device_numbers)]
    devices: Vec<Vec<usize>>,

    /// The random seed for all inputs [default: that of a recorded reference, else 0]
    #[arg(long, value_name = "N", value_parser = whole::<u64>)]
    seed: Option<u64>,

    /// A case has hung if no rank makes progress for this long [default: $CCLKIT_TIMEOUT, else 30]
    #[arg(long, value_name = "SECONDS", value_parser = cclkit::parse_timeout)]
    timeout: Option<Duration>,
}

impl SuiteArgs {
    pub(crate) fn settings(&self, options: Options, job: Option<Job>) -> Settings {
        let mut settings = Settings::default();
        settings.options = options;
        settings.job = job;
        settings.level = self.level;
        settings.ranks = self.ranks.concat();
        settings.devices = self.devices.concat();
        settings.seed = self.seed;
        settings.timeout = self.timeout;
        settings
    }
}

/// Where a command also writes what it found.
#[derive(clap::Args)]
pub(crate) struct JsonArgs {
    /// Also write the output to this file as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl JsonArgs {
    /// Checks that the file can be written, before the work.
    pub(crate) fn open(&self) -> Result<Option<OutputFile>> {
        self.json.as_deref().map(OutputFile::new).transpose()
    }
}

/// Reads a whole number, which may have spaces or a script's carriage return around it.
pub(crate) fn whole<T: FromStr>(text: &str) -> Result<T, &'static str> {
    let digits = text.trim();
    let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits
        .parse()
        .map_err(|_| if is_whole { "it is too large" } else { "give a whole number, as in 4" })
}

/// Reads a list that is separated by commas or spaces.
fn numbers(text: &str) -> Option<Vec<usize>> {
    let numbers: Option<Vec<_>> =
        text.replace(',', " ").split_whitespace().map(|number| number.parse().ok()).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}

fn world_sizes(text: &str) -> Result<Vec<usize>, &'static str> {
    numbers(text).ok_or("give each world size, as in 1,2,3")
}

fn device_numbers(text: &str) -> Result<Vec<usize>, &'static str> {
    numbers(text).ok_or("give each device's number, as in 2,3")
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
