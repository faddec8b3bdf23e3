"""Adaptors that are installed as wheels of their own."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from cclkit._error import Error, invalid

GROUP = "cclkit.adaptors"


@dataclass(frozen=True)
class Vendor:
    """What an entry point's module says."""

    plugin: str
    device_type: str | None
    current_stream: Callable[[int], int] | None


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


@cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        found.setdefault(_plain(entry.name), []).append(entry)
    return found


def names() -> list[str]:
    """Their names. This imports none of them."""
    return sorted(_entry_points())


def find(name: str) -> Vendor | None:
    entries = _entry_points().get(_plain(name))
    if not entries:
        return None
    if len(entries) > 1:
        modules = " and ".join(entry.value for entry in entries)
        raise invalid(
            f"several packages offer adaptor {name!r}: {modules}", "uninstall all but one"
        )
    try:
        module = entries[0].load()
        plugin = os.path.abspath(module.plugin)
    except Exception as cause:
        text = f"adaptor {name!r} is installed, but {entries[0].value} failed to load: {cause}"
        raise Error(text, "unavailable") from cause
    return Vendor(
        plugin, getattr(module, "device_type", None), getattr(module, "current_stream", None)
    )


@cache
def plugins() -> list[str]:
    """The plugin of each. One that gives none is reported, and hides no other."""
    files = []
    for name in names():
        try:
            if vendor := find(name):
                files.append(vendor.plugin)
        except Error as error:
            print(f"cclkit: warning: {error}", file=sys.stderr)
    return files


def chosen_by_variable() -> str | None:
    return os.environ.get("CCLKIT_ADAPTOR", "").strip() or None


def locate(choice: str) -> str:
    """The name or path that the SDK knows an adaptor by."""
    vendor = find(choice)
    return vendor.plugin if vendor else choice
