//! Profiles, from `cclkit new` to the suite, on the libraries of `conformance/stand-ins/profiled`.

mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use common::{ONE_CASE, ONE_SIZE, assert_mentions, cclkit, exits, reports};
use tempfile::TempDir;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/stand-ins/profiled");

fn library(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("profiled");
        fs::create_dir_all(&folder).unwrap();
        let out = format!("OUT={}", folder.display());
        exits(0, Command::new("make").args(["--always-make", "-C", SOURCES, &out]));
        folder
    });
    FOLDER.join(format!("lib{name}.so"))
}

fn new(folder: &Path, library: &Path, headers: &[&Path]) -> Command {
    let mut command = cclkit(&["new", "Acme", "--template", "profile", "--library"]);
    command.arg(library).current_dir(folder).env("PATH", "");
    for header in headers {
        command.arg("--header").arg(header);
    }
    command
}

struct Profile(TempDir);

impl Profile {
    /// As `new` writes it for the library `name`, after replacing each text of `edits`.
    fn of(name: &str, edits: &[(&str, &str)]) -> Self {
        let profile = Self(tempfile::tempdir().unwrap());
        let header = Path::new(SOURCES).join(format!("{name}.h"));
        exits(0, &mut new(profile.0.path(), &library(name), &[&header]));
        let mut text = profile.text();
        for (old, new) in edits {
            assert_mentions(&text, &[old]);
            text = text.replacen(old, new, 1);
        }
        fs::write(profile.file(), text).unwrap();
        profile
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("Acme/cclkit_acme.toml")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.file()).unwrap()
    }

    /// How messages name the line that starts so.
    fn place(&self, start: &str) -> String {
        let line = self.text().lines().position(|line| line.starts_with(start)).unwrap();
        format!("cclkit_acme.toml:{}", line + 1)
    }

    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = cclkit(arguments);
        command.arg("--adaptor").arg(self.file());
        command
    }
}

#[test]
fn what_new_writes_passes_with_no_edit() {
    for name in ["accl", "kcl"] {
        let profile = Profile::of(name, &[]);
        assert_mentions(&exits(0, &mut profile.run(&["doctor"])), &["a stand-in", "No problem"]);
        let (_, report) =
            reports(0, &mut profile.run(&["conform", "--level", "quick", "--ranks", "3"]));
        assert!(report["summary"]["passed"].as_u64() > Some(300), "{}", report["summary"]);
    }
}

#[test]
fn a_profile_on_the_plugin_path_is_an_adaptor_by_its_name() {
    let profile = Profile::of("accl", &[]);
    let run = |parts: &[&[&str]]| {
        let folder = profile.file().with_file_name("");
        exits(0, cclkit(&parts.concat()).env("CCLKIT_PLUGIN_PATH", folder))
    };
    assert_mentions(&run(&[&["list"]]), &["cclkit_acme.toml", "oneccl", "rccl"]);
    run(&[&ONE_SIZE, &["--adaptor", "ACME"]]);
    run(&[&ONE_CASE, &["--adaptor", "mixed", "--option", "islands=acme:1+shm"]]);
    run(&[&ONE_CASE, &["--reference", "acme"]]);
}

#[test]
fn with_no_header_every_value_of_nccls_is_marked_and_listed() {
    let folder = tempfile::tempdir().unwrap();
    let printed = exits(0, &mut new(folder.path(), &library("accl"), &[]));
    let text = fs::read_to_string(folder.path().join("Acme/cclkit_acme.toml")).unwrap();
    let is_known = |line: &str| {
        ["format", "name", "files", "prefix", "#"].iter().any(|it| line.starts_with(it))
    };
    let guessed =
        (1..).zip(text.lines()).filter(|(_, line)| line.contains(" = ") && !is_known(line));
    let guessed = Vec::from_iter(guessed.map(|(number, line)| format!("{number}: {line}\n")));
    assert!(guessed.len() > 40 && guessed.iter().all(|line| line.contains("# CHECK: ")), "{text}");
    assert_mentions(&printed, &Vec::from_iter(guessed.iter().map(String::as_str)));
}

#[test]
fn doctor_names_the_line_of_a_wrong_number_and_the_one_that_fits() {
    // Two swaps, a number on which the library aborts, and an op that it lacks.
    let edits = [
        ("\ni32 = 9", "\ni32 = 4"),
        ("\nu32 = 4", "\nu32 = 9"),
        ("\nf32 = 0", "\nf32 = 7"),
        ("\nmax = 2", "\nmax = 0"),
        ("\nmin = 0", "\navg = 4\nmin = 2"),
    ];
    let profile = Profile::of("accl", &edits);
    let (_, found) = reports(1, &mut profile.run(&["doctor"]));
    let expected = [
        ("i32 = 4", "the library treats 4 as u32", "i32 = 9"),
        ("u32 = 9", "the library treats 9 as i32", "u32 = 4"),
        ("f32 = 7", "all_reduce fails with it: it crashed", "f32 = 0"),
        ("max = 0", "the library treats 0 as min", "max = 2"),
        ("avg = 4", "all_reduce fails with it: acclAllReduce: ", "avg = false"),
        ("min = 2", "the library treats 2 as max", "min = 0"),
    ];
    for (index, (line, seen, fix)) in expected.into_iter().enumerate() {
        let message = format!("{}: {line}, but {seen}", profile.place(line));
        assert_mentions(
            &found["problems"][index].to_string(),
            &[&message, &format!("write {fix},")],
        );
    }
    assert_eq!(
        found["problems"].as_array().unwrap().len(),
        expected.len() + 1,
        "with the ranks' own"
    );
}

#[test]
fn other_wrong_values_explain_themselves() {
    for (old, new, words) in [
        (
            "acclSend(",
            "acclSent(",
            "has no function `acclSent`\n  help: the most similar symbol is `acclSend`",
        ),
        ("id_bytes = 256", "id_bytes = 128", "bytes, not 128"),
        ("CommDestroy = ", "CommDestroy = false #", "turns off CommDestroy, which is needed"),
        ("libaccl.so", "libaccl.so.9", "cannot load"),
    ] {
        assert_mentions(
            &exits(1, &mut Profile::of("accl", &[(old, new)]).run(&["doctor"])),
            &[words],
        );
    }
    // It takes a pointer, and is given none.
    let profile = Profile::of(
        "accl",
        &[("GroupEnd = ", "GetVersion = 'artGetDeviceCount(0, &version)'\nGroupEnd = ")],
    );
    assert_mentions(&exits(2, &mut profile.run(&ONE_CASE)), &["SIGSEGV"]);
}

#[test]
fn a_crash_fails_its_own_case_and_the_switch_for_null_inputs_avoids_it() {
    let conform = |status, edits: &[(&str, &str)]| {
        let profile = Profile::of("accl", edits);
        let mut command = profile.run(&ONE_CASE);
        command
            .args(["--filter", "broadcast/u8/ranks=2/root=0/count=8"])
            .env("STAND_IN_READS_INPUT", "1");
        let (printed, report) = reports(status, &mut command);
        (printed, ["passed", "failed"].map(|key| report["summary"][key].as_u64().unwrap()))
    };
    let (printed, [passed, failed]) = conform(1, &[]);
    assert_mentions(&printed, &["FAIL broadcast", "SIGSEGV"]);
    assert!(passed > 0 && failed > 0, "{printed}");
    assert_eq!(conform(0, &[("null_input = true", "null_input = false")]).1, [passed + failed, 0]);
}

#[test]
fn a_file_that_will_not_do_is_refused_with_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let (accl, bytes) = (library("accl"), fs::read(library("accl")).unwrap());
    let file = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).map(|()| folder.path().join(name)).unwrap()
    };
    // Bytes 18 and 19 name the CPU.
    let foreign = file("foreign.so", &[&bytes[..18], &[243, 0], &bytes[20..]].concat());
    let (short, text) = (file("short.so", &bytes[..5000]), file("text.h", b"int other(void);"));
    for (library, headers, words) in [
        (&foreign, &[][..], "is built for riscv64"),
        (&short, &[], "truncated"),
        (&text, &[], "is not a shared library"),
        (&library("art"), &[], "no function like ncclAllReduce"),
        (&accl, &[&*text], "do not declare acclAllReduce"),
        (&accl, &[&*accl], "is not text"),
    ] {
        assert_mentions(&exits(2, &mut new(folder.path(), library, headers)), &[words, "help: "]);
    }
    assert!(!folder.path().join("Acme").exists());

    let profile = Profile::of("accl", &[]);
    let before = profile.text();
    assert_mentions(
        &exits(2, profile.run(&ONE_CASE).env("CCLKIT_ACME_LIBRARY", foreign)),
        &["riscv64"],
    );
    assert_mentions(&exits(2, &mut new(profile.0.path(), &accl, &[])), &["already exists"]);
    for command in [&ONE_CASE[..], &ONE_SIZE, &["doctor"]] {
        exits(2, profile.run(command).arg("--json").arg(profile.file()));
    }
    assert_eq!(profile.text(), before);
}
