//! A file that a long run ends by writing.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cclkit_adaptor::{Error, Result};
use rustix::fs::Access;
use tempfile::NamedTempFile;

/// A path that was found writable before the work began, and that is replaced in one step: a
/// reader, or a run that dies, leaves either the old file or the new one.
#[derive(Debug)]
pub struct OutputFile {
    /// As the user typed it.
    path: PathBuf,
    /// The regular file behind any links, or `None` for a pipe or device, which is written into.
    file: Option<PathBuf>,
}

impl OutputFile {
    /// Checks that `path` can be written, and changes nothing.
    pub fn new(path: &Path) -> Result<Self> {
        let file = resolve(path).map_err(|cause| cannot_write(path, &cause))?;
        if path == Path::new("-") {
            return Err(Error::invalid_argument("\"-\" is not the name of a file")
                .with_help("give a file's path, or /dev/stdout"));
        }
        // It may be a plugin or a vendor's library, which this very command loads.
        if file.as_deref().is_some_and(is_elf) {
            let text =
                format!("{} is a program or a library, and would be overwritten", path.display());
            return Err(Error::invalid_argument(text).with_help("choose another path"));
        }
        Ok(Self { path: path.to_owned(), file })
    }

    /// Makes `bytes` the file's whole content.
    pub fn replace(&self, bytes: &[u8]) -> Result<()> {
        let written = match &self.file {
            Some(file) => replace(file, bytes),
            None => OpenOptions::new()
                .append(true)
                .open(&self.path)
                .and_then(|mut stream| stream.write_all(bytes)),
        };
        match written {
            // A reader that has left, as `head` does, is no error.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(cannot_write(&self.path, &cause))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to be `other`, a file that the same command reads or writes.
    pub fn spare(&self, other: &Path) -> Result<()> {
        if self.file.is_none() || self.file != real_path(other).ok() {
            return Ok(());
        }
        let path = self.path.display();
        Err(Error::invalid_argument(format!("{path} is named twice, and would be overwritten"))
            .with_help("give each file a path of its own"))
    }
}

/// A pipe is none, and is left unread.
pub(crate) fn is_elf(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF"
}

fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if let Ok(existing) = fs::metadata(path) {
        rustix::fs::access(path, Access::WRITE_OK)?;
        // These may lead to a regular file that the shell holds open.
        let inherited =
            ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|p| path.starts_with(p));
        if inherited || !existing.is_file() {
            return Ok(None);
        }
    }
    let file = real_path(path)?;
    draft_beside(&file)?;
    Ok(Some(file))
}

/// The path without links, for a file that need not exist yet.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(missing) if missing.kind() == io::ErrorKind::NotFound => {
            let path = std::path::absolute(path)?;
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(missing)?;
            Ok(fs::canonicalize(folder)?.join(name))
        }
        found => found,
    }
}

fn draft_beside(file: &Path) -> io::Result<NamedTempFile> {
    // The umask narrows these, as for any new file.
    let permissions = Permissions::from_mode(0o666);
    tempfile::Builder::new()
        .prefix(".cclkit-")
        .permissions(permissions)
        .tempfile_in(file.with_file_name(""))
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = draft_beside(file)?;
    if let Ok(earlier) = fs::metadata(file) {
        draft.as_file().set_permissions(earlier.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    Ok(())
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    let doing = format!("cannot write {}", path.display());
    match cause.kind() {
        io::ErrorKind::NotFound => {
            Error::system(doing, "no such folder, or files cannot be created in it")
                .with_help("create the folder, or choose another path")
        }
        io::ErrorKind::IsADirectory => {
            Error::system(doing, "it is a directory").with_help("name a file inside it")
        }
        // The full text would name the draft, which the user never sees.
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            Error::system(doing, cause.kind()).with_help("choose another path")
        }
        _ => Error::system(doing, cause).with_help("choose another path"),
    }
}
