//! A whole adaptor for a library that has NCCL's calls under another prefix.
//!
//! Implement [`Vendor`], which is the library's names and numbers and the device runtime's few
//! calls, and register [`NcclLike`] of it. The library is loaded at run time. Each optional call
//! that it exports is used, and the host derives the others. Of cclkit's crates it depends on
//! `cclkit-adaptor` alone.
//!
//! ```
//! use std::ffi::{c_int, c_void};
//!
//! use cclkit_adaptor::{DType, Error, Memcpy, Op, Progress, Result, register_adaptor};
//! use cclkit_nccl_like::{NcclLike, Search, SharedLibrary, Vendor, functions, out};
//!
//! functions! {
//!     struct Runtime {
//!         fn acmeGetDeviceCount(count: *mut c_int) -> c_int;
//!         fn acmeSetDevice(index: c_int) -> c_int;
//!         fn acmeMalloc(memory: *mut *mut c_void, bytes: usize) -> c_int;
//!         fn acmeFree(memory: *mut c_void) -> c_int;
//!         fn acmeMemcpyAsync(dst: *mut c_void, src: *const c_void, bytes: usize, stream: *mut c_void) -> c_int;
//!         fn acmeStreamCreate(stream: *mut *mut c_void) -> c_int;
//!         fn acmeStreamDestroy(stream: *mut c_void) -> c_int;
//!         fn acmeStreamQuery(stream: *mut c_void) -> c_int;
//!     }
//! }
//!
//! const NOT_READY: c_int = 600;
//!
//! fn runtime() -> Result<Runtime> {
//!     unsafe { Runtime::load(&Search::new(&["libacmert.so"]).load()?) }
//! }
//!
//! fn check(code: c_int) -> Result<()> {
//!     if code == 0 { Ok(()) } else { Err(Error::vendor(code, "the Acme runtime failed")) }
//! }
//!
//! struct Acme {
//!     runtime: Runtime,
//!     index: c_int,
//! }
//!
//! // SAFETY: libaccl's calls have NCCL's prototypes.
//! unsafe impl Vendor for Acme {
//!     const NAME: &str = "acme";
//!     const LIBRARY: &[&str] = &["libaccl.so.1", "libaccl.so"];
//!     const PREFIX: &str = "accl";
//!     const RENAMED: &[(&str, &str)] = &[("AlltoAll", "acclAllToAll")];
//!     const DTYPES: &[(DType, i32)] = &[(DType::U8, 0), (DType::I32, 1), (DType::F32, 2)];
//!     const OPS: &[(Op, i32)] = &[(Op::Sum, 0), (Op::Max, 1), (Op::Min, 2)];
//!     type Id = [u8; 256];
//!
//!     fn device_count(_: &SharedLibrary) -> Result<usize> {
//!         let runtime = runtime()?;
//!         Ok(out(|count| check(unsafe { (runtime.acmeGetDeviceCount)(count) }))? as usize)
//!     }
//!
//!     fn open(_: &SharedLibrary, index: usize) -> Result<Self> {
//!         Ok(Self { runtime: runtime()?, index: index as c_int })
//!     }
//!
//!     fn on_device<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
//!         check(unsafe { (self.runtime.acmeSetDevice)(self.index) })?;
//!         work()
//!     }
//!
//!     fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
//!         out(|memory| check(unsafe { (self.runtime.acmeMalloc)(memory, bytes) }))
//!     }
//!
//!     unsafe fn free(&self, memory: *mut c_void) -> Result<()> {
//!         check(unsafe { (self.runtime.acmeFree)(memory) })
//!     }
//!
//!     unsafe fn copy(&self, copy: Memcpy, stream: *mut c_void) -> Result<()> {
//!         check(unsafe { (self.runtime.acmeMemcpyAsync)(copy.dst, copy.src, copy.bytes, stream) })
//!     }
//!
//!     fn create_stream(&self) -> Result<*mut c_void> {
//!         out(|stream| check(unsafe { (self.runtime.acmeStreamCreate)(stream) }))
//!     }
//!
//!     unsafe fn destroy_stream(&self, stream: *mut c_void) -> Result<()> {
//!         check(unsafe { (self.runtime.acmeStreamDestroy)(stream) })
//!     }
//!
//!     unsafe fn query_stream(&self, stream: *mut c_void) -> Result<Progress> {
//!         match unsafe { (self.runtime.acmeStreamQuery)(stream) } {
//!             NOT_READY => Ok(Progress::Pending),
//!             code => check(code).map(|()| Progress::Done),
//!         }
//!     }
//! }
//!
//! register_adaptor!(NcclLike<Acme>);
//!
//! // This machine has no such library, and the error says where it looked.
//! let error = <NcclLike<Acme> as cclkit_adaptor::Adaptor>::probe().unwrap_err().to_string();
//! assert!(error.contains("libaccl.so.1") && error.contains("CCLKIT_ACME_LIBRARY"));
//! ```

mod adaptor;
mod api;
mod calls;
mod comm;
mod description;
mod ffi;
mod function;
mod loader;
mod signals;
mod stream;
mod vendor;
mod wait;

pub use adaptor::NcclLike;
/// For [`functions!`]; no part of the stable API.
#[doc(hidden)]
pub use cclkit_adaptor::Result as __Result;
pub use ffi::{out, text};
pub use loader::{Search, SharedLibrary};
pub use vendor::Vendor;
pub use wait::poll;

/// The engine's own terms, for profiles; no part of the stable API.
#[doc(hidden)]
pub mod engine {
    pub use crate::api::{PROTOTYPES, REQUIRED};
    pub use crate::description::Description;
    pub use crate::function::*;
}
