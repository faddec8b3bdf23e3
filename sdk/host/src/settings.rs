//! The settings of a communicator, and the `CCLKIT_*` variables that give their defaults.

mod spelling;

use std::time::Duration;

use cclkit_adaptor::Cancel;
use cclkit_rendezvous::{Settings, variable};

use crate::{Error, Options, Result};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// How a communicator behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The communicator's name in logs and errors.
    pub name: String,
    /// How long init, a blocked call or a wait may last. `CCLKIT_TIMEOUT`; 5 minutes by default.
    pub timeout: Duration,
    /// Refuse calls that would be emulated through host memory. `CCLKIT_STRICT`.
    pub strict: bool,
    /// Compare each call's arguments across ranks before data moves. `CCLKIT_CHECK`.
    pub check: bool,
    /// For the adaptor, on top of those that its device was opened with. `CCLKIT_OPTIONS`.
    pub options: Options,
    /// For an adaptor that is built from communicators: this one fails when that flag is raised.
    #[doc(hidden)]
    pub ends_with: Option<Cancel>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "world".into(),
            timeout: Duration::from_secs(300),
            strict: false,
            check: false,
            options: Options::default(),
            ends_with: None,
        }
    }
}

impl Config {
    /// The defaults, changed by the variables that are set. A misspelt variable is an error.
    pub fn from_env() -> Result<Self> {
        spelling::check()?;
        let default = Self::default();
        Ok(Self {
            timeout: variable("CCLKIT_TIMEOUT", parse_timeout)?.unwrap_or(default.timeout),
            strict: variable("CCLKIT_STRICT", parse_switch)?.unwrap_or(default.strict),
            check: variable("CCLKIT_CHECK", parse_switch)?.unwrap_or(default.check),
            options: shared_options()?,
            ..default
        })
    }

    pub(crate) fn of_session(&self) -> Settings {
        Settings { name: self.name.clone(), timeout: self.timeout, ends_with: self.ends_with }
    }
}

/// `CCLKIT_OPTIONS`, which all adaptors of a process share.
pub(crate) fn shared_options() -> Result<Options> {
    Ok(variable("CCLKIT_OPTIONS", str::parse)?.unwrap_or_default())
}

/// How long an adaptor may be silent before it has hung: `CCLKIT_TIMEOUT`, else 30 s.
pub fn hang_timeout() -> Result<Duration> {
    Ok(variable("CCLKIT_TIMEOUT", parse_timeout)?.unwrap_or(Duration::from_secs(30)))
}

/// Reads a time limit as people type it: seconds (`90`, `0.5`), or with a unit (`500ms`, `2 min`).
pub fn parse_timeout(text: &str) -> Result<Duration> {
    let text = text.trim();
    let limit = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    limit.filter(|limit| !limit.is_zero() && *limit <= LONGEST_TIMEOUT).ok_or_else(|| {
        Error::invalid_argument(format!("{text:?} is not a time above zero and at most one year"))
            .with_help("give seconds, as in 90, or a unit, as in 500ms or 10min")
    })
}

fn parse_switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err(Error::invalid_argument(format!("{text:?} is neither on nor off"))
            .with_help("use 1 or 0")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_limits_read_as_people_type_them() {
        for (text, millis) in
            [("90", 90_000), (" 0.5\r", 500), ("500ms", 500), ("2 MIN", 120_000), ("1.5s", 1500)]
        {
            assert_eq!(parse_timeout(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["0", "-1", "nan", "inf", "1e30", "soon", "1,5"] {
            assert!(parse_timeout(text).unwrap_err().message().contains(text));
        }
    }
}
