//! A project's name, in the forms that it takes.

use std::str::FromStr;

use cclkit_adaptor::{Error, Result};

use crate::embedded;

const LONGEST: usize = 48;

/// A name that can be an adaptor's and a crate's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    /// As the user wrote it: `Acme-NPU`.
    pub fn as_typed(&self) -> &str {
        &self.0
    }

    /// What `--adaptor` takes: `acme_npu`.
    pub fn adaptor(&self) -> String {
        self.0.to_ascii_lowercase().replace('-', "_")
    }

    /// The plugin's file: `libcclkit_acme_npu.so`.
    pub fn plugin_file(&self) -> String {
        format!("libcclkit_{}.so", self.adaptor())
    }

    /// The crate: `cclkit-acme-npu`.
    pub(crate) fn package(&self) -> String {
        format!("cclkit-{}", self.adaptor().replace('_', "-"))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = Self(text.trim().to_owned());
        let is_allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let fault = if name.0.is_empty() {
            "it is empty".to_owned()
        } else if let Some(odd) = name.0.chars().find(|c| !is_allowed(c)) {
            format!("it contains {odd:?}")
        } else if !name.0.starts_with(|c: char| c.is_ascii_alphabetic()) {
            "it does not start with a letter".to_owned()
        } else if name.0.len() > LONGEST {
            format!("it is longer than {LONGEST} characters")
        } else if embedded::CRATES.contains(&name.package().as_str()) {
            format!("{} is a name that cclkit itself uses", name.package())
        } else {
            return Ok(name);
        };
        Err(Error::invalid_argument(format!("{text:?} cannot name a crate: {fault}")).with_help(
            "use ASCII letters, digits, `-` and `_`, as in acme-npu; --out chooses the folder",
        ))
    }
}
