//! Names the shared object, and keeps it loaded: its threads may outlive a `dlclose`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnccl.so.2,-z,nodelete");
    // Only this crate's own symbols are exported: it is no plugin.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
}
