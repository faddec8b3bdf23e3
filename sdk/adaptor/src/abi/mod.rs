//! The C ABI between a host and a plugin, from which `include/cclkit_adaptor.h` is generated.
//!
//! A Rust adaptor needs nothing here. The rules that keep old and new builds working together:
//!
//! - Every struct starts with its size in bytes, and grows only at the end. A reader takes a field
//!   beyond that size as zero, and a writer leaves it alone.
//! - An optional slot is null. Growth raises the minor version; nothing else changes within a
//!   major version.
//! - Values are integers, never enums. Text is UTF-8 and ends in a zero byte.
//! - Each side frees what it allocated. A pointer argument is valid during the call, unless its
//!   field says more.

#![expect(non_camel_case_types, reason = "these are the header's names")]
#![expect(missing_docs, reason = "the Rust types of the same names document each value and field")]

mod constants;
mod convert;
mod structs;

pub use constants::*;
pub use convert::{from_c_text, to_c_text};
pub use structs::*;
