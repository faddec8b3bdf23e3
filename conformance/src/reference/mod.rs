//! What an adaptor is compared with. A live reference is recorded first, in memory, so both kinds
//! go through one comparison.

mod comparison;
mod format;
mod recording;
mod run;
#[cfg(test)]
mod tests;

use std::path::Path;

use cclkit::{Adaptor, Error, Result};

pub use format::check_recording_bytes;
pub use recording::Recording;
pub use run::Recorder;

use crate::report::is_elf;

/// What gives the expected results. The oracle judges every case whichever this is, and so says
/// who is wrong when the other two differ.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Reference {
    /// The suite's own exact arithmetic, alone.
    #[default]
    Oracle,
    /// Another adaptor, which runs the same results cases first.
    Live(Adaptor),
    /// What another adaptor gave earlier, maybe on another machine.
    Recorded(Recording),
}

impl Reference {
    /// Reads the value of `--reference`: `oracle`, an adaptor's name, a plugin or a recording.
    pub fn find(typed: &str) -> Result<Self> {
        let text = typed.trim();
        if text.eq_ignore_ascii_case("oracle") {
            return Ok(Self::Oracle);
        }
        let path = Path::new(text);
        let recorded = || Recording::read(path).map(Self::Recorded);
        let found = if !text.contains(['/', '.']) {
            // A name wins over a file of that name, so that a stray file changes nothing.
            Adaptor::find(text)
                .map(Self::Live)
                .or_else(|error| if path.is_file() { recorded() } else { Err(error) })
        } else if is_plugin(path) {
            Adaptor::find(text).map(Self::Live)
        } else {
            recorded()
        };
        found.map_err(|error| error.context("the reference"))
    }

    /// The file that it comes from.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Oracle => None,
            Self::Live(adaptor) => adaptor.path(),
            Self::Recorded(recording) => recording.path.as_deref(),
        }
    }

    /// The seed of a run: a recording's own, else the one asked for.
    pub(crate) fn seed(&self, asked: Option<u64>) -> Result<Option<u64>> {
        match (self, asked) {
            (Self::Recorded(recording), Some(asked)) if asked != recording.seed() => {
                let text = format!(
                    "the recording has seed {}, so it has no case with seed {asked}",
                    recording.seed()
                );
                Err(Error::invalid_argument(text)
                    .with_help("leave out --seed, or record with that seed"))
            }
            (Self::Recorded(recording), _) => Ok(Some(recording.seed())),
            _ => Ok(asked),
        }
    }
}

/// Whether the file is meant as one, be it whole or not.
fn is_plugin(path: &Path) -> bool {
    let chooses_adaptor = !path.exists() && path.to_string_lossy().contains('#');
    is_elf(path) || chooses_adaptor || path.extension().is_some_and(|extension| extension == "so")
}
