//! The C headers, and plugins that were built against them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::common::exits;
use crate::{MEND, beside, frozen_plugin, pin, root};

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
    assert!(lost.is_empty(), "changed or gone: {lost:#?}\n{MEND}");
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
    assert!(moved.is_empty(), "moved, resized or gone: {moved:?}\n{MEND}");
    for &(holder, name, offset, _) in kept.difference(&promised).filter(|row| row.1 != "*") {
        let Some(&(.., old_size)) = find(holder, "*") else { continue };
        assert!(find(holder, "size").is_some(), "{holder} has no size, so it cannot grow; {MEND}");
        // In the padding at its end, a reader could not tell by `size` that the field is absent.
        assert!(offset >= old_size, "{holder}.{name} lies within the old struct; {MEND}");
    }
}

#[test]
fn a_plugin_of_the_frozen_header_passes_the_suite() {
    exits(
        0,
        &mut beside(&frozen_plugin(&[]), "conform --adaptor frozen --level quick --ranks 1,2"),
    );
}

#[test]
fn a_plugin_with_a_shorter_or_a_longer_table_than_the_hosts_gives_right_results() {
    for age in ["-DOLDER", "-DNEWER"] {
        let (plugin, cases) = (frozen_plugin(&[age]), "--level quick --ranks 2 --filter */f32");
        exits(0, &mut beside(&plugin, &format!("conform --adaptor frozen {cases}")));
        exits(0, &mut beside(&plugin, "doctor --adaptor frozen"));
    }
}
