//! `cclkit new`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cclkit_adaptor::{Error, Result};
use cclkit_templates::{Name, Project, Sdk, Template};

use crate::arguments::Offer;
use crate::output;

/// Start an adaptor: write a profile of your library, or a project that already passes the suite
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cclkit new acme --template profile --library libaccl.so --header accl.h
  cclkit new acme
  cclkit new Acme-NPU --template nccl-like
  cclkit new acme --template c --out plugins/acme --sdk ~/src/cclkit
  cclkit new examples --template examples")]
pub(crate) struct Args {
    /// The adaptor's name; Acme-NPU gives the adaptor acme_npu, in libcclkit_acme_npu.so
    name: String,

    /// What to write. profile: a file that describes a library with NCCL's calls; nccl-like: the
    /// same in Rust; rust or c: an adaptor of ten functions; examples: the manual's programs
    #[arg(long, value_name = "TEMPLATE", default_value = "rust")]
    #[arg(value_parser = Offer("profile rust nccl-like c examples"), hide_possible_values = true)]
    template: String,

    /// For a profile: the collective library; repeat it for the device's runtime, unless the
    /// library is linked to that
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    library: Vec<PathBuf>,

    /// For a profile: a C or C++ header of the library or the runtime; may be repeated
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    header: Vec<PathBuf>,

    /// The folder of the new project; no file in it is overwritten [default: NAME]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    out: Option<PathBuf>,

    /// A checkout or a repository of cclkit to depend on [default: a copy in the project, or the
    /// registry if this command came from there]
    #[arg(long, value_name = "PATH|GIT_URL", value_hint = clap::ValueHint::DirPath)]
    sdk: Option<String>,
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let (name, template): (Name, Template) = (self.name.parse()?, self.template.parse()?);
        let folder = self.out.clone().unwrap_or_else(|| name.as_typed().into());
        match template {
            Template::Profile => self.write_profile(&name, &folder),
            _ => self.write_project(name, template, &folder),
        }?;
        Ok(ExitCode::SUCCESS)
    }

    fn write_profile(&self, name: &Name, folder: &Path) -> Result<()> {
        if self.library.is_empty() {
            return Err(Error::invalid_argument("--template profile needs the vendor's library: a profile is written from a library")
                .with_help("add --library FILE, and --header FILE for each of its headers"));
        } else if self.sdk.is_some() {
            return Err(Error::invalid_argument(
                "--sdk does not apply to --template profile: a profile needs no SDK",
            )
            .with_help("remove --sdk"));
        }
        let draft = cclkit_profile_draft::draft(&name.adaptor(), &self.library, &self.header)?;
        let file = format!("cclkit_{}.toml", name.adaptor());
        cclkit_templates::create_one(folder, &file, draft.to_string())?;

        let doubts =
            String::from_iter(draft.doubts().map(|(line, text)| format!("{line:>4}: {text}\n")));
        let path = folder.join(file).display().to_string();
        let word = shlex::try_quote(&path).unwrap_or_default();
        output::print(format_args!(
            "Wrote the profile {path}. These lines could not be read from the files, so check them:\n\
             {doubts}Then:\n  cclkit doctor --adaptor {word}\n  cclkit conform --adaptor {word} --level quick"
        ))
    }

    fn write_project(&self, name: Name, template: Template, folder: &Path) -> Result<()> {
        if !self.library.is_empty() || !self.header.is_empty() {
            return Err(Error::invalid_argument(
                "only a profile is written from --library and --header",
            )
            .with_help("add --template profile"));
        }
        let sdk = self.sdk.as_deref().map_or(Ok(Sdk::default()), str::parse)?;
        let project = Project { name, template, sdk };
        project.write(folder)?;
        if template == Template::Examples {
            let folder = folder.display();
            return output::print(format_args!(
                "Wrote the examples to {folder}. README.md lists them."
            ));
        }

        let (build, built) = match project.template.uses_cargo() {
            true => ("cargo build --release", "target/release"),
            false => ("make", "."),
        };
        output::print(format_args!(
            "Wrote the adaptor {} to {}. In that folder:\n  {build}\n  \
             cclkit conform --adaptor {built}/{} --level quick\n\
             README.md says what to change for your own library.",
            project.name.adaptor(),
            folder.display(),
            project.name.plugin_file(),
        ))
    }
}
