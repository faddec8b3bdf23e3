//! The `cclkit` executable. The Python package runs the same library from a script.

fn main() -> std::process::ExitCode {
    cclkit_cli::run(std::env::args_os())
}
