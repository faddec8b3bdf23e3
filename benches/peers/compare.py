"""Measures every speed target in one run. scripts/compare builds and installs what it needs."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from contenders import CORES, Libraries
from rows import Row, Setup
from targets import PARTS


def line(row: Row) -> str:
    target, verdict = "", ""
    if row.at_least is not None or row.at_most is not None:
        limit = f">= {row.at_least:.3g}" if row.at_least is not None else f"<= {row.at_most:.3g}"
        target, verdict = limit + row.unit, "MISSED" if row.is_missed else "holds"
    measured = "-" if row.measured is None else f"{row.measured:.3g}{row.unit}"
    verdict = "not measured" if row.measured is None else verdict
    return f"{row.what:<58}{measured:>10}{target:>11}  {verdict:<14}{row.remark}".rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=3, help="turns that each contender gets")
    parser.add_argument("--plot", type=Path, help="write all_reduce's plot to this SVG file")
    for name in "--built", "--mpis", "--ucc", "--oneccl":
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    for name in "--python", "--vllm":
        parser.add_argument(name, type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := [part for part in given.parts if part not in PARTS]:
        parser.error(f"no part is named {unknown[0]!r}; there are: {', '.join(PARTS)}")
    if given.repeats < 1:
        parser.error("--repeats is 1 or more")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])

    with tempfile.TemporaryDirectory() as programs:
        libraries = Libraries(given.mpis, given.ucc, given.oneccl, Path(programs))
        setup = Setup(given.built, libraries, given.python, given.vllm, given.repeats, given.plot)
        rows = [row for part in given.parts or PARTS for row in PARTS[part](setup)]
    print(f"\n{'':<58}{'measured':>10}{'target':>11}", *map(line, rows), sep="\n")
    return int(any(row.is_missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
