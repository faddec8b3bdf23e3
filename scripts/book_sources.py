#!/usr/bin/env python3
"""Copies the README, and every file that its links lead to, into a new folder for mdBook.

Each file keeps its path, so a link works there as it does in the repository. The table of
contents is the README's table "Manual". Usage: book_sources.py FOLDER
"""

import os
import re
import shutil
import sys
from pathlib import Path

LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)[^)\s]*\)")
ROW = re.compile(r"^\| *(?:\*\*(.+?)\*\*)? *\| (\[.+?\]\(.+?\)) \|", re.MULTILINE)


def reachable(first: Path) -> set[Path]:
    found, waiting = {first}, [first]
    while waiting:
        page = waiting.pop()
        for link in LOCAL_LINK.findall(page.read_text()):
            target = Path(os.path.normpath(page.parent / link))
            if not target.is_file() or target.is_absolute() or target.parts[0] == "..":
                sys.exit(f"error: {page} links to {link}, which is no file of the repository")
            if target not in found and target.suffix == ".md":
                waiting.append(target)
            found.add(target)
    return found


def summary(readme: str) -> str:
    table = readme.split("\n## Manual\n")[1].split("\n## ")[0]
    rows = (f"\n# {job}\n\n" * bool(job) + f"- {link}\n" for job, link in ROW.findall(table))
    return "# Summary\n\n[Introduction](README.md)\n" + "".join(rows)


def main(folder: Path) -> None:
    readme = Path("README.md")
    files, contents = reachable(readme), summary(readme.read_text())
    for page in {*files, *Path("docs").glob("*.md")}:
        if page.suffix == ".md" and f"({page})" not in contents:
            sys.exit(f'error: the README\'s table "Manual" lacks {page}')
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file)
    (folder / "SUMMARY.md").write_text(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
