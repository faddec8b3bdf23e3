//! A framework's own part of a call, such as a copy into a list, run from any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cclkit::{Error, ErrorKind, Result};
use cclkit_bridge::Hook;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::interrupt::is_main_thread;

/// How long the interpreter's end waits for the hooks that are running.
const EXIT_TIME: Duration = Duration::from_secs(5);

static RUNNING: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub(crate) fn hook(callable: Py<PyAny>) -> Hook {
    Arc::new(move || in_python(|py| call(callable.bind(py))))
}

/// Runs `work` with the GIL, unless the interpreter is ending.
pub(crate) fn in_python<T>(work: impl FnOnce(Python<'_>) -> Result<T>) -> Result<T> {
    RUNNING.fetch_add(1, SeqCst);
    let may_run = !IS_EXITING.load(SeqCst) || is_main_thread();
    let outcome = may_run.then(|| Python::try_attach(work)).flatten();
    RUNNING.fetch_sub(1, SeqCst);
    outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "Python is exiting")))
}

fn call(callable: &Bound<'_, PyAny>) -> Result<()> {
    callable.call0().map(drop).map_err(|error| {
        Error::invalid_argument(describe(callable.py(), &error))
            .context("copying the call's tensors")
    })
}

/// The text of `error`. If Ctrl-C was behind it, the call's caller raises that again.
pub(crate) fn describe(py: Python<'_>, error: &PyErr) -> String {
    // First, since `str` would take the interrupt.
    let text = error.to_string();
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // SAFETY: it has no preconditions.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
    }
    text
}

/// For `atexit`: a thread that is inside PyTorch when the interpreter ends aborts the process.
#[pyfunction]
pub(crate) fn stop_hooks(py: Python<'_>) {
    IS_EXITING.store(true, SeqCst);
    let started = Instant::now();
    while RUNNING.load(SeqCst) > 0 && started.elapsed() < EXIT_TIME {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
}
