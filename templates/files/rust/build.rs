//! Links the vendor's library, and binds its header.

use std::env;
use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    // bindgen would panic, and not say what to install.
    if let Err(cause) = clang_sys::load() {
        println!("cargo::error=bindgen needs libclang: {cause}");
        println!("cargo::error=install libclang-dev (apt) or clang-devel (dnf)");
        return Ok(());
    }

    // CHANGE: in place of compiling the demo library, link your own:
    //     println!("cargo::rustc-link-search=/opt/acme/lib");
    //     println!("cargo::rustc-link-arg=-Wl,-rpath,/opt/acme/lib");
    //     println!("cargo::rustc-link-lib=acme");
    let sources = ["runtime", "comm", "transfers", "collectives"];
    cc::Build::new().files(sources.map(|name| format!("vendor/{name}.c"))).try_compile("demo")?;
    println!("cargo::rerun-if-changed=vendor");

    // CHANGE: your header, and the names to take from it.
    bindgen::builder()
        .header("vendor/demo.h")
        .allowlist_item("(demo|DEMO_).*")
        .prepend_enum_name(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
