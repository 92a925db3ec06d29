"""One column of a key. Its value is written as a student would type it, whether it came from a page, a lock or a query.

The encodings are those of "Data Type Storage Requirements" in MySQL's manual, and of decimal2bin and my_time.cc.
"""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pymysql.charset import charset_by_name

from innolab.tools.lessons.client import named, quoted

_INTEGERS = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
_SIZES = _INTEGERS | {"float": 4, "double": 8, "year": 1, "date": 3, "time": 3, "timestamp": 4, "datetime": 5}
_TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")
_BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_NUMBERS = (*_INTEGERS, "decimal", "year", "bit")
_DECIMAL_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)  # for up to nine digits
ROW_ID = "row id"  # the kind of the hidden key of a table that has no primary key


@dataclass(frozen=True)
class Field:
    name: str
    kind: str  # such as varchar
    declared: str  # such as varchar(20)
    nullable: bool = False
    descending: bool = False
    prefix: int = 0  # in characters, if the index holds only the beginning of the column
    charset: str = ""
    collation: str = ""
    character_bytes: int = 1
    local_time: Callable[[int], str] = str  # of a TIMESTAMP's seconds

    @property
    def unreadable(self) -> str:
        """What keeps its values from being read, if anything does."""
        if self.kind in _TEXTS:
            try:
                "".encode(charset_by_name(self.charset).encoding)
            except (AttributeError, LookupError):
                return f"the character set {self.charset}"
        known = (*_SIZES, *_TEXTS, *_BYTES, *_NUMBERS, "enum", "set", ROW_ID)
        return "" if self.kind in known else f"the type {self.kind.upper()}"

    @property
    def size(self) -> int | None:
        """In bytes, or None if each record says how long it is."""
        match self.kind:
            case "time" | "datetime" | "timestamp":
                return _SIZES[self.kind] + (self._length + 1) // 2
            case "char" | "binary" if self.character_bytes == 1:
                return self.prefix or self._length
            case "decimal":
                return sum(_DECIMAL_BYTES[digits] for groups in self._digit_groups for digits in groups)
            case "bit":
                return (self._length + 7) // 8
            case "enum":
                return 1 if len(self._members) < 256 else 2
            case "set":
                return (len(self._members) + 7) // 8 if len(self._members) <= 32 else 8
        return 6 if self.kind == ROW_ID else _SIZES.get(self.kind)

    @property
    def may_be_long(self) -> bool:
        """Whether a record may need two bytes for its length."""
        return self.kind.endswith(("text", "blob")) or self._length * self.character_bytes > 255

    @property
    def selected(self) -> str:
        """The expression whose result from_query() takes."""
        column = f"LEFT({named(self.name)}, {self.prefix})" if self.prefix else named(self.name)
        if self.kind in ("float", "double"):
            return f"{column} + 0e0"  # with all of its digits
        return f"{column} + 0" if self.kind in _NUMBERS else column

    def from_query(self, value: str | bytes | None) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, bytes):
            return bytes_in_words(value)
        if self.kind in ("float", "double"):
            return str(np.float32(value) if self.kind == "float" else float(value)).removesuffix(".0")
        if self.kind in (*_NUMBERS, ROW_ID):
            return value
        return quoted(value.rstrip(" ") if self.kind == "char" else value)

    def from_page(self, stored: bytes | None) -> str:
        return self.from_query(None if stored is None else self._decoded(stored))

    def from_lock(self, printed: str) -> str:
        """LOCK_DATA quotes text, prints what InnoDB keeps as an integer as that integer, and dumps the rest."""
        if printed == "NULL":
            return printed
        if printed.startswith("'"):
            return self.from_query(_unquoted(printed))
        if printed.startswith("0x"):
            return self.from_page(bytes.fromhex(printed[2:]))
        return self.from_page((int(printed) + self._zero).to_bytes(self.size or 0))

    def _decoded(self, stored: bytes) -> str | bytes:
        if self.kind in _BYTES:
            return stored
        if self.kind in _TEXTS:
            return stored.decode(charset_by_name(self.charset).encoding, "backslashreplace")
        number = int.from_bytes(stored) - self._zero
        match self.kind:
            case "float" | "double":
                return repr(struct.unpack("<f" if self.kind == "float" else "<d", stored)[0])
            case "decimal":
                return self._decimal(stored)
            case "enum":
                return ["", *self._members][number]
            case "set":
                return ",".join(member for bit, member in enumerate(self._members) if number >> bit & 1)
            case "year":
                return str(number and 1900 + number)
            case "date":
                return f"{number >> 9:04}-{number >> 5 & 15:02}-{number & 31:02}"
            case "time" | "datetime" | "timestamp":
                return self._moment(number)
        return f"#{number}" if self.kind == ROW_ID else str(number)

    def _moment(self, number: int) -> str:
        fraction_bytes = (self._length + 1) // 2
        whole, fraction = divmod(abs(number), 256**fraction_bytes)
        decimals = f".{fraction:0{2 * fraction_bytes}}"[: 1 + self._length] if self._length else ""
        minutes = f"{whole >> 6 & 63:02}:{whole & 63:02}{decimals}"
        if self.kind == "time":
            return f"{'-' if number < 0 else ''}{whole >> 12:02}:{minutes}"
        if self.kind == "timestamp":
            return (self.local_time(whole) if whole else "0000-00-00 00:00:00") + decimals
        year, month = divmod(whole >> 22, 13)
        return f"{year:04}-{month:02}-{whole >> 17 & 31:02} {whole >> 12 & 31:02}:{minutes}"

    def _decimal(self, stored: bytes) -> str:
        negative = stored[0] < 0x80
        rest = bytes(byte ^ 0xFF if negative else byte for byte in (stored[0] ^ 0x80, *stored[1:]))
        sides = []
        for groups in self._digit_groups:
            sides.append("")
            for digits in groups:
                group, rest = rest[: _DECIMAL_BYTES[digits]], rest[_DECIMAL_BYTES[digits] :]
                sides[-1] += f"{int.from_bytes(group):0{digits}}"
        whole, fraction = sides
        return f"{'-' if negative else ''}{int(whole or 0)}.{fraction}".removesuffix(".")

    @property
    def _digit_groups(self) -> tuple[list[int], list[int]]:
        """A DECIMAL is packed nine digits at a time, counted outwards from its point."""
        precision, scale = map(int, re.findall(r"\d+", self.declared))
        before, after = ([min(9, left) for left in range(digits, 0, -9)] for digits in (precision - scale, scale))
        return before[::-1], after

    @property
    def _zero(self) -> int:
        """A signed value is stored with its top bit turned over, so that its bytes sort as it does."""
        signed = self.kind in (*_INTEGERS, "date", "time", "datetime") and "unsigned" not in self.declared
        return 1 << 8 * (self.size or 0) - 1 if signed else 0

    @property
    def _length(self) -> int:
        return int(found[1]) if (found := re.match(r"\w+\((\d+)", self.declared)) else 0

    @property
    def _members(self) -> list[str]:
        return [_unquoted(member) for member in re.findall(r"'(?:[^']|'')*'", self.declared)]


def bytes_in_words(value: bytes) -> str:
    return quoted(value.decode()) if value.isascii() and value.decode().isprintable() else f"0x{value.hex().upper()}"


def _unquoted(printed: str) -> str:
    meanings = {"''": "'", r"\\": "\\", r"\0": "\0", r"\n": "\n", r"\r": "\r"}
    return re.sub(r"''|\\[\\0nr]", lambda escape: meanings[escape[0]], printed[1:-1])
