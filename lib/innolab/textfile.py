"""Text files as editors save them."""

import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from innolab.errors import LabError

# Of code pages that fit equally well, the first by name is taken. So Russian is read as kz1048, which has the same
# Russian letters as cp1251 and comes after cp1252. Any bytes at all are valid latin_1, so there is always a match.
_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"),
    *("cp1252", "kz1048", "latin_1"),
]


def decode(data: bytes) -> str:
    """The text in these bytes, without its byte-order mark."""
    # Logs and SQL are no language's prose, and a charset that they name is the server's and not the file's.
    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, language_threshold=math.inf, preemptive_behaviour=False
    )
    # Valid UTF-8 is no accident, whichever reading scores best. UTF-16 with no mark is valid too, but full of NULs.
    return str(max(matches, key=lambda match: match.encoding == "utf_8" and b"\0" not in data))


def read(path: Path) -> str:
    """A text file as editors save it: in Unicode or a Windows code page, with any line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    text = decode(data)
    if "\0" in text:
        raise LabError(f"{path} is not a text file.")
    return re.sub(r"\r\n?", "\n", text)
