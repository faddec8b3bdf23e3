//! The library once it is loaded, which does not initialise it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use cclkit_adaptor::{Error, Result};
use cclkit_rendezvous::Pmi;
use libloading::os::unix;

use crate::search::{self, VARIABLE};
use crate::sys::{Abi, Constants, Functions, TEXT_BYTES};

pub struct Library {
    pub path: PathBuf,
    pub abi: Abi,
    pub constants: Constants,
    pub(crate) functions: Functions,
}

impl Library {
    /// The process's MPI library, which is loaded at the first call.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Library> = OnceLock::new();
        match LOADED.get() {
            Some(library) => Ok(library),
            None => Self::load().map(|library| LOADED.get_or_init(|| library)),
        }
    }

    fn load() -> Result<Self> {
        let file = search::find()?;
        let symbol = |name: &str| {
            // SAFETY: any symbol has an address.
            unsafe { file.get::<*mut c_void>(name) }.ok_or_else(|| {
                Error::unavailable(format!(
                    "the MPI library {} has no `{name}`",
                    file.path().display()
                ))
            })
        };
        // A program that links the library has its own copy of a variable, and the library uses that.
        let variable = |name: &str| {
            // SAFETY: as above.
            unsafe { unix::Library::this().get::<*mut c_void>(name) }
                .map_or_else(|_| symbol(name), |own| Ok(*own))
        };
        let unfit = |error: Error| {
            error.with_help(format!(
                "set {VARIABLE} to the libmpi of Open MPI 3 or later, or of an MPI with MPICH's ABI"
            ))
        };
        let abi = match symbol("ompi_mpi_comm_world") {
            Ok(_) => Abi::OpenMpi,
            // MPICH's `MPI_DUP_FN`, which other ABIs name otherwise.
            Err(_) => symbol("MPIR_Dup_fn").map(|_| Abi::Mpich).map_err(unfit)?,
        };
        // SAFETY: the file is an MPI library, and stays loaded.
        let functions = unsafe { Functions::find(symbol) }.map_err(unfit)?;
        let constants = Constants::find(abi, variable).map_err(unfit)?;
        Ok(Self { path: file.path().to_owned(), abi, constants, functions })
    }

    /// The start of what it says of itself, such as "Open MPI v5.0.11".
    pub fn version(&self) -> String {
        // SAFETY: it may be called at any time, and the buffer holds any library's text.
        let text =
            text(|text, length| unsafe { (self.functions.MPI_Get_library_version)(text, length) });
        let first = text.split([',', '\n']).next().unwrap_or_default();
        first.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Why this process cannot use the library, as far as that shows without initialising it.
    pub fn check_launcher(&self) -> Result<()> {
        match Pmi::detect() {
            _ if self.is_initialised() => Ok(()),
            None => Err(search::no_launcher()),
            // The reverse works where MPICH was built with PMIx.
            Some((Pmi::Hydra, _)) if self.abi == Abi::OpenMpi => {
                Err(self.not_the_launchers("it is Open MPI's, and the launcher is MPICH's"))
            }
            Some(_) => Ok(()),
        }
    }

    pub(crate) fn not_the_launchers(&self, sign: &str) -> Error {
        Error::unavailable(format!(
            "the MPI library {} and the launcher (mpirun or srun) come from different MPI installations: {sign}",
            self.path.display()
        ))
        .with_help(format!(
            "use that library's mpirun, or set {VARIABLE} to the launcher's library"
        ))
    }

    pub(crate) fn is_initialised(&self) -> bool {
        // SAFETY: it may be called at any time, from any thread.
        answer(|flag| unsafe { (self.functions.MPI_Initialized)(flag) }) != 0
    }

    pub(crate) fn is_finalised(&self) -> bool {
        // SAFETY: as above.
        answer(|flag| unsafe { (self.functions.MPI_Finalized)(flag) }) != 0
    }

    /// It takes no lock, so it is for `MPI_THREAD_MULTIPLE`.
    pub(crate) fn call(&self, name: &str, call: impl FnOnce(&Functions) -> c_int) -> Result<()> {
        self.check(name, call(&self.functions))
    }

    /// The result of the function `name`, with MPI's own text if it failed.
    pub(crate) fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the code is MPI's, and the buffer holds any library's text.
        let text =
            text(|text, length| unsafe { (self.functions.MPI_Error_string)(code, text, length) });
        Err(Error::vendor(code, text.trim()).context(name))
    }
}

/// What a function that cannot fail writes.
pub(crate) fn answer(ask: impl FnOnce(*mut c_int) -> c_int) -> c_int {
    let mut answer = 0;
    ask(&raw mut answer);
    answer
}

fn text(ask: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> String {
    let mut bytes = vec![0u8; TEXT_BYTES + 1];
    answer(|length| ask(bytes.as_mut_ptr().cast(), length));
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}
