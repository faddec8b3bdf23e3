//! Names the shared object, and keeps it loaded: its threads may outlive a `dlclose`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcclkit.so,-z,nodelete");
}
