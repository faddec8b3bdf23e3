//! Pairs each item of the C ABI with its counterpart in the Rust API.

use std::fs;

use crate::root;
use crate::source::{Item, items};

/// C's structs and Rust's types. Their members correspond by name, unless `RENAMED` has them.
pub(crate) const TYPES: &[(&str, &str)] = &[
    ("cclkit_adaptor", "Adaptor"),
    ("cclkit_open", "Open"),
    ("cclkit_init", "Init"),
    ("cclkit_bootstrap", "Bootstrap"),
    ("cclkit_collective", "Collective"),
    ("cclkit_transfer", "Transfer"),
    ("cclkit_all_to_all_v", "AllToAllV"),
    ("cclkit_memcpy", "Memcpy"),
    ("cclkit_scale", "Scale"),
    ("cclkit_reduce_local", "ReduceLocal"),
    ("cclkit_capabilities", "Capabilities"),
];

const RENAMED: &[(&str, &str)] = &[
    ("cclkit_adaptor::name", "Adaptor::NAME"),
    ("cclkit_adaptor::option_keys", "Adaptor::OPTIONS"),
    ("cclkit_adaptor::destroy_stream", "Adaptor::Stream"),
    ("cclkit_adaptor::destroy_comm", "Adaptor::Comm"),
    ("cclkit_adaptor::describe_device", "Adaptor::device_name"),
    ("cclkit_adaptor::event_sync", "Event::sync"),
    ("cclkit_adaptor::event_hold", "Event::hold"),
    ("cclkit_adaptor::destroy_event", "Event"),
    ("cclkit_adaptor::capture_status", "Adaptor::is_capturing"),
    ("cclkit_adaptor::launch_graph", "Graph::launch"),
    ("cclkit_adaptor::destroy_graph", "Graph"),
    ("cclkit_init::timeout_ns", "Init::timeout"),
    ("cclkit_capabilities::features", "Capabilities::with"),
    ("cclkit_capabilities::refused_world_sizes", "Capabilities::without_world_sizes"),
    ("cclkit_capabilities::max_world_size", "Capabilities::with_max_world_size"),
    ("cclkit_capabilities::alignment", "Capabilities::with_alignment"),
    ("cclkit_capabilities::max_messages_per_peer", "Capabilities::with_max_messages_per_peer"),
    ("cclkit_capabilities::scale_dtypes", "Capabilities::scales"),
    ("cclkit_capabilities::reduce_local_dtypes", "Capabilities::reduces_locally"),
    ("cclkit_capabilities::dtypes", "Capabilities::reduces"),
    ("cclkit_capabilities::dtypes", "Capabilities::moves"),
    ("cclkit_capabilities::device_type", "Capabilities::with_device_type"),
    ("cclkit_capabilities::max_communicators", "Capabilities::with_max_communicators"),
    ("cclkit_capabilities::max_streams", "Capabilities::with_max_streams"),
];

/// Whose names and paragraphs a text has. The manual has Rust's names, and all paragraphs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    C,
    Both,
}

pub(crate) struct Api {
    pub(crate) rust: Vec<Item>,
    pub(crate) c: Vec<Item>,
}

pub(crate) fn source(file: &str) -> String {
    fs::read_to_string(root().join("src").join(file)).unwrap()
}

impl Api {
    pub(crate) fn read() -> Self {
        let read = |files: &str| files.split(' ').flat_map(|file| items(&source(file))).collect();
        let mut rust: Vec<Item> =
            read("adaptor.rs call.rs capabilities.rs element.rs error.rs setup.rs");
        // A row of `optional_calls!` stands for the method that the macro declares.
        let method = rust.iter().find(|item| item.name == "$method").unwrap().declaration.clone();
        for item in &mut rust {
            if let Some(rest) = item.declaration.strip_prefix(&format!("{}(", item.name)) {
                let arguments = rest.trim_end_matches(");");
                item.declaration =
                    method.replace("$method", &item.name).replace("$arguments", arguments);
            }
        }
        Self { rust, c: read("abi/constants.rs abi/structs.rs") }
    }

    /// Without `size`, which every struct has.
    pub(crate) fn fields_of(&self, name: &str) -> impl Iterator<Item = &Item> {
        let is_field = |item: &Item| item.declaration.starts_with(&format!("pub {}:", item.name));
        self.c
            .iter()
            .filter(move |item| item.scope == name && item.name != "size" && is_field(item))
    }

    pub(crate) fn rust_items_of(&self, c: &Item) -> Vec<&Item> {
        let renamed = RENAMED.iter().filter(|row| row.0 == c.path());
        let mut paths = Vec::from_iter(renamed.map(|row| row.1.to_owned()));
        let outer = if c.scope.is_empty() { &c.name } else { &c.scope };
        if let Some((_, rust)) = TYPES.iter().find(|row| row.0 == outer)
            && paths.is_empty()
        {
            paths.push(c.path().replacen(outer, rust, 1));
        }
        let row = format!("= ({},", c.name);
        let matches =
            |item: &&Item| paths.contains(&item.path()) || item.declaration.contains(&row);
        self.rust.iter().filter(matches).collect()
    }

    pub(crate) fn c_item_of(&self, rust: &Item) -> Option<&Item> {
        self.c.iter().find(|c| self.rust_items_of(c).iter().any(|item| item.path() == rust.path()))
    }

    /// The paragraphs that `c` takes from Rust.
    pub(crate) fn shared_doc(&self, c: &Item, language: Language) -> Vec<String> {
        let is_shown = |text: &&String| {
            !(["# Safety\n", "# Panics\n"].iter().any(|start| text.starts_with(start))
                || language == Language::C && text.starts_with("In Rust,"))
        };
        let items = self.rust_items_of(c).into_iter();
        let before_examples = items
            .flat_map(|item| item.paragraphs.iter().take_while(|text| !text.starts_with("```")));
        before_examples.filter(is_shown).map(|text| self.without_links(text, language)).collect()
    }

    /// Those, and then its own.
    pub(crate) fn doc(&self, c: &Item, language: Language) -> Vec<String> {
        [self.shared_doc(c, language), c.paragraphs.clone()].concat()
    }

    /// Turns each of rustdoc's links into a name.
    fn without_links(&self, text: &str, language: Language) -> String {
        let mut pieces = text.split("[`");
        let mut plain = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (path, rest) = piece.split_once("`]").unwrap();
            let rest =
                rest.strip_prefix('(').map_or(rest, |target| target.split_once(')').unwrap().1);
            let rust = self.rust.iter().find(|item| item.path() == path);
            let c = rust.and_then(|item| self.c_item_of(item));
            let c = c.unwrap_or_else(|| panic!("the link to {path} has no meaning in C"));
            let name = match (language, &*c.scope) {
                (Language::Both, _) => path.trim_start_matches("Adaptor::").to_owned(),
                (Language::C, "" | "cclkit_adaptor") => c.name.clone(),
                (Language::C, scope) => format!("{scope}.{}", c.name),
            };
            plain += &format!("`{name}`{rest}");
        }
        plain
    }
}
