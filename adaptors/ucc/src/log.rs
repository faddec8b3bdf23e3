//! Catches the failed transfers that UCC only logs.
//!
//! When a message breaks off, UCC logs an error, counts the message as complete, and may then report
//! its collective as a success. It offers no other way to learn of this than a log handler, whose
//! types are in UCC's `src/utils/debug/log_def.h` and not in its installed headers.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};

use cclkit_adaptor::{Error, ErrorKind, Result};
use cclkit_nccl_like::SharedLibrary;

const LEVEL_ERROR: c_int = 1;
const DROP_MESSAGE: c_int = 0;
const PRINT_MESSAGE: c_int = 1;

/// UCC passes more arguments after these, which C's calling convention lets a handler ignore.
type Handler = unsafe extern "C" fn(*const c_char, c_uint, *const c_char, c_int) -> c_int;

thread_local! {
    static TRANSFER_FAILED: Cell<bool> = const { Cell::new(false) };
}

/// Call it once, after UCC has started.
pub(crate) fn watch(library: &SharedLibrary) -> Result<()> {
    // SAFETY: that is its prototype, and cclkit never unloads a plugin.
    unsafe { library.require::<unsafe extern "C" fn(Handler)>("ucc_log_push_handler")?(handle) };
    Ok(())
}

/// Runs calls of UCC, and fails if a transfer failed inside them.
pub(crate) fn checked<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    TRANSFER_FAILED.set(false);
    let outcome = calls()?;
    if TRANSFER_FAILED.get() {
        return Err(Error::new(ErrorKind::Vendor, "UCC could not complete a transfer")
            .with_help("see the error that UCC has printed on standard output"));
    }
    Ok(outcome)
}

unsafe extern "C" fn handle(
    _file: *const c_char,
    _line: c_uint,
    function: *const c_char,
    level: c_int,
) -> c_int {
    if level != LEVEL_ERROR {
        return PRINT_MESSAGE;
    }
    // SAFETY: UCC passes `__func__`.
    let function = unsafe { CStr::from_ptr(function) }.to_string_lossy();
    if function.contains("completion_cb") {
        TRANSFER_FAILED.set(true);
    }
    // A peer that has closed its end first is no error.
    if function == "ucc_tl_ucp_close_eps" { DROP_MESSAGE } else { PRINT_MESSAGE }
}
