//! What the bridges share: one description of a call, the queue of asynchronous calls, groups,
//! handles, and guards for the C ABI.
//!
//! It may depend on `cclkit`, but on no adaptor and no framework. It is no part of the stable API.
#![doc(hidden)]

mod footprint;
mod group;
mod launch_order;
mod member;
mod operation;
mod overlap;
mod queue;
mod tables;

use std::ffi::c_void;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use footprint::View;
pub use group::Group;
pub use launch_order::PERIOD;
pub use member::{Member, Order};
pub use operation::{Blocks, Operation};
pub use queue::{Hook, Owners, Pending, Program, Queue, SharedDevice, Step};
pub use tables::{Allocations, Devices, Handles};

use cclkit::{DType, Error, ErrorKind, Progress, Result, Scalar};

/// What an exported function that succeeds may return.
pub trait Success {
    fn is_done(&self) -> bool {
        true
    }
}

impl Success for () {}

impl Success for Progress {
    fn is_done(&self) -> bool {
        *self == Self::Done
    }
}

/// Runs the body of an exported function, so that a panic becomes an error.
#[inline]
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(
            ErrorKind::Internal,
            format!("a bug in cclkit stopped this call (a Rust panic): {text}"),
        )
        .with_help("please report it, with this message"))
    })
}

/// The value behind a pointer argument, or an error that names the argument.
#[inline]
pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid_argument(format!("the argument `{name}` is null")))
}

/// The `len` items of an array argument, which may be null only if there are none.
///
/// # Safety
/// `first` is null, or the start of `len` items that stay unchanged for `'a`.
pub unsafe fn array<'a, T>(first: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    given((!first.is_null()).then_some(()), name)?;
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid_argument(format!(
            "the length of `{name}`, {len}, is too large"
        )));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, len) })
}

/// The element in host memory behind a pointer argument.
///
/// # Safety
/// `element` is null, or points to one of `dtype`.
pub unsafe fn scalar(element: *const c_void, dtype: DType, name: &str) -> Result<Scalar> {
    // SAFETY: the caller's promise.
    unsafe { array(element.cast(), dtype.size(), name) }.map(Scalar::from_bytes)
}

/// Prints an error for a host that shows only a number, unless `CCLKIT_LOG` is `off`.
#[cold]
pub fn report(error: &Error) {
    if !matches!(
        cclkit::log_level(),
        Ok(Some(cclkit_adaptor::tracing::level_filters::LevelFilter::OFF))
    ) {
        // One write, so that the lines of several ranks do not mix.
        let _ = std::io::stderr().write_all(format!("cclkit: error: {error}\n").as_bytes());
    }
}
