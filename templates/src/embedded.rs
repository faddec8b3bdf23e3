//! The copy of the workspace that `build.rs` packs.

/// Each file's path from the workspace's root, and its contents. There are none in a build from
/// this crate's package.
pub(crate) static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The names of the workspace's crates.
pub(crate) static CRATES: &[&str] = include!(concat!(env!("OUT_DIR"), "/crates.rs"));

/// Where the copy goes in a project.
pub(crate) const FOLDER: &str = "cclkit-sdk";

/// All that a project in C needs of the SDK, which a package has too.
pub(crate) const HEADER: &[u8] = include_bytes!("../files/c/cclkit_adaptor.h");
