"""Builds the plugin as pyproject.toml says, and puts it in the wheel."""

import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


class BuildPlugin(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run(self.config["command"], cwd=self.root, check=True)
        plugin = Path(self.root, self.config["plugin"])
        package = plugin.stem.removeprefix("lib")
        build_data["force_include"][str(plugin)] = f"{package}/{plugin.name}"
        # The plugin does not link against Python, so one wheel serves every version.
        build_data["pure_python"] = False
        # The tag names this machine's glibc, so build on the oldest system that you support.
        platform = next(tag for tag in platform_tags() if not tag.startswith("linux_"))
        build_data["tag"] = f"py3-none-{platform}"
