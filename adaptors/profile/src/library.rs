//! One of a profile's two libraries: where it is, and whether it has the functions.

use std::path::{Path, PathBuf};

use cclkit_adaptor::{Error, Result};
use cclkit_nccl_like::{Search, SharedLibrary};

use crate::document::{Document, Entry, Place};
use crate::exports::Exports;
use crate::functions::Wanted;
use crate::spelling::nearest;

/// The keys `files` and `folders`.
#[derive(Debug)]
pub(crate) struct Location {
    files: Vec<PathBuf>,
    search: Search,
    place: Place,
}

impl Location {
    /// `variable` lets a user pick another file.
    pub(crate) fn read(document: &Document, files: &Entry, variable: String) -> Result<Self> {
        let folders = document.get(files.section, "folders").map(Entry::items).unwrap_or_default();
        let folders = folders.iter().map(path).collect::<Result<Vec<_>>>()?;
        let (place, mut paths) = (files.place.clone(), Vec::new());
        for file in files.items() {
            // A bare name is for the system's loader to find.
            let name = file.text()?;
            paths.extend(if name.contains('/') { path(&file)? } else { Some(name.into()) });
        }
        if files.items().is_empty() || paths.iter().any(|path| path.as_os_str().is_empty()) {
            return Err(place
                .error("`files` names no file")
                .with_help(r#"write files = ["libaccl.so.1"]"#));
        }
        let search =
            Search::of(paths.clone()).variable(variable).folders(folders.into_iter().flatten());
        Ok(Self { files: paths, search, place })
    }

    pub(crate) fn load(&self) -> Result<SharedLibrary> {
        // The loader takes a file for another CPU to be missing, and dies of one that is cut short.
        let chosen = self.search.chosen()?;
        let first =
            chosen.as_ref().or(self.files.first()).filter(|it| it.is_absolute() && it.is_file());
        let loaded =
            first.map(|file| Exports::read(file)).transpose().and_then(|_| self.search.load());
        match chosen.is_some() || self.place.is_bundled() {
            true => loaded,
            false => loaded.map_err(|error| error.context(&self.place)),
        }
    }
}

/// `None` where it starts with a variable, as in `$ROCM_PATH/lib`, that is not set.
fn path(entry: &Entry) -> Result<Option<PathBuf>> {
    let text = entry.text()?;
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    let variable = if first == "~" { Some("HOME") } else { first.strip_prefix('$') };
    Ok(match variable {
        Some(name) => std::env::var_os(name.trim_matches(['{', '}']))
            .map(|folder| Path::new(&folder).join(rest))
            .filter(|path| path.is_absolute()),
        None => Some(entry.place.resolve(text)),
    })
}

/// Refuses a library that lacks a function that the profile names, or all those of one group in
/// `required`. `section` is where the profile can name them.
pub(crate) fn check_functions(
    library: &SharedLibrary,
    wanted: &[Wanted],
    required: &[&[&str]],
    section: &str,
) -> Result<()> {
    let is_there = |function: &Wanted| library.exports(&function.binding.symbol);
    let mut missing = wanted.iter().find(|function| function.is_named && !is_there(function));
    for names in required {
        let mut group = wanted.iter().filter(|function| names.contains(&function.name));
        if missing.is_none() && !group.clone().any(is_there) {
            missing = Some(group.next().ok_or_else(|| {
                Error::invalid_argument(format!(
                    "[{section}] turns off {}, which is needed",
                    names[0]
                ))
                .with_help("give the library's function for it")
            })?);
        }
    }
    let Some(Wanted { name, binding, place, .. }) = missing else { return Ok(()) };
    let exported = Exports::read(library.path()).map(|it| it.functions).unwrap_or_default();
    let help = match nearest(&binding.symbol, exported.iter().map(String::as_str)) {
        Some(nearest) => {
            format!(
                "the most similar symbol is `{nearest}`; correct \
                 `prefix`, or name {name} in [{section}]"
            )
        }
        None => format!("correct `files` or `prefix`, or name {name} in [{section}]"),
    };
    let path = library.path().display();
    Err(Error::unavailable(format!("{place}: {path} has no function `{}`", binding.symbol))
        .with_help(help))
}
