//! The globs of `--filter`, `--skip` and waivers.

use globset::{GlobBuilder, GlobMatcher};

/// Matches a whole id, or its first parts, in any letter case. `*` spans `/`.
#[derive(Debug)]
pub(crate) struct IdGlob(GlobMatcher);

impl IdGlob {
    pub(crate) fn new(text: &str) -> Result<Self, globset::Error> {
        let glob = GlobBuilder::new(text.trim_end_matches('/')).case_insensitive(true).build()?;
        Ok(Self(glob.compile_matcher()))
    }

    pub(crate) fn matches(&self, id: &str) -> bool {
        self.0.is_match(id) || id.match_indices('/').any(|(end, _)| self.0.is_match(&id[..end]))
    }

    pub(crate) fn text(&self) -> &str {
        self.0.glob().glob()
    }
}
