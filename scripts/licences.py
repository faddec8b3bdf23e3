#!/usr/bin/env python3
"""Fails unless every crate that the workspace depends on may be shipped under its licences."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

# Each asks for no more than a notice.
PERMISSIVE = {
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}
TARGETS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"]


def is_permissive(expression: str) -> bool:
    """Whether an SPDX expression leaves a choice of permissive licences alone.

    >>> [is_permissive(text) for text in ["MIT/GPL-3.0", "MIT AND GPL-3.0", "MPL-2.0", ""]]
    [True, False, False, False]
    >>> is_permissive("(GPL-2.0 OR Apache-2.0 WITH LLVM-exception) AND Zlib")
    True
    """
    # An exception only grants more.
    text = re.sub(r" WITH [\w.-]+", "", expression.replace("/", " OR "))
    while group := re.search(r"\(([^()]*)\)", text):
        text = text.replace(group[0], "MIT" if is_permissive(group[1]) else "refused")
    choices = (choice.split(" AND ") for choice in text.split(" OR "))
    return any({name.strip() for name in choice} <= PERMISSIVE for choice in choices)


def shipped() -> list[dict[str, Any]]:
    """The outside crates that a build compiles. Those that only tests use are not shipped."""
    command = ["cargo", "metadata", "--quiet", "--locked", "--format-version=1"]
    command += [f"--filter-platform={target}" for target in TARGETS]
    metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    needs = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    reached: set[str] = set()
    wanted = list(metadata["workspace_members"])
    while wanted:
        if (crate := wanted.pop()) not in reached:
            reached.add(crate)
            for need in needs[crate]:
                if any(use["kind"] != "dev" for use in need["dep_kinds"]):
                    wanted.append(need["pkg"])
    return [crate for crate in metadata["packages"] if crate["id"] in reached and crate["source"]]


def notice(crate: dict[str, Any]) -> str:
    files = sorted(Path(crate["manifest_path"]).parent.iterdir())
    texts = [
        file.read_text(errors="replace")
        for file in files
        if file.is_file() and re.match(r"(?i)(un)?licen[cs]e|copy|notice", file.name)
    ]
    return "\n".join([f"==== {crate['name']} {crate['version']}: {crate['license']}\n", *texts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notices", type=Path, help="also write their licence texts to this file")
    notices, crates = parser.parse_args().notices, shipped()
    refused = [
        f"{crate['name']} {crate['version']} ({crate['license'] or 'none is declared'})"
        for crate in crates
        if not is_permissive(crate["license"] or "")
    ]
    if refused:
        sys.exit(f"error: no permissive licence covers {', '.join(refused)}")
    if notices:
        notices.write_text("\n".join(map(notice, crates)))
    print(f"All {len(crates)} outside crates have permissive licences.")


if __name__ == "__main__":
    main()
