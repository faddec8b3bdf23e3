//! Builds the demo library as a shared object, in the folder where the adaptor looks.
//!
//! CHANGE: delete this file once `src/lib.rs` names your own libraries, which load at run time.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let library = format!("{}/libdemo.so", env::var("OUT_DIR")?);
    let sources = ["runtime", "comm", "transfers", "collectives"];
    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    compiler.args(sources.map(|name| format!("vendor/{name}.c")));
    if !compiler.args(["-shared", "-pthread", "-o", &library]).status()?.success() {
        return Err("the demo library did not compile".into());
    }
    println!("cargo::rerun-if-changed=vendor");
    Ok(())
}
