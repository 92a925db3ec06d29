"""Put the notebooks, the reference data and the compiled load driver into the wheel."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Bundle(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # a checkout has its notebooks, and compiles the driver whenever the source changes
            return
        root, include = Path(self.root), build_data["force_include"]
        for pattern in ("notebooks/*.ipynb", "notebooks/shop", "runbooks/*.md", "data/articles", "data/reference"):
            for path in root.glob(pattern):
                include[str(path)] = f"innolab/bundle/{path.relative_to(root)}"

        compiler = runpy.run_path(str(root / "lib/innolab/programs/compiler.py"))
        for program in ("driver", "replay", "disk"):
            built = Path(self.scratch.name) / program
            if problem := compiler["build"](program, built):
                self.app.display_warning(f"Installing without the native driver and the emulated disk: {problem}")
                return
            include[str(built)] = f"innolab/programs/c/{program}"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
