//! The plugins' files that are found without being named by their paths.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};

use super::sources;
use crate::Error;

/// A file or folder of `CCLKIT_PLUGIN_PATH` that could not be loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct BrokenPlugin {
    /// Where it is.
    pub path: PathBuf,
    /// Why it failed.
    pub error: Error,
}

impl BrokenPlugin {
    /// The adaptor that the file's name promises.
    pub fn name(&self) -> Option<&str> {
        promised_name(&self.path)
    }
}

static PACKAGED: OnceLock<fn() -> Vec<PathBuf>> = OnceLock::new();

/// Makes known the plugins that a host's own packages hold, such as Python's wheels. `files` is
/// called only when a name or an option is found nowhere else.
pub fn set_packaged_plugins(files: fn() -> Vec<PathBuf>) {
    PACKAGED.get_or_init(|| files);
}

pub(super) fn packaged() -> Vec<PathBuf> {
    PACKAGED.get().map_or_else(Vec::new, |files| files())
}

/// Each adaptor's file in the folders of `CCLKIT_PLUGIN_PATH`, once; and the unreadable folders.
pub(super) fn on_path() -> (Vec<PathBuf>, Vec<BrokenPlugin>) {
    let folders = env::var_os("CCLKIT_PLUGIN_PATH").unwrap_or_default();
    let entries = folders.as_bytes().split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    // An empty entry would mean the working directory.
    for entry in entries.filter(|entry| !entry.is_empty()) {
        let folder = PathBuf::from(OsStr::from_bytes(entry));
        match plugin_files(&folder) {
            Ok(found) => files.extend(found),
            Err(cause) => {
                let error = Error::unavailable(format!(
                    "CCLKIT_PLUGIN_PATH: cannot read the folder {}: {cause}",
                    folder.display()
                ))
                .with_help("list folders that exist, separated by colons");
                unreadable.push(BrokenPlugin { path: folder, error });
            }
        }
    }
    let mut seen = BTreeSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    (files, unreadable)
}

pub(super) fn promised_name(path: &Path) -> Option<&str> {
    if sources::reader(path).is_some() {
        return path.file_stem()?.to_str()?.strip_prefix("cclkit_");
    }
    path.file_name()?.to_str()?.strip_prefix("libcclkit_")?.strip_suffix(".so")
}

fn plugin_files(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut files = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<BTreeSet<_>>>()?;
    files.retain(|file| promised_name(file).is_some());
    Ok(files)
}
