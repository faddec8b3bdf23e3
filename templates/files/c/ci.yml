name: CI
on: [push, pull_request]

jobs:
  conform:
    # CHANGE: a runner that has your devices, and the steps that install your library.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install {{rust_version}} --profile minimal
      - run: rustup default {{rust_version}}
      - run: |
          {{sdk_install}}
      - run: make test CONFORM='--html report.html --junit report.xml'
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance
          path: report.*
