"""Builds the plugin as pyproject.toml says, and puts it in the wheel."""

import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildPlugin(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run(self.config["command"], cwd=self.root, check=True)
        plugin = Path(self.root, self.config["plugin"])
        package = plugin.stem.removeprefix("lib")
        build_data["force_include"][str(plugin)] = f"{package}/{plugin.name}"
        # The plugin does not link against Python, so one wheel serves every version.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
