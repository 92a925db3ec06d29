"""The files that a value names. Each counts by its contents, whatever it is called."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

from innolab import paths


def named(name: str | Path) -> Path | None:
    """A file with no size, as those in /proc, says something else whenever it is read, and so counts by its name."""
    path = paths.locate(name)
    return path if os.path.isfile(path) and os.access(path, os.R_OK) and path.stat().st_size else None


def named_in(value: Any) -> list[Path]:
    """In a parameter, which can be a list, a mapping, or names with commas between them."""
    if isinstance(value, dict | list):
        items = value if isinstance(value, list) else [*value, *value.values()]
        return [file for item in items for file in named_in(item)]
    return list(filter(None, map(named, str(value).split(",")))) if isinstance(value, str | Path) else []


def digest(file: Path) -> str:
    status = file.stat()
    return _digest(file.absolute(), status.st_size, status.st_ctime_ns)


@functools.cache
def _digest(file: Path, *_version: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
