//! The copy of the workspace that `build.rs` packs.

/// Each file's path from the workspace's root, and its contents.
pub(crate) static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The names of its crates.
pub(crate) static CRATES: &[&str] = include!(concat!(env!("OUT_DIR"), "/crates.rs"));

/// Where the copy goes in a project.
pub(crate) const FOLDER: &str = "cclkit-sdk";
