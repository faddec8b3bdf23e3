//! The templates, and the files of each.

use std::str::FromStr;

use cclkit_adaptor::{Error, Result};

/// A kind of project.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    /// The ten methods in Rust, over a C library that `bindgen` binds.
    Rust,
    /// A description of a library that has NCCL's calls under another prefix.
    NcclLike,
    /// The ten slots in plain C.
    C,
    /// No project, but one file that describes a library with NCCL's calls.
    Profile,
    /// No adaptor, but the programs that the manual runs.
    Examples,
}

/// Paths in the project, each with the text of a file under `files/`.
type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($($path:literal <- $source:literal,)+) => {
        &[$(($path, include_str!(concat!("../files/", $source)))),+]
    };
}

/// The library that stands in for the vendor's, in every template.
const DEMO: Files = files! {
    "vendor/demo.h" <- "demo/demo.h",
    "vendor/internal.h" <- "demo/internal.h",
    "vendor/runtime.c" <- "demo/runtime.c",
    "vendor/comm.c" <- "demo/comm.c",
    "vendor/transfers.c" <- "demo/transfers.c",
    "vendor/collectives.c" <- "demo/collectives.c",
};

/// What makes the plugin a Python wheel, in every template.
const WHEEL: Files = files! {
    "pyproject.toml" <- "wheel/pyproject.toml.in",
    "python/build_plugin.py" <- "wheel/build_plugin.py",
    "python/cclkit_{{name}}/__init__.py" <- "wheel/module.py",
};

const CARGO: Files = files! {
    ".github/workflows/ci.yml" <- "cargo/ci.yml",
    ".gitignore" <- "cargo/gitignore",
    "rustfmt.toml" <- "cargo/rustfmt.toml",
    "tests/conformance.rs" <- "cargo/conformance.rs.in",
};

const RUST: Files = files! {
    "Cargo.toml" <- "rust/Cargo.toml.in",
    "README.md" <- "rust/README.md",
    "build.rs" <- "rust/build.rs",
    "src/lib.rs" <- "rust/lib.rs",
};

const NCCL_LIKE: Files = files! {
    "Cargo.toml" <- "nccl-like/Cargo.toml.in",
    "README.md" <- "nccl-like/README.md",
    "build.rs" <- "nccl-like/build.rs",
    "src/lib.rs" <- "nccl-like/lib.rs",
};

const C: Files = files! {
    ".github/workflows/ci.yml" <- "c/ci.yml",
    ".gitignore" <- "c/gitignore",
    "Makefile" <- "c/Makefile",
    "README.md" <- "c/README.md",
    "src/plugin.c" <- "c/plugin.c",
};

/// Most are links to the files in `hosts/*/examples`.
const EXAMPLES: Files = files! {
    "Cargo.toml" <- "examples/Cargo.toml.in",
    "CMakeLists.txt" <- "examples/CMakeLists.txt",
    "README.md" <- "examples/README.md",
    "all_reduce.c" <- "examples/all_reduce.c",
    "all_reduce.py" <- "examples/all_reduce.py",
    "all_reduce.rs" <- "examples/all_reduce.rs",
    "megatron_on_cpu.py" <- "examples/megatron_on_cpu.py",
    "nccl_all_reduce.c" <- "examples/nccl_all_reduce.c",
    "own_runtime.cc" <- "examples/own_runtime.cc",
    "paddle_all_reduce.py" <- "examples/paddle_all_reduce.py",
    "train_ddp.py" <- "examples/train_ddp.py",
    "train_fsdp2.py" <- "examples/train_fsdp2.py",
    "train_jittor.py" <- "examples/train_jittor.py",
    "train_megatron.py" <- "examples/train_megatron.py",
    "train_tensor_parallel.py" <- "examples/train_tensor_parallel.py",
    "transformer.py" <- "examples/transformer.py",
};

impl Template {
    /// Every template of an adaptor's project.
    pub const ALL: [Self; 3] = [Self::Rust, Self::NcclLike, Self::C];

    /// What `--template` calls it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::NcclLike => "nccl-like",
            Self::C => "c",
            Self::Profile => "profile",
            Self::Examples => "examples",
        }
    }

    /// Whether Cargo builds it.
    pub const fn uses_cargo(self) -> bool {
        matches!(self, Self::Rust | Self::NcclLike | Self::Examples)
    }

    pub(crate) fn files(self) -> Vec<(&'static str, &'static str)> {
        match self {
            Self::Rust => [RUST, CARGO, WHEEL, DEMO].concat(),
            Self::NcclLike => [NCCL_LIKE, CARGO, WHEEL, DEMO].concat(),
            Self::C => [C, WHEEL, DEMO].concat(),
            Self::Profile => Vec::new(),
            Self::Examples => EXAMPLES.to_vec(),
        }
    }
}

/// Letter case does not matter, and `_` may stand for `-`.
impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wanted = text.trim().to_lowercase().replace('_', "-");
        let all = Self::ALL.into_iter().chain([Self::Profile, Self::Examples]);
        all.clone().find(|template| template.name() == wanted).ok_or_else(|| {
            Error::invalid_argument(format!("unknown template {text:?}")).with_help(format!(
                "use one of: {}",
                Vec::from_iter(all.map(Self::name)).join(", ")
            ))
        })
    }
}
