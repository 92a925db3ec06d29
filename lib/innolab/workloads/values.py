"""Rows of values for `\\draw`. Each value is held as the SQL literal that goes into a statement."""

import csv
import io
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from pymysql.converters import escape_item

from innolab import textfile
from innolab.workloads import lexer

Rows = tuple[tuple[str, ...], ...]

SUFFIX = ".values"  # a file whose cells are literals already
MOST_ROWS = 1_000_000
_CELL = re.compile(rf"{lexer.LITERALS}|{lexer.NAME}")


def literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return format(value, "f") if isinstance(value, Decimal) else str(escape_item(value, "utf8mb4"))


def integer(text: str) -> int:
    """A literal as `\\set` reads it: by its leading digits, as C's strtoll does."""
    found = re.match(r"'?(-?\d{1,19})", text)
    return max(-(2**63), min(int(found[1]), 2**63 - 1)) if found else 0


def read(path: Path, names: Sequence[str]) -> Rows:
    """The named columns of a file, whose header is the first row that has them all. Raises ValueError."""
    text, wanted, literals = textfile.read(path), [name.lower() for name in names], path.suffix == SUFFIX
    for separator in "\t" if literals else ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=csv.QUOTE_MINIMAL)
        table = (line.split("\t") for line in text.split("\n")) if literals else reader
        try:
            rows = [(number, row) for number, row in enumerate(table, 1) if "".join(row).strip()]
        except csv.Error as error:
            raise ValueError(f"{path.name}, row {reader.line_num}: {error}") from None
        for at, (_, row) in enumerate(rows[:20]):
            if set(wanted) <= set(header := [cell.strip().lower() for cell in row]):
                places = {name: place for place, name in reversed(list(enumerate(header)))}
                return _columns(path, rows[at + 1 :], [places[name] for name in wanted], len(header), literals)
    raise ValueError(f"{path.name} has no header row with {', '.join(names)}")


def _columns(path: Path, rows: list[tuple[int, list[str]]], places: list[int], width: int, literals: bool) -> Rows:
    if not 0 < len(rows) <= MOST_ROWS:
        raise ValueError(f"{path.name} has {len(rows):,} rows of values, and can have from 1 to {MOST_ROWS:,}")
    for number, row in rows:
        if len(row) <= max(places) or "".join(row[width:]).strip():
            raise ValueError(f"{path.name}, row {number}, has {len(row)} cells where the header has {width}")
        if literals and not all(_CELL.fullmatch(row[place]) for place in places):
            raise ValueError(f"{path.name}, row {number}, has a cell that is no SQL literal; text needs quotes here")
    as_sql = str if literals else lambda cell: "NULL" if cell in ("NULL", "\\N") else literal(cell)
    return tuple(tuple(as_sql(row[place]) for place in places) for _, row in rows)
