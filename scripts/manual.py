#!/usr/bin/env python3
"""Runs the shell blocks of these Markdown pages, as a reader would in one shell for each page.

Each page starts in its own copy of the working directory. Words after a fence's language, which no
renderer shows, say how a block is checked:

    sh slow           it runs only with --slow, and is otherwise treated as no_run
    sh env=NAME       it runs with the Python environment NAME of the --slow folder
    sh should_fail    its last command must exit with 1
    sh no_run         only its `cclkit` command lines are checked, by the argument parser
    text output       the block above must have printed each of its lines, except `...`
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

BLOCK = re.compile(
    r"^ *```(sh|bash|shell|text output)\b(.*)\n((?s:.*?))^ *```",
    re.MULTILINE,
)
MARKS = {"slow", "env", "should_fail", "no_run"}
# Totals, times and rounding change from one run, machine or release to the next.
VARYING = re.compile(r"PASSED|FAILED|cases fail|differs from|the loss went")


def commands(block: str) -> list[str]:
    lines = block.replace("\\\n", " ").splitlines()
    return [line for line in lines if shlex.split(line, comments=True)]


def cclkit_arguments(block: str) -> Iterator[list[str]]:
    for line in commands(block):
        words = shlex.split(re.sub(r"^cargo run .*?-- ", "cclkit ", line), comments=True)
        for index, word in enumerate(words):
            if Path(word).name == "cclkit" and not word.startswith("-"):
                rest = words[index + 1 :]
                yield list(takewhile(lambda word: word not in {"--", "&&", "|", ">"}, rest))


def comparable(output: str) -> set[str]:
    output = re.sub(r"--adaptor \S*/", "--adaptor ", output)
    lines = (" ".join(line.split()) for line in output.splitlines())
    masked = (
        re.sub(r"\d[\d.,e+-]*", "N", line) if VARYING.search(line) else line for line in lines
    )
    return set(masked) - {"", "..."}


class Shell:
    """Keeps the working directory and the exported variables from one block to the next."""

    def __init__(self, folder: Path) -> None:
        start = shutil.copytree(".", folder / "start", symlinks=True)
        self.state = folder / "state"
        self.state.write_text(shlex.join(["cd", str(start)]))
        self.printed: str | None = None

    def succeeds(self, place: str, script: str) -> bool:
        state = shlex.quote(str(self.state))
        save = f"{{ export -p; printf 'cd %q' \"$PWD\"; }} >{state}"
        whole = f"source {state}; set -exo pipefail\n{script}\nset +x; {save}"
        done = subprocess.run(
            ["timeout", "1200", "bash", "-c", whole],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.printed = done.stdout
        if done.returncode:
            print(
                f"{done.stdout}error: {place} failed; if CI cannot run it, mark it slow or no_run"
            )
        return done.returncode == 0

    def has_printed(self, place: str, expected: str) -> bool:
        missing = comparable(expected) - comparable(self.printed or "")
        if missing:
            print(
                f"{self.printed}error: {place} has lines that were not printed: {sorted(missing)}"
            )
        return not missing


def script_of(block: str, marks: dict[str, str], environments: Path | None) -> str:
    if "should_fail" in marks:
        *first, last = commands(block)
        block = "\n".join([*first, f"{{ {last}\n}} && exit 1 || (($? == 1))"])
    if environments and "env" in marks:
        folder = shlex.quote(str(environments / marks["env"] / "bin"))
        block = f"PATH={folder}:$PATH\n{block}"
    return block


def check(page: Path, shell: Shell, slow: Path | None) -> Iterator[tuple[str, bool]]:
    """Gives the kind and the result of each check."""
    text = page.read_text()
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start()) + 1
        place, marks = f"{page}:{line}", dict(word.partition("=")[::2] for word in block[2].split())
        if marks.keys() - MARKS:
            sys.exit(f"error: {place} is marked '{block[2].strip()}'; there are {sorted(MARKS)}")
        if block[1] == "text output":
            if shell.printed is not None:
                yield "Outputs compared", shell.has_printed(place, block[3])
        elif "no_run" in marks or ("slow" in marks and not slow):
            for words in cclkit_arguments(block[3]):
                # The parser reads all that stands before `--help`.
                yield (
                    "Lines parsed",
                    shell.succeeds(place, shlex.join(["cclkit", *words, "--help"])),
                )
            shell.printed = None
        else:
            yield "Blocks run", shell.succeeds(place, script_of(block[3], marks, slow))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--slow", type=Path, metavar="FOLDER_OF_ENVIRONMENTS")
    parser.add_argument("pages", type=Path, nargs="+")
    arguments = parser.parse_args()
    results: dict[str, list[bool]] = {}
    for page in arguments.pages:
        with tempfile.TemporaryDirectory() as folder:
            for kind, passed in check(page, Shell(Path(folder)), arguments.slow):
                results.setdefault(kind, []).append(passed)
    print(*(f"{kind}: {sum(passes)} of {len(passes)}." for kind, passes in results.items()))
    sys.exit(0 if "Blocks run" in results and all(map(all, results.values())) else 1)


if __name__ == "__main__":
    main()
