//! Where a project gets the SDK, and how each of its files says so.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use cclkit_adaptor::{Error, Result};

use crate::embedded;

/// Where a project gets the SDK.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sdk {
    /// From the copy in this program, which is written into the project. A project in C gets only
    /// the header.
    Embedded,
    /// From a checkout, given as an absolute path.
    Path(PathBuf),
    /// From a repository's URL.
    Git(String),
    /// From Cargo's registry, at this program's version. A project in C gets a copy of the header.
    Registry,
}

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The source that this program was built from: its copy, or the registry if it came from there.
impl Default for Sdk {
    fn default() -> Self {
        if embedded::FILES.is_empty() { Self::Registry } else { Self::Embedded }
    }
}

/// Reads a git URL, or the path of a checkout, which must exist.
impl FromStr for Sdk {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let refused = |why: &str| {
            Error::invalid_argument(format!("--sdk {text:?}: {why}"))
                .with_help("give the top folder of a checkout of cclkit, or its git URL")
        };
        if text.contains("://") && !text.contains(char::is_control) {
            return Ok(Self::Git(text.to_owned()));
        }
        let path = Path::new(text).canonicalize().map_err(|cause| {
            let error = refused(&cause.to_string());
            match text.split_once(':') {
                // Cargo does not take git's short form for ssh.
                Some((host, path)) if host.contains('@') => {
                    error.with_help(format!("write it as ssh://{host}/{path}"))
                }
                _ => error,
            }
        })?;
        if !path.join("sdk/adaptor/Cargo.toml").is_file() {
            return Err(refused("it contains no sdk/adaptor/Cargo.toml"));
        }
        if path.to_str().is_none_or(|path| path.contains(char::is_control)) {
            return Err(refused("its full path is not plain text"));
        }
        Ok(Self::Path(path))
    }
}

impl Sdk {
    /// The same SDK as a project in `folder` names it. One inside it, such as a submodule, moves
    /// with the project.
    pub(crate) fn seen_from(&self, folder: &Path) -> Self {
        match (self, folder.canonicalize()) {
            (Self::Path(path), Ok(folder)) => {
                Self::Path(path.strip_prefix(folder).unwrap_or(path).to_owned())
            }
            _ => self.clone(),
        }
    }

    /// Where its source lies. A Makefile clones a repository to there.
    pub(crate) fn folder(&self) -> &Path {
        match self {
            Self::Path(path) => path,
            Self::Embedded | Self::Git(_) | Self::Registry => Path::new(embedded::FOLDER),
        }
    }

    /// Where a project in C finds `cclkit_adaptor.h`.
    pub(crate) fn header_folder(&self) -> PathBuf {
        match self {
            Self::Embedded | Self::Registry => "include".into(),
            Self::Path(_) | Self::Git(_) => self.folder().join("sdk/adaptor/include"),
        }
    }

    /// How a Cargo.toml depends on the crate in `subfolder`.
    pub(crate) fn dependency(&self, subfolder: &str) -> String {
        match self {
            Self::Git(url) => format!("{{ git = {} }}", toml::Value::from(url.as_str())),
            Self::Registry => format!("{VERSION:?}"),
            _ => format!("{{ path = {} }}", toml_string(&self.folder().join(subfolder))),
        }
    }

    /// The command that installs `cclkit` from the same source.
    pub(crate) fn install_command(&self) -> String {
        let source = match self {
            Self::Git(url) => format!("--git {}", shell_word(url)),
            Self::Registry => format!("cclkit-cli@{VERSION}"),
            _ => format!("--path {}", shell_word(&self.folder().join("cli").to_string_lossy())),
        };
        format!("cargo install --locked {source}")
    }

    /// A Makefile's recipe that makes sure of the header.
    pub(crate) fn fetch_recipe(&self) -> String {
        match self {
            Self::Git(url) => {
                let url = shell_word(url).replace('$', "$$");
                format!("test -d $(HEADERS) || git clone --depth 1 -- {url} {}", embedded::FOLDER)
            }
            _ => "test -d $(HEADERS)".to_owned(),
        }
    }

    /// The header's folder, as the value of a Makefile's variable that recipes use.
    pub(crate) fn make_value(&self) -> String {
        shell_word(&self.header_folder().to_string_lossy()).replace('$', "$$").replace('#', "\\#")
    }

    /// One sentence for the project's README.
    pub(crate) fn description(&self) -> String {
        match self {
            Self::Embedded => format!(
                "`{}/` is a copy of cclkit {VERSION}. Commit it with the project.",
                embedded::FOLDER
            ),
            Self::Path(path) => {
                format!("cclkit comes from `{}`, where CI needs it too.", path.display())
            }
            Self::Git(url) => format!("cclkit comes from <{url}>."),
            Self::Registry => format!("cclkit {VERSION} comes from Cargo's registry."),
        }
    }
}

pub(crate) fn toml_string(path: &Path) -> String {
    toml::Value::from(&*path.to_string_lossy()).to_string()
}

fn shell_word(text: &str) -> String {
    shlex::try_quote(text).expect("control characters were refused").into_owned()
}
