//! The parts of the manual that come from the code are current.
//!
//! In a page, such a part lies between `<!-- generated: WHAT -->` and `<!-- end -->`:
//!
//! | WHAT | The part |
//! |---|---|
//! | `flags` | The arguments of every command |
//! | `variables` | The table in `cli/src/variables.rs` |
//! | `options PATH` | The list in the documentation of that file's `OPTIONS` |
//! | `file PATH` | That file, up to where the page's next part of it starts |
//! | `file PATH from TEXT` | The same, from the first line that contains the text |

use std::fs;
use std::path::Path;

use cclkit::{Adaptor, Options};
use cclkit_cli::variables::VARIABLES;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const START: &str = "<!-- generated: ";
const END: &str = "<!-- end -->";

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap_or_else(|cause| panic!("{path}: {cause}"))
}

#[test]
fn the_generated_parts_are_current() {
    let mut parts = 0;
    for entry in fs::read_dir(Path::new(ROOT).join("docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension() != Some("md".as_ref()) {
            continue;
        }
        let page = fs::read_to_string(&path).unwrap();
        parts += page.matches(START).count();
        let fresh = regenerated(&page);
        if fresh != page {
            assert!(
                std::env::var_os("UPDATE_GENERATED").is_some(),
                "{path:?} is stale: run UPDATE_GENERATED=1 cargo test --workspace --test manual"
            );
            fs::write(path, fresh).unwrap();
        }
    }
    assert!(parts > 15, "only {parts} parts were found");
}

#[test]
fn each_option_of_a_bundled_adaptor_is_on_its_page() {
    let unknown = Options::from_iter([("no_such_key", "1")]);
    // `mixed` accepts every key, so it lists none.
    for (name, page) in [
        ("shm", "shm"),
        ("sim", "device-adaptors"),
        ("nccl", "device-adaptors"),
        ("hccl", "device-adaptors"),
        ("mpi", "network-adaptors"),
        ("ucc", "network-adaptors"),
        ("torch:gloo", "torch-backends"),
    ] {
        let refusal = Adaptor::find(name).unwrap().check_options(&unknown).unwrap_err();
        let help = refusal.help().unwrap();
        let keys = help.strip_prefix("it takes: ").into_iter().flat_map(|keys| keys.split(", "));
        let (page, keys) = (read(&format!("docs/{page}.md")), Vec::from_iter(keys));
        assert_eq!(keys.is_empty(), ["nccl", "hccl", "ucc"].contains(&name), "{name}: {help}");
        for key in keys.iter().map(|key| key.trim_start_matches("odd_")) {
            let has_row = ["`", "="].iter().any(|end| page.contains(&format!("\n| `{key}{end}")));
            assert!(has_row, "the option {key} of {name} has no row");
        }
    }
}

fn regenerated(page: &str) -> String {
    let mut pieces = page.split(START);
    let mut fresh = pieces.next().unwrap().to_owned();
    let pieces = Vec::from_iter(pieces.map(|piece| piece.split_once(" -->").unwrap()));
    for (index, (what, rest)) in pieces.iter().enumerate() {
        let part = match what.split_once(' ').unwrap_or((what, "")) {
            ("flags", "") => flags(),
            ("variables", "") => variables(),
            ("options", path) => options(&read(path)),
            ("file", place) => {
                let later = pieces[index + 1..].iter().filter_map(|it| it.0.strip_prefix("file "));
                excerpt(place, later)
            }
            _ => panic!("nothing generates {what:?}"),
        };
        fresh +=
            &format!("{START}{what} -->\n\n{part}\n\n{END}{}", rest.split_once(END).unwrap().1);
    }
    fresh
}

fn excerpt<'a>(place: &'a str, later: impl Iterator<Item = &'a str>) -> String {
    let split = |place: &'a str| place.split_once(" from ").unwrap_or((place, ""));
    let (path, from) = split(place);
    let source = read(path).replace("{{name}}", "acme");
    let lines = Vec::from_iter(source.lines());
    let find = |text: &str| {
        let found = lines.iter().position(|line| line.contains(text));
        found.unwrap_or_else(|| panic!("{path} has no line with {text:?}"))
    };
    let next = later.map(split).find(|other| other.0 == path);
    let code = lines[find(from)..next.map_or(lines.len(), |next| find(next.1))].join("\n");
    let language = match path.rsplit('.').next().unwrap() {
        "rs" => "rust",
        "py" => "python",
        other => other,
    };
    format!("```{language}\n{}\n```", code.trim_end())
}

fn table(first_heading: &str, rows: impl IntoIterator<Item = [String; 3]>) -> String {
    let row = |cells: [String; 3]| {
        format!("\n| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let rows = String::from_iter(rows.into_iter().map(row));
    format!("| {first_heading} | Default | Meaning |\n|---|---|---|{rows}")
}

fn variables() -> String {
    let rows = VARIABLES.iter().map(|&(names, default, meaning)| {
        [format!("`{}`", names.join("`, `")), default.into(), meaning.into()]
    });
    table("Variable", rows)
}

/// Each item is "- `KEY` (default: VALUE): MEANING", and may lack the default.
fn options(source: &str) -> String {
    let above = source.split_once("    const OPTIONS").unwrap().0.lines().rev();
    let mut doc = Vec::from_iter(above.map_while(|line| line.trim().strip_prefix("///")));
    doc.reverse();
    let doc = doc.join("\n");
    let rows = doc.split(" - `").skip(1).map(|item| {
        let item = Vec::from_iter(item.split_whitespace()).join(" ");
        let (key, rest) = item.split_once('`').unwrap();
        let (default, meaning) = match rest.strip_prefix(" (default: ") {
            Some(rest) => rest.split_once("): ").unwrap(),
            None => ("", rest.trim_start_matches(": ")),
        };
        [format!("`{key}`"), default.into(), meaning.into()]
    });
    table("Option", rows)
}

fn flags() -> String {
    let mut cclkit = cclkit_cli::command().disable_help_subcommand(true);
    cclkit.build();
    let sections = cclkit.get_subcommands().map(|command| {
        let rows = command.get_arguments().filter(|it| it.get_id() != "help").map(flag);
        let (name, about) = (command.get_name(), command.get_about().unwrap());
        format!("### `{name}`\n\n{}\n\n{}", sentence(&about.to_string()), table("Argument", rows))
    });
    Vec::from_iter(sections).join("\n\n")
}

fn flag(argument: &clap::Arg) -> [String; 3] {
    let short = argument.get_short().map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
    let aliases = argument.get_all_aliases().into_iter().flatten();
    let aliases = String::from_iter(aliases.map(|alias| format!(" (also `--{alias}`)")));
    let help = argument.get_help().unwrap().to_string();
    let (meaning, stated) =
        help.trim_end_matches(']').split_once(" [default: ").unwrap_or((&help, ""));
    let default = match argument.get_default_values() {
        [value] if argument.get_action().takes_values() => format!("`{}`", value.display()),
        _ if argument.is_required_set() => "Required".into(),
        _ => with_code(stated),
    };
    let choices = argument.get_possible_values();
    let choices = match argument.is_hide_possible_values_set() || choices.is_empty() {
        true => String::new(),
        false => {
            let names = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
            format!(": `{}`", names.join("`, `"))
        }
    };
    [format!("{short}`{argument}`{aliases}"), default, sentence(&format!("{meaning}{choices}"))]
}

fn sentence(help: &str) -> String {
    format!("{}.", with_code(help))
}

/// Marks the flags and variables in a line of help as code.
fn with_code(help: &str) -> String {
    let mut is_code = false;
    let words = help.split(' ').map(|word| {
        let bare = word.trim_end_matches([',', ';', ':', '.']);
        let is_name = !is_code && (bare.starts_with("--") || bare.starts_with('$'));
        is_code ^= word.matches('`').count() % 2 == 1;
        if is_name {
            word.replace(bare, &format!("`{}`", bare.trim_start_matches('$')))
        } else {
            word.into()
        }
    });
    Vec::from_iter(words).join(" ")
}
