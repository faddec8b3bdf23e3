//! The adaptors that can be chosen by name.

use std::fmt::{self, Display};

use cclkit::{Adaptor, BrokenPlugin, Discovery, Error, Result};
use serde::Serialize;

use super::text::columns;
use super::trial;

/// Every adaptor that is bundled or in `CCLKIT_PLUGIN_PATH`, and whether it can run here.
#[derive(Debug, Serialize)]
pub(crate) struct Listing {
    format: u32,
    adaptors: Vec<Entry>,
}

#[derive(Debug, Serialize)]
struct Entry {
    /// Empty for a folder that cannot be read.
    name: String,
    version: Option<String>,
    path: Option<String>,
    available: bool,
    reason: Option<String>,
}

impl Listing {
    /// Loads each adaptor, and asks it for its library and its devices. It opens none. `main` must
    /// begin with [`serve_if_trial`](super::serve_if_trial).
    pub(crate) fn gather() -> Result<Self> {
        let found = Discovery::scan()?;
        let loaded = found.adaptors.iter().map(Entry::loaded);
        let adaptors = loaded.chain(found.broken.iter().map(Entry::broken)).collect();
        Ok(Self { format: super::diagnosis::FORMAT, adaptors })
    }
}

impl Entry {
    fn loaded(adaptor: &Adaptor) -> Self {
        // A name that two adaptors share chooses neither.
        let usable = Adaptor::find(adaptor.name())
            .and_then(|chosen| check_same(adaptor, &chosen))
            .and_then(|()| trial::survives(adaptor))
            .and_then(|()| adaptor.probe())
            .and_then(|_| adaptor.device_index(0));
        Self {
            name: adaptor.name().to_owned(),
            version: Some(adaptor.version().to_owned()),
            path: adaptor.path().map(|path| path.display().to_string()),
            available: usable.is_ok(),
            reason: usable.err().as_ref().map(Error::to_string),
        }
    }

    fn broken(plugin: &BrokenPlugin) -> Self {
        Self {
            name: plugin.name().unwrap_or_default().to_owned(),
            version: None,
            path: Some(plugin.path.display().to_string()),
            available: false,
            reason: Some(plugin.error.to_string()),
        }
    }
}

fn check_same(adaptor: &Adaptor, chosen: &Adaptor) -> Result<()> {
    if adaptor.path() == chosen.path() {
        return Ok(());
    }
    Err(Error::unavailable(format!("its name selects another adaptor, {chosen:?}"))
        .with_help(format!("choose this one by its path: {}", adaptor.choice())))
}

impl Display for Listing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![vec!["NAME", "VERSION", "AVAILABLE", "FROM"]];
        rows.extend(self.adaptors.iter().map(|entry| {
            vec![
                if entry.name.is_empty() { "-" } else { &entry.name },
                entry.version.as_deref().unwrap_or("-"),
                if entry.available { "yes" } else { "no" },
                entry.path.as_deref().unwrap_or("bundled"),
            ]
        }));
        out.write_str(&columns(&rows).join("\n"))?;
        for entry in &self.adaptors {
            match &entry.reason {
                Some(reason) if entry.name.is_empty() => write!(out, "\n\n{reason}")?,
                Some(reason) => write!(out, "\n\n{}: {reason}", entry.name)?,
                None => {}
            }
        }
        Ok(())
    }
}
