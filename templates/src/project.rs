//! Fills a template in.

use std::borrow::Cow;
use std::path::Path;

use cclkit_adaptor::{Error, Result};

use crate::sdk::{VERSION, toml_string};
use crate::write::{File, create_all};
use crate::{Name, Sdk, Template, embedded};

/// A vendor's new project.
#[derive(Clone, Debug)]
pub struct Project {
    /// What its adaptor, crate and plugin are named after.
    pub name: Name,
    /// What kind of project it is.
    pub template: Template,
    /// Where it gets the SDK.
    pub sdk: Sdk,
}

impl Project {
    /// Writes the project into `folder`, which may exist. If any of its files does too, or a write
    /// fails, the folder is left as it was.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let sdk = self.sdk.seen_from(folder);
        let fill = |(path, text): (&str, &str)| File {
            path: self.fill(path, &sdk).into(),
            contents: Cow::Owned(self.fill(text, &sdk).into_bytes()),
        };
        let mut files: Vec<File> = self.template.files().into_iter().map(fill).collect();
        if self.has_own_header() {
            let path = sdk.header_folder().join("cclkit_adaptor.h");
            files.push(File { path, contents: embedded::HEADER.into() });
        } else if sdk == Sdk::Embedded {
            if embedded::FILES.is_empty() {
                return Err(Error::unavailable(
                    "this cclkit was built from a package, so it contains no copy of the SDK",
                )
                .with_help("take it from the registry, a checkout or a repository"));
            }
            for &(path, contents) in embedded::FILES {
                files.push(File { path: sdk.folder().join(path), contents: contents.into() });
                // The project starts from the versions that this SDK was tested with.
                if path == "Cargo.lock" {
                    files.push(File { path: path.into(), contents: contents.into() });
                }
            }
        }
        create_all(folder, &files)
    }

    /// Whether it carries a copy of the C header, and nothing else of the SDK.
    fn has_own_header(&self) -> bool {
        !self.template.uses_cargo() && matches!(self.sdk, Sdk::Embedded | Sdk::Registry)
    }

    /// Replaces each `{{key}}`, in one pass, so that a value is never read as a key.
    fn fill(&self, text: &str, sdk: &Sdk) -> String {
        let mut pieces = text.split("{{");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let known =
                piece.split_once("}}").and_then(|(key, rest)| Some(self.value(key, sdk)? + rest));
            // C's initialisers have double braces of their own.
            filled += &known.unwrap_or_else(|| ["{{", piece].concat());
        }
        filled
    }

    fn value(&self, key: &str, sdk: &Sdk) -> Option<String> {
        Some(match key {
            "name" => self.name.adaptor(),
            "package" => self.name.package(),
            "plugin" => self.name.plugin_file(),
            "plugin_build_command" if self.template.uses_cargo() => {
                r#"["cargo", "build", "--release", "--target-dir", "target"]"#.to_owned()
            }
            "plugin_build_command" => r#"["make"]"#.to_owned(),
            "plugin_built_in" if self.template.uses_cargo() => "target/release/".to_owned(),
            "plugin_built_in" => String::new(),
            "rust_version" => env!("CARGO_PKG_RUST_VERSION").to_owned(),
            "plugin_version_in" if self.template.uses_cargo() => "Cargo.toml".to_owned(),
            "plugin_version_in" => "src/plugin.c".to_owned(),
            "version" => VERSION.to_owned(),
            "next_major_version" => {
                (env!("CARGO_PKG_VERSION_MAJOR").parse::<u32>().ok()? + 1).to_string()
            }
            "manual_location" if *sdk == Sdk::Embedded && self.template.uses_cargo() => {
                format!("The manual is in `{}/docs/`.", embedded::FOLDER)
            }
            "manual_location" => "The manual is in `docs/` of cclkit's repository, and in \
                `share/doc/cclkit/` of its tarball."
                .to_owned(),
            "sdk_description" if self.has_own_header() => {
                format!("`include/cclkit_adaptor.h` is a copy of the header of cclkit {VERSION}.")
            }
            "sdk_description" => sdk.description(),
            "sdk_fetch" => sdk.fetch_recipe(),
            "headers_in_make" => sdk.make_value(),
            "sdk_in_toml" => toml_string(sdk.folder()),
            "sdk_install" => sdk.install_command(),
            _ => sdk.dependency(key.strip_prefix("dependency ")?),
        })
    }
}
