"""Install one conda-forge package without conda. It runs as a process of its own, apart from Jupyter's event loop."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import rattler

from innolab import paths, progress


class _Reporter:
    """Prints a line whenever a further package is in place."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self._sizes, self._done = sizes, set[str]()
        self._show()

    def on_link_start(self, operation: int, package_name: str) -> int:
        self._done.add(package_name)
        self._show()
        return operation

    def _show(self) -> None:
        done, total = sum(self._sizes[name] for name in self._done), sum(self._sizes.values())
        packages = f"{len(self._done)} of {len(self._sizes)} packages"
        print(f"{packages}, {progress.size(done)} of {progress.size(total)}", flush=True)


async def install(prefix: Path, package: str) -> None:
    cache = paths.cache() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    reporter: Any = _Reporter({record.name.normalized: record.size or 0 for record in records})
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False, reporter=reporter)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2]))
    except Exception as error:  # rattler's errors share no narrower base
        print(" ".join(str(error).split()), flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an orderly shutdown of the interpreter
