"""Get clean UTF-8 out of a file, however it was packed, encoded or captured."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from innolab import textfile
from innolab.errors import LabError
from innolab.importing.logged import NotResults

MAX_BYTES = 256 * 2**20  # of one file, once unpacked
_HEAD = 2**16
_PACKED: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")
_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-9;?]{0,30}[A-Za-z]|\][^\x07\n]{0,300}\x07)")
_NOISE = {b"\0": b"", b"\x1a": b"", "\ufeff".encode(): b"", "\N{NO-BREAK SPACE}".encode(): b" "}
# An echoed Ctrl-C, and what a logger, a container runtime or a mail program puts before every line.
_PREFIX = re.compile(
    r"\^C|(?:> ?)+|[\w.-]{1,60}[-_]\d{1,4} +\| "
    r"|\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?\s"
)


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as raw:
            unpack = next((opener for magic, opener in _PACKED.items() if raw.peek(6).startswith(magic)), None)
            file = unpack(raw) if unpack else raw
            data = file.read(_HEAD)
            _refuse_binary(data)
            too_large = path.stat().st_size > MAX_BYTES
            if not too_large:
                data += file.read(MAX_BYTES + 1 - len(data))
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or "the compressed data is damaged or cut off"
        raise LabError(f"cannot be read: {cause}.") from None
    if too_large or len(data) > MAX_BYTES:
        raise LabError(f"is over the limit of {MAX_BYTES // 2**20} MiB for one file, unpacked. Split it between runs.")
    text = textfile.decode(data)
    del data  # so that a large file is held twice at most
    data = text.encode()
    del text
    for noise, replacement in _NOISE.items():
        data = data.replace(noise, replacement)
    data = _TERMINAL_CODE.sub(b"", data)
    if not data or data.isspace():
        raise NotResults("is empty.")
    return data


def lines(data: bytes) -> Iterator[str]:
    """Lines that end in a line feed, whatever they ended in. Only the last may lack it."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors="replace")


def unprefixed_lines(data: bytes) -> Iterator[str]:
    for line in lines(data):
        yield line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line


def _refuse_binary(head: bytes) -> None:
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or head[257:262] == b"ustar":
        raise NotResults("is a binary archive or workbook. Unpack it, or save the sheet as CSV.")
    text = textfile.decode(head).replace("\0", "")
    if (head and not text) or len(_CONTROL.findall(text)) > len(text) / 50:
        raise NotResults("is a binary file, not a log or a table.")
