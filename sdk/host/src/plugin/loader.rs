//! From a shared object, or from this program itself, to its adaptors' tables.

use std::fs::File;
use std::path::{Path, PathBuf};

use cclkit_adaptor::abi::{
    CCLKIT_ABI_MAJOR, CCLKIT_ABI_MINOR, cclkit_host, cclkit_plugin, read_sized,
};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};

use super::screen::{self, Purpose};
use super::{Adaptor, sources};
use crate::driver::Table;
use crate::{Error, Result, logging};

type Entry = unsafe extern "C" fn(*const cclkit_host) -> *const cclkit_plugin;

pub(super) fn bundled() -> Result<Vec<Adaptor>> {
    // SAFETY: the SDK's own registry keeps the ABI.
    let compiled = unsafe { adaptors(cclkit_adaptor::__private::bundled(), None) }?;
    compiled.into_iter().map(Ok).chain(sources::bundled()).collect()
}

impl Adaptor {
    /// The adaptor of the same name among those that are compiled into another of cclkit's libraries.
    ///
    /// # Safety
    /// `plugin` keeps the ABI, and lasts as long as the process.
    #[doc(hidden)]
    pub unsafe fn copy_in(&self, plugin: *const cclkit_plugin) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { adaptors(plugin, None) }?.into_iter().find(|it| it.name() == self.name()))
    }
}

pub(super) fn load(path: &Path, purpose: Purpose) -> Result<Vec<Adaptor>> {
    let loaded = match sources::reader(path) {
        Some(read) => path
            .canonicalize()
            .map_err(|cause| Error::unavailable(cause.to_string()).with_help("check the path"))
            .and_then(|path| Ok(vec![sources::adaptor(read(&path)?, Some(&path))?])),
        None => admit(path, purpose).and_then(|path| open(&path)),
    };
    loaded.map_err(|error| error.context(format_args!("cannot load {}", path.display())))
}

fn admit(path: &Path, purpose: Purpose) -> Result<PathBuf> {
    // An absolute path also keeps `dlopen` from searching for another file of the same name.
    let path = path.canonicalize().map_err(|cause| {
        Error::unavailable(cause.to_string())
            .with_help("check the path, and that the plugin has been built")
    })?;
    check_whole(&path)?;
    screen::admit(&path, purpose, &|| drop(open(&path)))?;
    Ok(path)
}

fn open(path: &Path) -> Result<Vec<Adaptor>> {
    // SAFETY: loading runs the file's code, which the user has chosen to trust.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE) }.map_err(|cause| {
        let cause = std::error::Error::source(&cause).unwrap_or(&cause);
        Error::unavailable(cause.to_string())
            .with_help("if a library that it needs is missing, install that, or add its folder to LD_LIBRARY_PATH")
    })?;
    // SAFETY: the ABI fixes this symbol's type, and RTLD_NODELETE keeps its code mapped.
    let entry = *unsafe { library.get::<Entry>(c"cclkit_plugin_entry") }
        .map_err(|_| no_plugin("it does not export cclkit_plugin_entry"))?;
    // SAFETY: the host struct is static, and a plugin's answer keeps the ABI.
    let found = unsafe { adaptors(entry(logging::host()), Some(path)) }?;
    if found.is_empty() {
        return Err(no_plugin(
            "it registers no adaptor, or its `size` is not sizeof(cclkit_plugin)",
        ));
    }
    Ok(found)
}

fn no_plugin(reason: &str) -> Error {
    Error::unavailable(format!("it is a shared object, but not a cclkit plugin: {reason}"))
        .with_help("a Rust plugin calls register_adaptor!; one in C defines cclkit_plugin_entry")
}

/// `dlopen` dies of SIGBUS on a file that is cut short, so look first.
fn check_whole(path: &Path) -> Result<()> {
    let not_shared = || {
        Error::unavailable("it is not a shared object (64-bit ELF)")
            .with_help("give the plugin's libcclkit_<name>.so")
    };
    let unreadable = |cause: std::io::Error| Error::unavailable(cause.to_string());
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(not_shared());
    }
    let data = ReadCache::new(File::open(path).map_err(unreadable)?);
    let header = elf::FileHeader64::<Endianness>::parse(&data).map_err(|_| not_shared())?;
    let endian = header.endian().map_err(|_| not_shared())?;
    if header.e_type(endian) != elf::ET_DYN {
        return Err(not_shared());
    }
    let fits = |segment: &elf::ProgramHeader64<Endianness>| {
        let (start, bytes) = segment.file_range(endian);
        start.saturating_add(bytes) <= metadata.len()
    };
    let whole = header.program_headers(endian, &data).is_ok_and(|all| all.iter().all(fits));
    if !whole || header.section_headers(endian, &data).is_err() {
        return Err(Error::unavailable(format!(
            "the file is truncated, at {} bytes",
            metadata.len()
        ))
        .with_help("copy or build it again"));
    }
    Ok(())
}

/// # Safety
/// `plugin` is null, or what an entry function returned.
unsafe fn adaptors(plugin: *const cclkit_plugin, path: Option<&Path>) -> Result<Vec<Adaptor>> {
    if plugin.is_null() {
        return Err(no_plugin("cclkit_plugin_entry returned null"));
    }
    // SAFETY: these fields are in every major version.
    let (major, minor) = unsafe { ((*plugin).abi_major, (*plugin).abi_minor) };
    if major != CCLKIT_ABI_MAJOR {
        return Err(Error::unavailable(format!(
            "the plugin has ABI version {major}.{minor}, and this cclkit has {CCLKIT_ABI_MAJOR}.{CCLKIT_ABI_MINOR}"
        ))
        .with_help("build the plugin against an SDK with the same major ABI version as this cclkit"));
    }
    // SAFETY: the caller's promise.
    let plugin = unsafe { read_sized(plugin) };
    if plugin.count > 0 && plugin.adaptors.is_null() {
        return Err(no_plugin("its list of adaptors is null"));
    }
    (0..plugin.count)
        // SAFETY: the list holds `count` tables, which last as long as the process.
        .map(|index| unsafe { Table::read(*plugin.adaptors.add(index)) })
        .map(|table| Ok(Adaptor::new(table?, path, (major, minor))))
        .collect()
}
