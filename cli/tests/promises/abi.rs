//! The C headers, and plugins that were built against them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{Plugin, assert_mentions, exits};
use crate::{ADVICE, beside, frozen_plugin, pin, root};

/// Each header's folder and name.
const HEADERS: [(&str, &str); 3] = [
    ("sdk/adaptor/include", "cclkit_adaptor.h"),
    ("hosts/c/include", "cclkit.h"),
    ("hosts/paddle/include", "cclkit_paddle.h"),
];

fn current() -> [PathBuf; 3] {
    HEADERS.map(|(folder, name)| root().join(folder).join(name))
}

fn frozen() -> [PathBuf; 3] {
    HEADERS.map(|(_, name)| pin("include").join(name))
}

/// Each constant, type, function and field, with the struct that holds it.
fn declarations(headers: &[PathBuf]) -> BTreeSet<(Option<String>, String)> {
    let text: String = headers.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let after_comment = |piece| str::split_once(piece, "*/").map_or(piece, |(_, code)| code);
    let text: String = text.split("/*").map(after_comment).collect();
    let is_linkage = |line: &&str| line.contains("extern \"C\"") || *line == "}";
    let (directives, code): (Vec<_>, Vec<_>) =
        text.lines().filter(|line| !is_linkage(line)).partition(|line| line.starts_with('#'));

    let is_constant = |line: &&str| line.starts_with("#define") && !line.contains("ABI_MINOR");
    let mut found: BTreeSet<_> =
        directives.into_iter().filter(is_constant).map(|line| (None, line.to_owned())).collect();
    let words = Vec::from_iter(code.iter().flat_map(|line| line.split_whitespace())).join(" ");
    let mut holder = None;
    for mut item in words.split(';').map(str::trim) {
        if let Some((head, first_field)) = item.split_once('{') {
            (holder, item) = (head.split_whitespace().last().map(String::from), first_field.trim());
        } else if item.starts_with('}') {
            holder = None;
        }
        found.insert((holder.clone(), item.to_owned()));
    }
    found
}

/// Lines of `STRUCT FIELD OFFSET BYTES`, as the C compiler lays today's headers out. The field `*`
/// is the whole struct.
fn layout() -> String {
    let mut lines = BTreeSet::new();
    for (holder, field) in declarations(&current()) {
        let Some(holder) = holder else { continue };
        let declarator = field.split([')', '[']).next().unwrap();
        let name = declarator.rsplit([' ', '*']).next().unwrap();
        lines.insert(format!(r#"printf("{holder} * 0 %zu\n", sizeof({holder}));"#));
        lines.insert(format!(
            r#"printf("{holder} {name} %zu %zu\n", offsetof({holder}, {name}), sizeof((({holder} *)0)->{name}));"#
        ));
    }
    let folder = tempfile::tempdir().unwrap();
    let source = format!("#include <stdio.h>\nint main(void) {{ {} }}", String::from_iter(lines));
    fs::write(folder.path().join("layout.c"), source).unwrap();
    let mut cc = Command::new("cc");
    for header in current() {
        cc.arg("-I").arg(header.parent().unwrap()).arg("-include").arg(header);
    }
    exits(0, cc.args(["layout.c", "-o", "layout"]).current_dir(&folder));
    exits(0, &mut Command::new(folder.path().join("layout")))
}

#[test]
fn the_headers_keep_every_constant_type_function_and_field() {
    let (promised, kept) = (declarations(&frozen()), declarations(&current()));
    assert!(promised.contains(&(Some("cclkit_open".into()), "uint32_t index".into())));
    let lost = Vec::from_iter(promised.difference(&kept));
    assert!(lost.is_empty(), "changed or gone: {lost:#?}\n{ADVICE}");
}

#[test]
fn fields_stay_where_they_are_and_a_struct_grows_only_past_its_old_size() {
    fn rows(text: &str) -> BTreeSet<(&str, &str, usize, usize)> {
        let rows = text.lines().map(|line| Vec::from_iter(line.split(' ')));
        rows.map(|row| (row[0], row[1], row[2].parse().unwrap(), row[3].parse().unwrap())).collect()
    }
    let texts = [fs::read_to_string(pin("layout.txt")).unwrap(), layout()];
    let [promised, kept] = texts.each_ref().map(|text| rows(text));
    let find = |holder, name| promised.iter().find(|row| (row.0, row.1) == (holder, name));
    assert!(find("cclkit_adaptor", "recv").is_some());

    let moved = Vec::from_iter(promised.difference(&kept).filter(|row| row.1 != "*"));
    assert!(moved.is_empty(), "moved, resized or gone: {moved:?}\n{ADVICE}");
    for &(holder, name, offset, _) in kept.difference(&promised).filter(|row| row.1 != "*") {
        let Some(&(.., old_size)) = find(holder, "*") else { continue };
        assert!(
            find(holder, "size").is_some(),
            "{holder} has no size, so it cannot grow; {ADVICE}"
        );
        // In the padding at its end, a reader could not tell by `size` that the field is absent.
        assert!(offset >= old_size, "{holder}.{name} lies within the old struct; {ADVICE}");
    }
}

#[test]
fn a_plugin_of_the_frozen_header_passes_the_suite_but_for_its_one_fault() {
    let (plugin, run) = (frozen_plugin(&[]), "conform --adaptor frozen --level quick --ranks 1,2");
    exits(0, &mut beside(&plugin, &format!("{run} --skip R67")));
    // It takes EINTR for a closed socket, and a pin is never rewritten.
    let said = exits(1, &mut beside(&plugin, &format!("{run} --filter R67 --repeat 20")));
    assert!(said.contains("rule R67"), "{said}");
}

#[test]
fn a_plugin_of_the_frozen_header_skips_capture_and_passes_registration() {
    let cases = "--level quick --ranks 2 --filter capture/* --filter registration/*";
    let command = format!("conform --adaptor frozen {cases}");
    let said = exits(0, &mut beside(&frozen_plugin(&[]), &command));
    assert!(said.contains("10  the adaptor does not declare capture"), "{said}");
    assert!(said.contains("3 passed, 10 skipped"), "{said}");
}

#[test]
fn a_plugin_with_a_shorter_or_a_longer_table_than_the_hosts_gives_right_results() {
    for age in ["-DOLDER", "-DNEWER"] {
        let (plugin, cases) = (frozen_plugin(&[age]), "--level quick --ranks 2 --filter */f32");
        exits(0, &mut beside(&plugin, &format!("conform --adaptor frozen {cases}")));
        exits(0, &mut beside(&plugin, "doctor --adaptor frozen"));
    }
}

#[test]
fn a_new_slot_takes_its_handles_one_struct_and_the_error() {
    let (promised, kept) = (declarations(&frozen()), declarations(&current()));
    let takes_one_struct = |field: &str| {
        let typedef = format!("(*{})", field.split(' ').next().unwrap());
        let named = kept.iter().find(|(_, item)| item.contains(&typedef));
        let (_, parameters) = named.map_or(field, |(_, item)| item).split_once(")(")?;
        let is_handle =
            |parameter: &&str| parameter.starts_with("void *") && !parameter.contains("**");
        let others = Vec::from_iter(parameters.split(", ").filter(|it| !is_handle(it)));
        Some(
            matches!(others[..], [call, "struct cclkit_error *error)"] if call.contains("struct cclkit_")),
        )
    };
    let slots = || kept.iter().filter(|(holder, _)| holder.as_deref() == Some("cclkit_adaptor"));
    for (name, follows) in
        [(" gather", true), ("(*scale)", true), ("(*free)", false), (" abort", false)]
    {
        let (_, field) = slots().find(|(_, field)| field.contains(name)).unwrap();
        assert_eq!(takes_one_struct(field), Some(follows), "{field}");
    }
    for (_, field) in slots().filter(|slot| !promised.contains(slot)) {
        assert_ne!(takes_one_struct(field), Some(false), "{field} could never gain an argument");
    }
}

#[test]
fn todays_plugins_give_right_results_in_the_frozen_host() {
    let (template, mut cc) = (Plugin::with(&[]), Command::new("cc"));
    let host = template.folder().join("host");
    exits(0, cc.arg("-I").args([pin("include"), pin("host.c")]).args(["-ldl", "-o"]).arg(&host));
    let built = |name| std::env::current_exe().unwrap().with_file_name(name);
    let required = ["all_reduce gave", "send gave", "recv gave"];
    let optional = ["scatter gave", "batch gave", "all_to_all_v gave", "scale gave", "local gave"];

    assert_mentions(&exits(0, Command::new(&host).arg(template.file())), &required);
    for (name, options) in
        [("libcclkit_shm.so", &[][..]), ("libcclkit_sim.so", &["methods", "all"])]
    {
        let printed = exits(0, Command::new(&host).arg(built(name)).args(options));
        assert_mentions(&printed, &[&required[..], &optional].concat());
    }

    let careless = Plugin::with(&[("can->max_world_size =", "can->more_dtypes[0][0] =")]);
    let status = Command::new(&host).arg(careless.file()).output().unwrap().status;
    assert_eq!(status.signal(), Some(signal_hook::consts::SIGSEGV), "the guard page is not there");
}

/// The `ALL` lists are for adaptors to declare with. Here they would leave a new value untested.
#[test]
fn the_host_and_the_tools_go_through_the_lists_that_grow() {
    let lists = ["DType::ALL", "Op::ALL", "Call::ALL", "Feature::ALL", "Call::COLLECTIVES"];
    let folders = ["benches", "cli/src", "conformance", "hosts", "sdk/host", "sdk/reduce"];
    let files = folders.iter().flat_map(|folder| walkdir::WalkDir::new(root().join(folder)));
    let mut files = Vec::from_iter(files.map(|entry| entry.unwrap().into_path()));
    files.retain(|file| file.extension() == Some("rs".as_ref()));
    files.retain(|file| lists.iter().any(|list| fs::read_to_string(file).unwrap().contains(list)));
    assert!(files.is_empty(), "use KNOWN or KNOWN_COLLECTIVES in {files:#?}");
}
