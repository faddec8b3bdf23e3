//! The C ABI between a host and a plugin, from which `include/cclkit_adaptor.h` is generated.
//!
//! The header is stable. These Rust forms are for cclkit's own crates, and no part of the stable
//! API, since their structs gain fields. The rules that keep old and new builds working together:
//!
//! - Every struct starts with its size in bytes, and grows only past that size, never into its
//!   padding. A reader takes a field beyond the size as zero, and a writer leaves it alone.
//! - An optional slot is null. Growth raises the minor version; nothing else changes within a
//!   major version.
//! - Values are integers, never enums. Text is UTF-8 and ends in a zero byte.
//! - Each side frees what it allocated. A pointer argument is valid during the call, unless its
//!   field says more.

#![expect(non_camel_case_types, reason = "these are the header's names")]

mod constants;
mod convert;
mod structs;

pub use constants::*;
pub use convert::{from_c_text, to_c_text};
pub use structs::*;
