//! Generates the manual's page that shows each declaration in both languages.

use crate::api::{Api, Language, TYPES};
use crate::c;
use crate::source::Item;

const INTRODUCTION: &str = "\
<!-- Generated from sdk/adaptor/src by UPDATE_GENERATED=1 cargo test --workspace --test header -->

# The adaptor API in Rust and C

This page is a reference for the author of an adaptor. It shows each declaration of the Rust crate
`cclkit-adaptor` beside its form in [`cclkit_adaptor.h`](../sdk/adaptor/include/cclkit_adaptor.h). The
header and the crate's own documentation have the same text. Start with
[the guide](writing-an-adaptor.md), and see [the contract](contract.md) for the rules that the suite checks.

In Rust, a function returns its result or an error. In C, it writes its result through a pointer and returns
`CCLKIT_OK`, or it calls `error->report` and returns [a kind of error](#errorkind). Every C struct starts
with its `size`, which the tables leave out. \"Since 1.1\" marks what an older host does not have.

## Rules for all functions
";

const ENUMS: &[&str] = &["Feature", "ErrorKind", "DType", "Op", "Call", "Direction", "CopyKind"];

pub(crate) fn page(api: &Api, header: &str) -> String {
    let doc = |item: &Item| api.doc(item, Language::Both);
    let named = |name: &str| api.c.iter().find(|item| item.path() == name).unwrap();
    let (adaptor, arguments) = TYPES.split_first().unwrap();

    let mut parts = vec![INTRODUCTION.trim_end().to_owned()];
    let mut rules = doc(named(adaptor.0));
    // What is particular to C belongs before the first section.
    let sections = rules.iter().position(|text| text.starts_with("# ")).unwrap();
    rules[sections..].rotate_right(named(adaptor.0).paragraphs.len());
    let section = |text: String| match text.starts_with("# ") {
        true => format!("##{}", text.replacen('\n', "\n\n", 1)),
        false => text,
    };
    parts.extend(rules.into_iter().map(section));

    parts.push("## Functions".into());
    for slot in api.fields_of(adaptor.0) {
        parts.push(format!("### `{}`", slot.name));
        parts.extend(api.rust_items_of(slot).into_iter().map(rust_block));
        parts.push(format!("```c\n{};\n```", wrapped(&c::field(header, adaptor.0, &slot.name))));
        parts.extend(doc(slot));
    }

    parts.push("## Arguments".into());
    for (c_name, rust_name) in arguments {
        parts.push(format!("### `{rust_name}` and `{c_name}`"));
        parts.extend(doc(named(c_name)));
        parts.push(table(api.fields_of(c_name).map(|field| {
            let rust = api.rust_items_of(field).into_iter().map(|item| cell(&item.declaration));
            let c = cell(&c::field(header, c_name, &field.name));
            [Vec::from_iter(rust).join(", "), c, doc(field).join(" ")]
        })));
    }

    parts.push("## Constants".into());
    for name in ENUMS {
        parts.push(format!("### `{name}`"));
        parts.push(table(api.c.iter().filter_map(|constant| {
            let rust = api.rust_items_of(constant).pop()?;
            // The rows of `dtypes!` are outside the enum that they declare.
            let is_dtype = *name == "DType" && constant.name.starts_with("CCLKIT_DTYPE_");
            (rust.scope == *name || is_dtype).then(|| {
                [
                    cell(&format!("{name}::{}", rust.name)),
                    cell(&constant.name),
                    doc(constant).join(" "),
                ]
            })
        })));
    }
    parts.join("\n\n") + "\n"
}

fn rust_block(item: &Item) -> String {
    let mut lines = wrapped(&one_line(&item.declaration));
    if item.scope.is_empty() {
        lines = lines.replace(';', " { /* Its Drop destroys it. */ }");
    } else if item.scope != "Adaptor" {
        lines = format!("// In the trait {}\n{lines}", item.scope);
    }
    format!("```rust\n{lines}\n```")
}

fn one_line(code: &str) -> String {
    Vec::from_iter(code.split_whitespace()).join(" ").replace("( ", "(").replace(", )", ")")
}

/// Breaks a long declaration after commas.
fn wrapped(code: &str) -> String {
    let mut lines = vec![String::new()];
    for piece in code.split_inclusive(", ") {
        if lines.last().unwrap().len() + piece.len() > 88 {
            lines.push("    ".into());
        }
        *lines.last_mut().unwrap() += piece;
    }
    Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n")
}

fn cell(code: &str) -> String {
    let code =
        one_line(code).replace("(mut self, ", "(").replace("(self, ", "(").replace(" -> Self", "");
    format!("`{}`", code.trim_start_matches("pub ").trim_end_matches([',', ';']))
}

fn table(rows: impl Iterator<Item = [String; 3]>) -> String {
    let rows = rows.map(|row| format!("\n| {} |", row.join(" | ").replace('\n', " ")));
    format!("| Rust | C | Meaning |\n|---|---|---|{}", String::from_iter(rows))
}
