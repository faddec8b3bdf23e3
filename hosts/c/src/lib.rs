//! cclkit's C API, from which `include/cclkit.h` is generated. `docs/hosting.md` is its manual.
//! It may depend on the SDK, the bundle and `cclkit-bridge`.
//!
//! A pointer that C may leave null is an `Option` here, and every fallible body runs in
//! `status::answer`, which catches panics.

#![expect(non_camel_case_types, reason = "these are the header's names")]
#![expect(unreachable_pub, reason = "`pub` puts an item in the header; Rust sees none of them")]

mod calls;
mod comm;
mod device;
mod drop_in;
mod memory;
mod status;
mod stream;

use cclkit_bundle as _;
