name: CI
on: [push, pull_request]

jobs:
  conform:
    # CHANGE: a runner that has your devices, and the steps that install your library.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install {{rust_version}} --profile minimal --component clippy,rustfmt
      - run: rustup default {{rust_version}}
      # For bindgen, where build.rs uses it.
      - run: sudo apt-get update && sudo apt-get install -y libclang-dev
      - run: cargo fmt --check
      - run: cargo clippy --all-targets -- -D warnings
      - run: cargo test
      - run: |
          {{sdk_install}}
      - run: cargo build --release
      - run: cclkit conform --adaptor target/release/{{plugin}} --html report.html --junit report.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance
          path: report.*
