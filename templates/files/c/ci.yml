name: CI
on: [push, pull_request]

env:
  # CHANGE: commit cclkit's wheel at this path, or give its URL. It contains the cclkit command.
  WHEEL: wheels/cclkit-{{version}}-*.whl

jobs:
  conform:
    # CHANGE: a runner that has your devices, and the steps that install your library.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install --no-index $WHEEL
      - run: make test CCLKIT=.venv/bin/cclkit CONFORM='--html report.html --junit report.xml'
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: conformance
          path: report.*
