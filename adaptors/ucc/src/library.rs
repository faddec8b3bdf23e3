//! Finds and starts UCC, once in a process.

use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cclkit_adaptor::{Error, Library, Result};
use cclkit_nccl_like::{Search, SharedLibrary, text};

use crate::log;
use crate::sys::*;

const VARIABLE: &str = "CCLKIT_UCC_LIBRARY";
const HOW_TO_INSTALL: &str = "install UCC 1.8 or newer, for example with \
    `conda install -c conda-forge ucc`, or set CCLKIT_UCC_LIBRARY to the path of libucc.so.1";

/// The library, which is never finalised.
pub(crate) struct Ucc {
    pub(crate) functions: Functions,
    pub(crate) handle: ucc_lib_h,
}

// SAFETY: it is started with `UCC_THREAD_MULTIPLE`.
unsafe impl Send for Ucc {}
// SAFETY: as above.
unsafe impl Sync for Ucc {}

/// Calls a function that returns a status, and names it in the error.
macro_rules! call {
    ($functions:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $functions.check(stringify!($name), ($functions.$name)($($argument),*))
    };
}
pub(crate) use call;

impl Functions {
    /// Whether the work has finished. A negative status is an error of `name`.
    pub(crate) fn check(&self, name: &str, status: ucc_status_t) -> Result<bool> {
        if status >= UCC_OK {
            return Ok(status == UCC_OK);
        }
        // SAFETY: it takes any status, and returns a C string.
        let words = unsafe { text((self.ucc_status_string)(status)) };
        Err(Error::vendor(status, words.unwrap_or_default()).context(name))
    }
}

fn load() -> Result<(SharedLibrary, Functions, String)> {
    let homes = ["CONDA_PREFIX", "HPCX_UCC_DIR"].into_iter().filter_map(std::env::var_os);
    let folders = homes.map(|home| PathBuf::from(home).join("lib"));
    let search = Search::new(&["libucc.so.1"]).variable(VARIABLE).folders(folders);
    let library = search.load().map_err(|error| match search.chosen() {
        Ok(None) => error.with_help(HOW_TO_INSTALL),
        _ => error,
    })?;
    // SAFETY: the file is loaded already, and the bindings are those of its header.
    let functions = library.bind(|path| unsafe { Functions::new(path) })?;
    let (mut major, mut minor, mut release) = (0, 0, 0);
    // SAFETY: it only writes the three numbers.
    unsafe { (functions.ucc_get_version)(&mut major, &mut minor, &mut release) };
    let version = format!("{major}.{minor}.{release}");
    if major != UCC_API_MAJOR || minor < UCC_API_MINOR {
        let text = format!("{} is UCC {version}, which is not supported", library.path().display());
        return Err(Error::unavailable(text).with_help(HOW_TO_INSTALL));
    }
    Ok((library, functions, version))
}

pub(crate) fn probe() -> Result<Library> {
    load().map(|(library, _, version)| library.describe(Some(version)))
}

impl Ucc {
    pub(crate) fn get() -> Result<&'static Self> {
        static STARTED: OnceLock<Result<Ucc>> = OnceLock::new();
        STARTED.get_or_init(Self::start).as_ref().map_err(Error::clone)
    }

    fn start() -> Result<Self> {
        let (library, functions, _) = load()?;
        let (mut config, mut handle) = (null_mut(), null_mut());
        // SAFETY: UCC reads only the fields that the mask names, and the config lives until then.
        unsafe {
            let parameters = ucc_lib_params {
                mask: UCC_LIB_PARAM_FIELD_THREAD_MODE.into(),
                thread_mode: UCC_THREAD_MULTIPLE,
                ..std::mem::zeroed()
            };
            call!(functions, ucc_lib_config_read(null(), null(), &mut config))?;
            let started = call!(
                functions,
                ucc_init_version(UCC_API_MAJOR, UCC_API_MINOR, &parameters, config, &mut handle)
            );
            (functions.ucc_lib_config_release)(config);
            started?;
        }
        log::watch(&library)?;
        Ok(Self { functions, handle })
    }
}
