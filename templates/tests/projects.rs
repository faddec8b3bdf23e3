//! What `Project::write` leaves on disk. `scripts/interop templates` builds the Rust projects.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cclkit_templates::{Name, Project, Sdk, Template};
use tempfile::{TempDir, tempdir};

fn project(template: Template, sdk: Sdk) -> Project {
    Project { name: "Acme-NPU".parse().unwrap(), template, sdk }
}

fn written(template: Template, sdk: Sdk) -> TempDir {
    let folder = tempdir().unwrap();
    project(template, sdk).write(folder.path()).unwrap();
    folder
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

fn manifest(folder: &Path) -> toml::Table {
    fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap()
}

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_name_as_people_write_it_gives_the_adaptor_and_its_file() {
    let name: Name = " Acme-NPU\r\n".parse().unwrap();
    assert_eq!(name.as_typed(), "Acme-NPU");
    assert_eq!(name.adaptor(), "acme_npu");
    assert_eq!(name.plugin_file(), "libcclkit_acme_npu.so");
}

#[test]
fn a_name_that_cannot_be_a_crates_is_refused_with_the_reason() {
    for (name, reason) in [
        ("", "empty"),
        ("acme npu", "contains ' '"),
        ("../acme", "contains '.'"),
        ("café", "contains 'é'"),
        ("3d", "start with a letter"),
        (&"a".repeat(49), "longer than 48"),
        ("Conformance", "cclkit-conformance is a name that cclkit itself uses"),
    ] {
        let error = name.parse::<Name>().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_template_is_named_in_any_case() {
    assert_eq!(" NCCL_like".parse::<Template>().unwrap(), Template::NcclLike);
    assert!("cpp".parse::<Template>().unwrap_err().to_string().contains("rust, nccl-like, c"));
}

#[test]
fn every_project_has_a_readme_and_ci_and_nothing_left_to_fill_in() {
    for template in Template::ALL {
        let folder = written(template, Sdk::Git("https://example.com/cclkit".into()));
        let read = |path: &Path| fs::read_to_string(folder.path().join(path)).unwrap();
        assert!(read("README.md".as_ref()).contains("libcclkit_acme_npu.so"));
        let ci = read(".github/workflows/ci.yml".as_ref());
        match template.uses_cargo() {
            true => assert!(ci.contains("--git https://example.com")),
            false => assert!(!ci.contains("cargo") && !ci.contains("rustup")),
        }
        for path in files_in(folder.path()) {
            let is_key = |piece: &str| piece.starts_with(|c: char| c.is_ascii_lowercase());
            let text = read(&path).replace("{{false}}", "");
            assert!(!text.split("{{").skip(1).any(is_key), "{path:?}");
        }
    }
}

#[test]
fn the_adaptors_stay_short() {
    for (template, most) in [(Template::Rust, 200), (Template::NcclLike, 100)] {
        let folder = written(template, Sdk::Git("https://example.com/cclkit".into()));
        let source = fs::read_to_string(folder.path().join("src/lib.rs")).unwrap();
        assert!(source.lines().count() <= most, "{template:?}");
        assert!(source.contains("CHANGE") && !source.contains("extern \"C\""), "{template:?}");
    }
}

#[test]
fn a_file_in_the_way_stops_everything_from_being_written() {
    let folder = tempdir().unwrap();
    let readme = folder.path().join("README.md");
    fs::write(&readme, "mine").unwrap();
    let error = project(Template::Rust, Sdk::Embedded).write(folder.path()).unwrap_err();
    assert!(error.to_string().contains("README.md already exists"), "{error}");
    assert_eq!(fs::read_to_string(&readme).unwrap(), "mine");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_link_to_nothing_is_not_written_through() {
    let folder = tempdir().unwrap();
    let target = folder.path().join("elsewhere");
    std::os::unix::fs::symlink(&target, folder.path().join("Makefile")).unwrap();
    project(Template::C, Sdk::Embedded).write(folder.path()).unwrap_err();
    assert!(!target.exists());
}

#[test]
fn a_write_that_fails_midway_is_undone() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("vendor"), "a file, where a folder must go").unwrap();
    let error = project(Template::C, Sdk::Embedded).write(folder.path()).unwrap_err();
    assert!(error.to_string().contains("vendor/demo.h"), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_sdk_that_is_no_checkout_is_refused() {
    let folder = tempdir().unwrap();
    for (sdk, reason) in [
        (folder.path().to_str().unwrap(), "contains no sdk/adaptor/Cargo.toml"),
        ("no/such/folder", "No such file"),
        ("git@example.com:acme/cclkit", "ssh://git@example.com/acme/cclkit"),
    ] {
        let error = sdk.parse::<Sdk>().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn an_sdk_path_stays_text_for_cargo_and_make() {
    let home = written(Template::Rust, Sdk::Embedded);
    let odd = home.path().canonicalize().unwrap().join("it's \"$(my)\" #1 {{name}}");
    fs::rename(home.path().join("cclkit-sdk"), &odd).unwrap();
    let sdk: Sdk = odd.to_str().unwrap().parse().unwrap();

    let rust = manifest(written(Template::Rust, sdk.clone()).path());
    let dependency = rust["dependencies"]["cclkit-adaptor"]["path"].as_str().unwrap();
    assert_eq!(Path::new(dependency), odd.join("sdk/adaptor"));

    let c = written(Template::C, sdk);
    succeeds(Command::new("make").arg("CFLAGS=-O0").current_dir(c.path()));
    assert!(c.path().join("libcclkit_acme_npu.so").exists());
}

#[test]
fn an_sdk_inside_the_project_is_named_by_a_relative_path() {
    let folder = tempdir().unwrap();
    let sdk = folder.path().join("third-party/cclkit");
    fs::create_dir_all(sdk.join("sdk/adaptor")).unwrap();
    fs::write(sdk.join("sdk/adaptor/Cargo.toml"), "").unwrap();
    project(Template::Rust, sdk.to_str().unwrap().parse().unwrap()).write(folder.path()).unwrap();
    assert_eq!(manifest(folder.path())["workspace"]["exclude"][0], "third-party/cclkit".into());
}

#[test]
fn a_project_on_the_registry_names_this_version_and_one_in_c_has_its_header() {
    let rust = written(Template::NcclLike, Sdk::Registry);
    let dependencies = &manifest(rust.path())["dependencies"];
    assert_eq!(dependencies["cclkit-nccl-like"], env!("CARGO_PKG_VERSION").into());
    assert!(!rust.path().join("cclkit-sdk").exists());

    let c = written(Template::C, Sdk::Registry);
    succeeds(Command::new("make").arg("CFLAGS=-O0").current_dir(c.path()));
    assert!(c.path().join("libcclkit_acme_npu.so").exists());
}

#[test]
fn a_project_in_c_carries_one_file_of_the_sdk() {
    let count = |sdk| files_in(written(Template::C, sdk).path()).len();
    assert_eq!(count(Sdk::Embedded), count(Sdk::Git("https://example.com/cclkit".into())) + 1);
}

#[test]
fn the_examples_are_written_as_they_are_in_the_repository() {
    let folder = written(Template::Examples, Sdk::Registry);
    let hosts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../hosts");
    let examples = ["c", "nccl", "paddle", "python"].map(|host| hosts.join(host).join("examples"));
    let files = examples.iter().flat_map(|folder| files_in(folder));
    let sources = files.filter(|path| path.extension() != Some("pyc".as_ref()));
    for source in sources.chain([hosts.join("rust/examples/all_reduce.rs")]) {
        let copy = fs::read(folder.path().join(source.file_name().unwrap())).ok();
        assert!(copy == fs::read(&source).ok(), "{source:?} is not among the template's files");
    }
}

#[test]
fn the_embedded_sdk_is_a_whole_workspace() {
    let folder = written(Template::Rust, Sdk::Embedded);
    let sdk = folder.path().join("cclkit-sdk");
    let metadata = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let crates = succeeds(Command::new(env!("CARGO")).args(metadata).current_dir(&sdk));
    assert!(crates.contains("\"cclkit-conformance\"") && crates.contains("\"cclkit-cli\""));

    assert!(sdk.join("templates/workspace.toml").is_file());
    let sources = files_in(&sdk).into_iter().filter(|path| path.extension() == Some("rs".as_ref()));
    for source in sources {
        let text = fs::read_to_string(&source).unwrap();
        for opening in ["include_str!(\"", "include_bytes!(\"", "#[path = \""] {
            for included in text.split(opening).skip(1).filter_map(|rest| rest.split('"').next()) {
                assert!(source.with_file_name(included).exists(), "{source:?} needs {included}");
            }
        }
    }
}
