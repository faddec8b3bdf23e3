//! The projects that `cclkit new` writes.
//!
//! ```
//! use cclkit_templates::{Project, Sdk, Template};
//!
//! let folder = tempfile::tempdir()?;
//! let project = Project { name: "Acme-NPU".parse()?, template: Template::C, sdk: Sdk::default() };
//! project.write(folder.path())?;
//! assert!(folder.path().join("Makefile").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod embedded;
mod name;
mod project;
mod sdk;
mod template;
mod write;

pub use name::Name;
pub use project::Project;
pub use sdk::Sdk;
pub use template::Template;
