"""Text files as editors save them."""

import re
from pathlib import Path

from innolab.errors import LabError


def read(path: Path) -> str:
    """A text file as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise LabError(f"{path} is not a text file.")
    return re.sub(r"\r\n?", "\n", text)
