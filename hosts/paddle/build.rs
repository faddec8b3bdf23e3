//! Names the shared object, and keeps it loaded: Paddle unloads it at exit, under running threads.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libpaddle_cclkit.so,-z,nodelete");
    // Only this crate's own symbols are exported: it is no plugin.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
}
