//! Finds and loads the adaptor that is wrapped.

use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::sync::LazyLock;

use ::cclkit_adaptor::abi::{cclkit_adaptor, cclkit_host, cclkit_plugin, from_c_text};
use ::cclkit_adaptor::{Error, Result};

const FILE: &str = "libcclkit_shm.so";

pub(crate) struct Table {
    pub(crate) path: PathBuf,
    pub(super) slots: &'static cclkit_adaptor,
}

// SAFETY: a plugin's table never changes.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    pub(crate) fn get() -> Result<&'static Self> {
        static TABLE: LazyLock<Result<Table>> = LazyLock::new(Table::load);
        TABLE.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        type Entry = unsafe extern "C" fn(*const cclkit_host) -> *const cclkit_plugin;
        let path = own_file()?.with_file_name(FILE);
        let failed = |cause: libloading::Error| {
            Error::unavailable(format!("cannot load {}, which it wraps: {cause}", path.display()))
                .with_help("build it too: cargo build -p cclkit-shm")
        };
        // SAFETY: the file is this workspace's plugin of one adaptor, and is never unloaded.
        let slots = unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(&path).map_err(failed)?));
            let entry = library.get::<Entry>("cclkit_plugin_entry").map_err(failed)?;
            &**(*entry(std::ptr::null())).adaptors
        };
        Ok(Self { path, slots })
    }
}

fn own_file() -> Result<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: all zeros is a valid `Dl_info`, and its name is then null or the loader's own text.
    let name = unsafe {
        libc::dladdr(FILE.as_ptr().cast(), info.as_mut_ptr());
        from_c_text(info.assume_init().dli_fname)
    };
    name.map(PathBuf::from).ok_or_else(|| Error::unavailable("the plugin cannot find its own file"))
}
