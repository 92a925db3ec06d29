"""Get clean UTF-8 out of a file, however it was packed, encoded or captured."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

from innolab import textfile
from innolab.errors import LabError
from innolab.tools.database import streams
from innolab.tools.importing.logged import NotResults

MAX_BYTES = 256 * 2**20  # of one file, once unpacked
_HEAD = 2**16
_ARCHIVE = "is a binary archive or workbook. Unpack it, or save the sheet as CSV."
_HOLE = re.compile(rb"(?:\0{4}){2,}")  # as a crash or a log's rotation leaves; in fours, which keeps UTF-32 in step
_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-9;?]{0,30}[A-Za-z]|\][^\x07\n]{0,300}\x07)")
_NOISE = {b"\0": b"", b"\x1a": b"", "\ufeff".encode(): b"", "\N{NO-BREAK SPACE}".encode(): b" "}
# An echoed Ctrl-C, and what a logger, a container runtime or a mail program puts before every line.
_PREFIX = re.compile(
    r"\^C|(?:> ?)+|[\w.-]{1,60}[-_]\d{1,4} +\| "
    r"|\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?\s"
)


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as raw, streams.unpacked(raw) as file:
            data = file.read(_HEAD)
            if data.startswith(b"\xd0\xcf\x11\xe0") or data[257:262] == b"ustar":
                raise NotResults(_ARCHIVE)
            too_large = path.stat().st_size > MAX_BYTES
            if not too_large:
                data += file.read(MAX_BYTES + 1 - len(data))
    except (streams.SeveralFiles, BadZipFile):
        raise NotResults(_ARCHIVE) from None
    except streams.DAMAGED as error:
        cause = getattr(error, "strerror", None) or "the compressed data is damaged or cut off"
        raise LabError(f"cannot be read: {cause}.") from None
    if too_large or len(data) > MAX_BYTES:
        raise LabError(f"is over the limit of {MAX_BYTES // 2**20} MiB for one file, unpacked. Split it between runs.")
    text = textfile.decode(_TERMINAL_CODE.sub(b"", _HOLE.sub(b"", data)))
    if text is None or (data and not data.strip(b"\0")):
        raise NotResults("is a binary file, not a log or a table.")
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
