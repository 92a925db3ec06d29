"""A user's SQL files as a data set, which reaches the server as the bytes that the mysql client would send."""

import codecs
import hashlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from innolab.errors import LabError
from innolab.workloads import sqltext
from innolab.workloads.datasets import Dataset, Part, fingerprint

_VERSION = 2  # raise it whenever the same file would give other rows
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, zip, bzip2, xz, zstd
_SETS_CHARSET = re.compile(r"(/\*!\d*\s*)?SET\b.*\b(NAMES|CHAR(ACTER)?\s*SET|character_set_client)\b", re.I | re.S)


def sql_data(*files: str | Path) -> Dataset:
    """The schema and data that SQL files create, such as a dump of one database."""
    contents = {str(file): _read(Path(file).expanduser()) for file in files}
    parts: list[Part] = [partial(list, list(_statements(data, file))) for file, data in contents.items()]
    key = fingerprint("sql", _VERSION, *(hashlib.sha256(data).hexdigest() for data in contents.values()))
    return Dataset("sql", key, 2 * sum(map(len, contents.values())), {}, parts)


def _read(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LabError(f"Cannot read {path}: {error.strerror}.") from None
    if data.startswith(_COMPRESSED):
        raise LabError(f"{path} is compressed. Unpack it first.")
    return data


def _statements(data: bytes, file: str) -> Iterator[tuple[str, str]]:
    """A byte that is not UTF-8 travels as a surrogate escape, which Connection.send() turns back into that byte."""
    recoded = data.startswith(_UTF_16)
    try:
        text = data.decode("utf-16") if recoded else data.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape")
    except UnicodeDecodeError as error:
        raise LabError(f"{file} begins as UTF-16, but is damaged at byte {error.start}.") from None
    if "\0" not in text:  # the client takes a NUL only with --binary-mode, and only that mode keeps CRLF
        text = text.replace("\r\n", "\n")
    for line, sql in sqltext.statements(text, file):
        yield f"{file}, line {line}", sql
        if recoded and _SETS_CHARSET.match(sql):  # UTF-16 is sent as UTF-8, whatever the dump was written in
            yield f"{file}, line {line}", "SET character_set_client = utf8mb4"
