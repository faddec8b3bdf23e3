//! Finds and loads a vendor's shared library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};

use cclkit_adaptor::{Error, Library, Result};
use libloading::os::unix;

use crate::text;

/// Only cclkit's own `libnccl.so.2` exports it. As an adaptor's library, that would call itself.
const BRIDGE_MARK: &CStr = c"cclkit_nccl_set_device";

/// Where to look for a library.
///
/// If the variable is set, only the file or folder that it names counts. Otherwise the order is:
/// the copy that the process already holds, the system loader's path, then the folders.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    names: Vec<PathBuf>,
    variable: Option<String>,
    folders: Vec<PathBuf>,
}

impl Search {
    /// A search for a file with one of these names, the best first.
    pub fn new(names: &'static [&'static str]) -> Self {
        Self::of(names.iter().map(PathBuf::from).collect())
    }

    /// As [`new`](Self::new), where a name may be an absolute path too.
    #[doc(hidden)]
    pub fn of(names: Vec<PathBuf>) -> Self {
        Self { names, variable: None, folders: Vec::new() }
    }

    /// Names the environment variable with which a user picks the file.
    pub fn variable(mut self, name: impl Into<String>) -> Self {
        self.variable = Some(name.into());
        self
    }

    /// Adds folders to look in. Relative ones are ignored, so that the working directory is never
    /// searched.
    pub fn folders(mut self, folders: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        for folder in folders.into_iter().map(Into::into) {
            if folder.is_absolute() && !self.folders.contains(&folder) {
                self.folders.push(folder);
            }
        }
        self
    }

    /// Loads the library, or says which files were tried and what was wrong with each.
    pub fn load(&self) -> Result<SharedLibrary> {
        self.load_with(&[], open_past_bridge)
    }

    /// As [`load`](Self::load), through `open`, and with some folders ahead of the loader's path.
    #[doc(hidden)]
    pub fn load_with(
        &self,
        ahead: &[PathBuf],
        open: fn(&Path, c_int) -> Result<SharedLibrary, String>,
    ) -> Result<SharedLibrary> {
        let chosen = self.chosen()?;
        let by_name = self.names.iter().cloned();
        let files: Vec<PathBuf> = match &chosen {
            Some(folder) if folder.is_dir() => self.files_in(folder).collect(),
            Some(file) => vec![file.clone()],
            None => {
                let held = |name: PathBuf| open(&name, libc::RTLD_NOLOAD).ok();
                if let Some(library) = by_name.clone().find_map(held) {
                    return Ok(library);
                }
                let ahead =
                    ahead.iter().flat_map(|dir| self.files_in(dir)).filter(|it| it.exists());
                let behind = self.folders.iter().flat_map(|dir| self.files_in(dir));
                ahead.chain(by_name).chain(behind).collect()
            }
        };
        let mut tried = String::new();
        for file in files {
            match open(&file, 0) {
                Ok(library) => return Ok(library),
                Err(cause) => tried += &format!("\n    {}", attempt(&file, &cause)),
            }
        }
        let name = self.names.first().map_or("the library".into(), |name| name.to_string_lossy());
        let help = match (&self.variable, chosen) {
            (Some(variable), Some(_)) => format!("correct {variable}, or unset it"),
            (Some(variable), None) => format!("install it, or set {variable} to its path"),
            (None, _) => "install it, or add its folder to LD_LIBRARY_PATH".to_owned(),
        };
        Err(Error::unavailable(format!("cannot load {name}; tried:{tried}")).with_help(help))
    }

    fn files_in(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        self.names.iter().filter_map(move |name| Some(folder.join(name.file_name()?)))
    }

    #[doc(hidden)]
    pub fn chosen(&self) -> Result<Option<PathBuf>> {
        let Some(variable) = &self.variable else { return Ok(None) };
        let value = std::env::var_os(variable).unwrap_or_default();
        let path = value.to_str().map_or(Path::new(&value), |text| Path::new(text.trim()));
        if path.as_os_str().is_empty() {
            return Ok(None);
        }
        std::path::absolute(path).map(Some).map_err(|cause| Error::system(variable, cause))
    }
}

fn open_past_bridge(file: &Path, flags: c_int) -> Result<SharedLibrary, String> {
    // SAFETY: the handle is open, or stands for the whole process.
    let has_bridge = |handle| !unsafe { libc::dlsym(handle, BRIDGE_MARK.as_ptr()) }.is_null();
    // The library's calls to its own functions must not land in the bridge either.
    let flags = if has_bridge(libc::RTLD_DEFAULT) { flags | libc::RTLD_DEEPBIND } else { flags };
    let library = SharedLibrary::open(file, flags)?;
    if has_bridge(library.handle as _) {
        return Err("it is cclkit's own libnccl.so.2, not the vendor's".to_owned());
    }
    Ok(library)
}

/// libloading keeps the system's own text as its error's source.
fn loader_text(error: &impl std::error::Error) -> String {
    error.source().map_or(error.to_string(), ToString::to_string)
}

/// One line on why `file` did not load. The loader's own text may be about a dependency.
fn attempt(file: &Path, cause: &str) -> String {
    let prefix = format!("{}: ", file.display());
    let cause = cause.strip_prefix(&prefix).unwrap_or(cause);
    prefix + cause.strip_prefix("cannot open shared object file: ").unwrap_or(cause)
}

/// A loaded library. It is never unloaded, so its functions stay valid.
#[derive(Clone, Debug)]
pub struct SharedLibrary {
    handle: usize,
    path: PathBuf,
}

/// The start of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
}

impl SharedLibrary {
    #[doc(hidden)]
    pub fn open(file: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: running the vendor's initialisers is what the user asked for.
        let handle = unsafe { unix::Library::open(Some(file), unix::RTLD_NOW | flags) }
            .map_err(|error| loader_text(&error))?
            .into_raw();
        let mut map: *const LinkMap = std::ptr::null();
        // SAFETY: the handle is open for good, and this request writes a pointer to its map.
        let path = unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            map.as_ref().and_then(|map| text(map.name))
        };
        Ok(Self { handle: handle as usize, path: path.map_or(file.to_owned(), PathBuf::from) })
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the library, or one that it depends on, exports `name`.
    pub fn exports(&self, name: &str) -> bool {
        // SAFETY: any symbol has an address.
        unsafe { self.get::<*mut c_void>(name) }.is_some()
    }

    /// The function `name`, if the library exports it.
    ///
    /// # Safety
    /// `F` is a pointer to a C function of that symbol's prototype.
    pub unsafe fn get<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the handle is open, and stays so; the caller vouches for `F`.
        unsafe {
            let library = std::mem::ManuallyDrop::new(unix::Library::from_raw(self.handle as _));
            library.get::<F>(name).ok().map(|symbol| *symbol)
        }
    }

    /// As [`get`](Self::get), for a function that the adaptor cannot do without.
    ///
    /// # Safety
    /// As for `get`.
    pub unsafe fn require<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for `F`.
        unsafe { self.get(name) }.ok_or_else(|| self.unfit(&format!("it has no function `{name}`")))
    }

    /// Hands the file to `load`, the constructor that bindgen's `--dynamic-loading` writes.
    pub fn bind<T, E: std::error::Error>(
        &self,
        load: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<T> {
        load(&self.path).map_err(|error| self.unfit(&loader_text(&error)))
    }

    fn unfit(&self, cause: &str) -> Error {
        Error::unavailable(attempt(&self.path, cause))
            .with_help("it is too old, or it is a different library; install a newer one")
    }

    /// The answer to [`probe`](cclkit_adaptor::Adaptor::probe). A library that exports
    /// `cclkit_stand_in` says that it only imitates the vendor's.
    pub fn describe(&self, version: Option<String>) -> Library {
        let mut library = Library::default();
        library.path = Some(self.path.clone());
        library.version = version;
        library.stand_in = self.exports("cclkit_stand_in");
        library
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_that_fails_names_the_file_and_the_function() {
        let library = Search::new(&["libc.so.6"]).load().unwrap();
        // SAFETY: the library is loaded already, and nothing is called.
        let load = |path: &Path| unsafe { unix::Library::new(path)?.get::<fn()>("acmeInit") };
        let error = library.bind(load).unwrap_err().to_string();
        assert!(
            ["libc.so.6", "acmeInit", "too old"].iter().all(|it| error.contains(it)),
            "{error}"
        );
    }
}
