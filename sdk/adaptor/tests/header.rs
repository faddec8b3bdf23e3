//! The committed C header is the one that the Rust source generates.

use std::path::Path;

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let mut builder = cbindgen::Builder::new().with_config(config);
    for source in ["abi/constants.rs", "abi/structs.rs", "plugin/mod.rs"] {
        builder = builder.with_src(root.join("src").join(source));
    }
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);

    let header = root.join("include/cclkit_adaptor.h");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    let fresh = std::fs::read(header).unwrap() == generated;
    assert!(fresh, "the header is stale: run this test with UPDATE_GENERATED=1");
}
