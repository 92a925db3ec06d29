"""Text files as editors save them."""

import re
from pathlib import Path

import chardet

from innolab.errors import LabError


def decode(data: bytes) -> str | None:
    """The text in these bytes, without its byte-order mark, or None if they are not text."""
    encoding = chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
    return data.decode(encoding, "replace") if encoding else None


def read(path: Path) -> str:
    """A text file as editors save it: in Unicode or a Windows code page, with any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    if (text := decode(data)) is None:
        raise LabError(f"{path} is not a text file.")
    return re.sub(r"\r\n?", "\n", text)
