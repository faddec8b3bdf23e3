//! Generates the header, and finds declarations in it.

use std::fs;

use crate::api::{Api, Language, source};
use crate::root;
use crate::source::items;

pub(crate) fn header(api: &Api) -> String {
    let config = cbindgen::Config::from_file(root().join("cbindgen.toml")).unwrap();
    let mut builder = cbindgen::Builder::new().with_config(config);
    let folder = tempfile::tempdir().unwrap();
    for file in ["constants.rs", "structs.rs"] {
        let path = folder.path().join(file);
        fs::write(&path, with_shared_docs(api, &source(&format!("abi/{file}")))).unwrap();
        builder = builder.with_src(path);
    }
    let mut generated = Vec::new();
    builder.with_src(root().join("src/plugin/mod.rs")).generate().unwrap().write(&mut generated);
    String::from_utf8(generated).unwrap()
}

fn with_shared_docs(api: &Api, source: &str) -> String {
    let mut lines = Vec::from_iter(source.lines().map(String::from));
    for item in items(source).iter().rev() {
        let mut doc = api.shared_doc(item, Language::C).join("\n\n");
        if !doc.is_empty() && !item.paragraphs.is_empty() {
            doc += "\n\n";
        }
        let comments = doc.lines().map(|line| format!("/// {line}").trim_end().to_owned());
        lines.splice(item.start..item.start, comments);
    }
    lines.join("\n")
}

/// The header's statements, each on one line, without comments. A struct's fields are separate.
fn statements(code: &str) -> impl Iterator<Item = String> {
    let is_code = |line: &&str| !line.trim_start().starts_with(['/', '*', '#']);
    let code = String::from_iter(code.lines().filter(is_code).flat_map(|line| [line, " "]));
    let plain =
        |text: &str| Vec::from_iter(text.split_whitespace()).join(" ").replace("struct ", "");
    Vec::from_iter(code.split([';', '{']).map(plain)).into_iter()
}

/// The declaration of a field, with any `typedef` of a function pointer written out.
pub(crate) fn field(header: &str, scope: &str, name: &str) -> String {
    let body = header.split_once(&format!("typedef struct {scope} {{")).unwrap().1;
    let declares = |text: &String| match text.split_once("(*") {
        Some((_, rest)) => rest.starts_with(&format!("{name})")),
        None => text.split('[').next().unwrap().rsplit([' ', '*']).next() == Some(name),
    };
    let field = statements(body).find(declares).unwrap();
    let alias = format!("(*{})", field.split(' ').next().unwrap());
    match statements(header).find(|text| text.contains(&alias)) {
        Some(typedef) => typedef.replace("typedef ", "").replace(&alias, &format!("(*{name})")),
        None => field,
    }
}
