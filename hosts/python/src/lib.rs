//! `cclkit._native`: the package's private layer over the bridges' queue, on raw addresses. The
//! Python side vouches for each address and stream, and hands over the objects that own the memory.
//!
//! It may depend on the SDK, the bundle, `cclkit-bridge`, and `cclkit_cli::run_script`.

mod array;
mod collectives;
mod communicator;
mod device;
mod error;
mod gloo;
mod hook;
mod interrupt;
mod on_arrays;
mod pending;
mod rendezvous;
mod step;

use cclkit_bundle as _;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use cclkit::{Call, DType, Op};
    use pyo3::prelude::*;
    use pyo3::types::IntoPyDict;

    #[pymodule_export]
    use crate::array::Array;
    #[pymodule_export]
    use crate::collectives::Collectives;
    #[pymodule_export]
    use crate::communicator::{
        Communicator, Registration, from_launcher, join, local_rank, unique_id,
    };
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::hook::stop_hooks;
    #[pymodule_export]
    use crate::pending::Pending;
    #[pymodule_export]
    use crate::rendezvous::{SharedId, wait_for_job};
    #[pymodule_export]
    use crate::step::{Step, all_to_all_v, barrier, collective, transfers};

    /// The `cclkit` command, inside the interpreter.
    #[pyfunction]
    fn command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| cclkit_cli::run_script(program, arguments))
    }

    #[pymodule_init]
    fn constants(module: &Bound<'_, PyModule>) -> PyResult<()> {
        macro_rules! codes {
            ($type:ty) => {
                <$type>::ALL.iter().map(|one| (one.name(), one.code())).into_py_dict(module.py())?
            };
        }
        module.add("CALLS", codes!(Call))?;
        module.add("DTYPES", codes!(DType))?;
        module.add("OPS", codes!(Op))?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
