//! The host's bootstrap, handed on in its C form.

use std::ffi::c_void;
use std::slice;

use cclkit_adaptor::abi::{CCLKIT_OK, cclkit_bootstrap, cclkit_status};
use cclkit_adaptor::{Bootstrap, Result};

/// A pointer to this is a pointer to a `cclkit_bootstrap`.
#[repr(C)]
pub(super) struct Exported<'a> {
    raw: cclkit_bootstrap,
    inner: &'a dyn Bootstrap,
}

impl<'a> Exported<'a> {
    pub(super) fn new(inner: &'a dyn Bootstrap) -> Self {
        Self {
            raw: cclkit_bootstrap { size: size_of::<cclkit_bootstrap>(), broadcast, all_gather },
            inner,
        }
    }
}

unsafe extern "C" fn broadcast(
    this: *const cclkit_bootstrap,
    root: u32,
    data: *mut c_void,
    bytes: usize,
) -> cclkit_status {
    // SAFETY: `this` is an `Exported`, and a Rust adaptor passes the parts of a slice.
    status(unsafe {
        let data = slice::from_raw_parts_mut(data.cast(), bytes);
        (*this.cast::<Exported>()).inner.broadcast(root as usize, data)
    })
}

unsafe extern "C" fn all_gather(
    this: *const cclkit_bootstrap,
    own: *const c_void,
    all: *mut c_void,
    bytes: usize,
) -> cclkit_status {
    // SAFETY: as in `broadcast`; every rank gives `bytes`, and `all` has room for them.
    status(unsafe {
        let own = slice::from_raw_parts(own.cast(), bytes);
        let gathered = (*this.cast::<Exported>()).inner.all_gather(own).map(|each| each.concat());
        gathered.map(|gathered| all.copy_from(gathered.as_ptr().cast(), gathered.len()))
    })
}

fn status(result: Result<()>) -> cclkit_status {
    result.map_or_else(|error| error.kind().code(), |()| CCLKIT_OK)
}
