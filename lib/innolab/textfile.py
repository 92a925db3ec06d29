"""Text files as editors save them."""

import functools
import re
from pathlib import Path

import chardet

from innolab import progress
from innolab.errors import LabError


def decode(data: bytes) -> str | None:
    """The text in these bytes, without its byte-order mark, or None if they are not text."""
    encoding = chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
    if encoding and not encoding.lower().startswith(("utf", "ascii")):
        _say_guessed(encoding)
    return data.decode(encoding, "replace") if encoding else None


@functools.cache
def _say_guessed(encoding: str) -> None:
    progress.note(f"A file is not in Unicode, and is taken to be in {encoding}. If that is wrong, save it as UTF-8.")


def read(path: Path) -> str:
    """A text file as editors save it: in Unicode or a Windows code page, with any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    if (text := decode(data)) is None:
        raise LabError(f"{path} is not a text file.")
    return re.sub(r"\r\n?", "\n", text)
