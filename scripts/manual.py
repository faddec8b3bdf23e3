#!/usr/bin/env python3
"""Runs the shell blocks of these Markdown pages in the working directory, each in its own bash.

A word after the fence's language, which no renderer shows, changes that:

    sh should_fail    its last command must exit with 1
    sh no_run         only its `cclkit` command lines are checked, by the argument parser
"""

import argparse
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

BLOCK = re.compile(r"^ *```(?:sh|bash|shell)\b(.*)\n((?s:.*?))^ *```", re.MULTILINE)


def commands(block: str) -> list[str]:
    lines = block.replace("\\\n", " ").splitlines()
    return [line for line in lines if shlex.split(line, comments=True)]


def cclkit_arguments(block: str) -> Iterator[list[str]]:
    for line in commands(block):
        words = shlex.split(re.sub(r"^cargo run .*?-- ", "cclkit ", line), comments=True)
        for index, word in enumerate(words):
            if Path(word).name == "cclkit":
                rest = words[index + 1 :]
                yield list(takewhile(lambda word: word not in {"--", "&&", "|", ">"}, rest))


def scripts(mark: str, block: str) -> list[str]:
    """What must succeed for a block to be right."""
    if mark == "":
        return [block]
    if mark == "should_fail":
        *first, last = commands(block)
        return ["\n".join([*first, f"{{ {last}\n}} && exit 1 || (($? == 1))"])]
    if mark == "no_run":
        # The parser reads all that stands before `--help`.
        return [shlex.join(["cclkit", *words, "--help"]) for words in cclkit_arguments(block)]
    sys.exit(f"error: a block is marked '{mark}'; there are no_run and should_fail")


def succeeds(place: str, script: str) -> bool:
    done = subprocess.run(
        ["timeout", "600", "bash", "-exo", "pipefail", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        print(f"{done.stdout}error: {place} failed; if CI cannot run it, mark it no_run")
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pages", type=Path, nargs="+")
    ran: list[bool] = []
    parsed: list[bool] = []
    for page in parser.parse_args().pages:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line, mark = text.count("\n", 0, block.start()) + 1, block[1].strip()
            for script in scripts(mark, block[2]):
                (parsed if mark == "no_run" else ran).append(succeeds(f"{page}:{line}", script))
    print(f"Blocks run: {sum(ran)} of {len(ran)}. Lines parsed: {sum(parsed)} of {len(parsed)}.")
    sys.exit(0 if ran and all(ran + parsed) else 1)


if __name__ == "__main__":
    main()
