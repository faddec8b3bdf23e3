//! Sharing the bundled adaptors with cclkit's `libnccl.so.2`.
//!
//! Each library has its own copy of them, and two copies share no memory or stream. That library
//! takes this one's, if this one is loaded when it first needs an adaptor. Otherwise this takes its.

use cclkit::{Adaptor, Result};
use cclkit_adaptor::abi::cclkit_plugin;

pub(crate) fn shared_copy(adaptor: Adaptor) -> Result<Adaptor> {
    let Some(theirs) = adaptors_in_use().filter(|_| adaptor.is_compiled_in()) else {
        return Ok(adaptor);
    };
    // SAFETY: the SDK made the list, and that library is never unloaded.
    Ok(unsafe { adaptor.copy_in(theirs) }?.unwrap_or(adaptor))
}

fn adaptors_in_use() -> Option<*const cclkit_plugin> {
    type Ask = extern "C" fn() -> *const cclkit_plugin;
    // SAFETY: this loads nothing new, and the symbol, which only cclkit's library has, has this type.
    let ask = unsafe {
        let library = libc::dlopen(c"libnccl.so.2".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let symbol =
            (!library.is_null()).then(|| libc::dlsym(library, c"cclkit_nccl_adaptors".as_ptr()))?;
        libc::dlclose(library);
        std::mem::transmute::<*mut libc::c_void, Option<Ask>>(symbol)?
    };
    Some(ask()).filter(|plugin| !plugin.is_null())
}
