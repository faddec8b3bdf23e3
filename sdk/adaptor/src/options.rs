//! Settings that a user hands to an adaptor.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{Error, Result};

/// Key-value pairs for an adaptor. Keys are lower case, with `_` for `-`.
///
/// ```
/// let options: cclkit_adaptor::Options = "Devices = 4, mode=fast".parse()?;
/// assert_eq!(options.value::<u32>("devices")?, Some(4));
/// assert_eq!(options.to_string(), "devices=4,mode=fast");
/// # Ok::<(), cclkit_adaptor::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    /// Sets `key`, replacing an earlier value.
    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.trim().to_lowercase().replace('-', "_"), value.trim().to_owned());
    }

    /// The text of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The value of `key`, or an error that names the option.
    pub fn value<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|cause| Error::invalid_argument(format!("option {key}={text}: {cause}")))
        };
        self.get(key).map(parse).transpose()
    }

    /// Every key and value, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl<'a> Extend<(&'a str, &'a str)> for Options {
    fn extend<I: IntoIterator<Item = (&'a str, &'a str)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(key, value)| self.set(key, value));
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Options {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut options = Self::default();
        options.extend(pairs);
        options
    }
}

/// Reads `KEY=VALUE` pairs parted by commas, semicolons or line ends.
impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pairs = text.split([',', ';', '\n']).map(str::trim).filter(|pair| !pair.is_empty());
        pairs
            .map(|pair| {
                pair.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or_else(|| {
                    Error::invalid_argument(format!("option {pair:?} is not KEY=VALUE"))
                        .with_help("part options with commas, and the items of one value with `+`")
                })
            })
            .collect()
    }
}

impl Display for Options {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(key, value)| format!("{key}={value}")).collect();
        formatter.write_str(&pairs.join(","))
    }
}
