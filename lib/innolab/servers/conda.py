"""Install one conda-forge package without conda. It runs as a process of its own, apart from Jupyter's event loop."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

from innolab import paths


async def install(prefix: Path, package: str) -> None:
    cache = paths.cache() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2]))
    except Exception as error:  # rattler's errors share no narrower base
        print(" ".join(str(error).split()), flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an orderly shutdown of the interpreter
