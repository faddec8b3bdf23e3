//! Reads the items of a formatted Rust file, with their documentation. It works on lines, because
//! many items are rows of macros.

const KEYWORDS: &[&str] = &["pub", "unsafe", "const", "fn", "type", "struct", "enum", "trait"];

pub(crate) struct Item {
    /// The struct, enum, trait or impl that it is in, if any.
    pub(crate) scope: String,
    pub(crate) name: String,
    /// Each paragraph keeps its line breaks.
    pub(crate) paragraphs: Vec<String>,
    /// Without the body, and without the indentation.
    pub(crate) declaration: String,
    /// The index of its first line, which is that of its documentation if it has any.
    pub(crate) start: usize,
}

impl Item {
    pub(crate) fn path(&self) -> String {
        format!("{}::{}", self.scope, self.name).trim_start_matches(':').to_owned()
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)).filter(|word| !word.is_empty())
}

/// The items that are public or documented.
pub(crate) fn items(source: &str) -> Vec<Item> {
    let lines = Vec::from_iter(source.lines());
    let (mut items, mut scope, mut doc, mut start) = (Vec::new(), "", String::new(), 0);
    for (index, line) in lines.iter().map(|line| line.trim_start()).enumerate() {
        if let Some(text) = line.strip_prefix("///") {
            doc.extend([text.strip_prefix(' ').unwrap_or(text), "\n"]);
            continue;
        } else if line.starts_with("#[") {
            continue;
        }
        let name = words(line).find(|word| !KEYWORDS.contains(word)).unwrap_or_default();
        let opens =
            ["pub struct ", "pub enum ", "pub trait "].iter().any(|it| line.starts_with(it));
        if opens || lines[index].starts_with("pub ") || lines[index].starts_with("macro_rules") {
            scope = "";
        }
        if name == "impl" {
            scope = words(line).last().unwrap();
        } else if line.starts_with("pub ") || !doc.is_empty() {
            items.push(Item {
                scope: scope.to_owned(),
                name: name.to_owned(),
                paragraphs: doc.trim_end().split_terminator("\n\n").map(String::from).collect(),
                declaration: declaration(&lines[index..]),
                start,
            });
        }
        if opens {
            scope = name;
        }
        (doc, start) = (String::new(), index + 1);
    }
    items
}

fn declaration(lines: &[&str]) -> String {
    let indent = lines[0].len() - lines[0].trim_start().len();
    let mut text = String::new();
    for line in lines {
        text.extend([line.get(indent..).unwrap_or_default(), "\n"]);
        if text.matches('(').count() == text.matches(')').count() {
            break;
        }
    }
    text.trim_end().replace(" {", ";")
}
