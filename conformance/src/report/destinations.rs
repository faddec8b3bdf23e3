//! The files that a report goes to.

use std::path::Path;

use cclkit_adaptor::{Error, Result};

use super::{OutputFile, Report, html, junit};

#[derive(Clone, Copy, Debug)]
enum Form {
    Json,
    Junit,
    Html,
}

/// The files of `--json`, `--junit` and `--html`.
#[derive(Debug, Default)]
pub struct Destinations(Vec<(Form, OutputFile)>);

impl Destinations {
    /// Checks each path, so that a bad one is found before the run.
    pub fn new(json: Option<&Path>, junit: Option<&Path>, html: Option<&Path>) -> Result<Self> {
        let mut destinations = Self::default();
        for (form, path) in [(Form::Json, json), (Form::Junit, junit), (Form::Html, html)] {
            if let Some(path) = path {
                destinations.spare(path)?;
                destinations.0.push((form, OutputFile::new(path)?));
            }
        }
        Ok(destinations)
    }

    /// Refuses to overwrite `input`, a file that the run reads.
    pub fn spare(&self, input: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(_, file)| file.spare(input))
    }

    /// Writes every file that it can, and returns the first failure.
    pub fn write(&self, report: &Report) -> Result<()> {
        let write = |(form, file): &(Form, OutputFile)| {
            let text = match form {
                Form::Json => {
                    serde_json::to_string_pretty(report)
                        .map_err(|cause| Error::system("making the JSON report", cause))?
                        + "\n"
                }
                Form::Junit => junit::render(report),
                Form::Html => html::render(report),
            };
            file.replace(text.as_bytes())
        };
        self.0.iter().map(write).fold(Ok(()), Result::and)
    }
}
