//! The C header and the manual's page of the API are the ones that the Rust source generates.
//!
//! Each rule is written once, in the rustdoc. A paragraph that starts with "In Rust," stays out of
//! the header, and so do examples and the sections "Safety" and "Panics".

mod api;
mod c;
mod page;
mod source;

use std::fs;
use std::path::Path;

use api::Api;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_header_and_the_manual_match_the_source() {
    let api = Api::read();
    let header = c::header(&api);
    let page = page::page(&api, &header);
    for (file, text) in [("include/cclkit_adaptor.h", header), ("../../docs/adaptor-api.md", page)]
    {
        let path = root().join(file);
        if fs::read_to_string(&path).is_ok_and(|committed| committed == text) {
            continue;
        }
        assert!(
            std::env::var_os("UPDATE_GENERATED").is_some(),
            "{file} is stale: run UPDATE_GENERATED=1 cargo test --workspace --test header"
        );
        fs::write(path, text).unwrap();
    }
}

#[test]
fn every_method_has_a_slot_and_every_slot_is_documented() {
    let api = Api::read();
    for item in api.rust.iter().filter(|item| ["Adaptor", "Event", "Graph"].contains(&&*item.scope))
    {
        assert!(api.c_item_of(item).is_some(), "{} has no slot", item.path());
    }
    for slot in api.fields_of("cclkit_adaptor") {
        assert!(!api.doc(slot, api::Language::C).is_empty(), "{} is undocumented", slot.name);
    }
}
