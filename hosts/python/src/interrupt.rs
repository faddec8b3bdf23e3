//! Ctrl-C while the main thread waits.
//!
//! Python runs its signal handlers on the main thread, which cannot while it is inside an adaptor.
//! So a hook in front of Python's C handler notes the signal, and a watcher thread aborts the
//! communicator that the main thread is in.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};

use cclkit::{Communicator, Config, Error, ErrorKind, Result};
use cclkit_adaptor::Cancel;
use cclkit_bridge::PERIOD;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::OrRaise;

static MAIN_THREAD_IS_IN: Mutex<Option<Communicator>> = Mutex::new(None);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static HOOKED_HANDLER: OnceLock<usize> = OnceLock::new();
static WATCHED_PROCESS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_MAIN_THREAD: bool = {
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::gettid() };
        thread.cast_unsigned() == std::process::id()
    };
}

#[inline]
pub(crate) fn is_main_thread() -> bool {
    IS_MAIN_THREAD.with(|is_main| *is_main)
}

/// Runs `call` on this thread without the GIL. Ctrl-C aborts `comm`, and is raised.
#[inline]
pub(crate) fn in_call<T: Send>(
    py: Python<'_>,
    comm: &Communicator,
    call: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    let is_main = is_main_thread();
    if is_main {
        INTERRUPTED.store(false, Relaxed);
        *MAIN_THREAD_IS_IN.lock() = Some(comm.clone());
    }
    let result = py.detach(call);
    if is_main {
        *MAIN_THREAD_IS_IN.lock() = None;
    }
    if result.is_err() {
        py.check_signals()?;
    }
    result.map_err(|error| in_group(comm, error)).or_raise()
}

/// The ranks that an error names are the group's own, so it says which group.
pub(crate) fn in_group(comm: &Communicator, error: Error) -> Error {
    error.context(format_args!("rank {} of {}", comm.rank(), comm.config().name))
}

/// Runs an init, which Ctrl-C ends on every rank.
pub(crate) fn in_init(
    py: Python<'_>,
    mut config: Config,
    init: impl FnOnce(&Config) -> Result<Communicator> + Send + 'static,
) -> PyResult<Communicator> {
    let abandoned: &AtomicU32 = Box::leak(Box::default());
    config.ends_with = Some(Cancel::new(abandoned));
    in_background(py, move || init(&config)).inspect_err(|_| abandoned.store(1, Relaxed))
}

/// Runs what nothing can abort on another thread, which Ctrl-C leaves to its time limit.
pub(crate) fn in_background<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, outcome) = mpsc::channel();
    cclkit::thread_builder("cclkit-init").spawn(move || drop(sender.send(call())))?;
    let outcome = Mutex::new(outcome);
    loop {
        match py.detach(|| outcome.lock().recv_timeout(PERIOD)) {
            Ok(result) => return result.or_raise(),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(_) => {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "a blocking call crashed (a Rust panic)",
                )
                .with_help("this is a bug in cclkit; please report it"))
                .or_raise();
            }
        }
    }
}

/// Starts this process's watcher, once.
pub(crate) fn watch() -> PyResult<()> {
    hook();
    if WATCHED_PROCESS.swap(std::process::id(), Relaxed) != std::process::id() {
        cclkit::thread_builder("cclkit-ctrl-c").spawn(watcher)?;
    }
    Ok(())
}

fn watcher() {
    loop {
        std::thread::sleep(PERIOD);
        if MAIN_THREAD_IS_IN.lock().is_none() {
            continue;
        }
        // Each `signal.signal` takes the hook away.
        hook();
        if INTERRUPTED.swap(false, Relaxed) && ctrl_c_raises() {
            let blocked = MAIN_THREAD_IS_IN.lock().clone();
            // The blocked call reports the failure.
            let _ = blocked.map(|comm| comm.abort());
        }
    }
}

/// A program with a handler of its own may mean to go on, for instance to save a checkpoint.
fn ctrl_c_raises() -> bool {
    let ask = |py: Python<'_>| -> PyResult<bool> {
        let signal = py.import("signal")?;
        let handler = signal.call_method1("getsignal", (libc::SIGINT,))?;
        Ok(handler.is(signal.getattr("default_int_handler")?))
    };
    Python::try_attach(|py| ask(py).unwrap_or(false)).unwrap_or(false)
}

/// Only the first handler that it meets is ever hooked. A later one may pass the signal on to the
/// hook that it replaced, and the two would call each other without end.
fn hook() {
    let own = on_interrupt as extern "C" fn(c_int) as usize;
    // SAFETY: zeros are a valid `sigaction`, and the hook replaces only a handler of its own type.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &raw mut action);
        let is_plain = action.sa_flags & libc::SA_SIGINFO == 0;
        let found = std::mem::replace(&mut action.sa_sigaction, own);
        if is_plain
            && ![libc::SIG_DFL, libc::SIG_IGN, own].contains(&found)
            && *HOOKED_HANDLER.get_or_init(|| found) == found
        {
            libc::sigaction(libc::SIGINT, &raw const action, std::ptr::null_mut());
        }
    }
}

extern "C" fn on_interrupt(signal: c_int) {
    INTERRUPTED.store(true, Relaxed);
    let Some(&hooked) = HOOKED_HANDLER.get() else { return };
    // SAFETY: `hook` stores only a handler of this type.
    let hooked: extern "C" fn(c_int) = unsafe { std::mem::transmute(hooked) };
    hooked(signal);
}
