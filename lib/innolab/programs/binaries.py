"""Find the package's C programs: shipped in the wheel, or compiled into the cache on first use."""

import functools
import hashlib
import os
from pathlib import Path

from innolab import paths
from innolab.errors import LabError
from innolab.programs import compiler


@functools.cache
def binary(program: str) -> Path:
    if (shipped := compiler.SOURCES / program).is_file():
        return shipped
    sources = b"".join(path.read_bytes() for path in compiler.sources(program))
    target = paths.cache() / "programs" / f"{program}-{hashlib.sha256(sources).hexdigest()[:12]}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.with_suffix(f".{os.getpid()}")
        if problem := compiler.build(program, scratch):
            raise LabError(problem)
        scratch.replace(target)
    return target


@functools.cache
def missing(program: str) -> str | None:
    """Why the program cannot be had here, or None."""
    try:
        binary(program)
    except LabError as error:
        return str(error)
    return None
