"""A table's B-trees, read from its file. The offsets are those of fil0types.h and page0types.h in InnoDB."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from innolab.errors import LabError
from innolab.servers.public import Server

_INDEX_PAGE, _NO_PAGE = 17855, 2**32 - 1
_INFIMUM, _TRAILER = 99, 8  # where the record before the first one is; the bytes at the end of a page
_KEYS_LISTED = 20
_INDEXES = """SELECT i.index_id, i.name, i.page_no, (SELECT c.column_type FROM information_schema.statistics s
    JOIN information_schema.columns c USING (table_schema, table_name, column_name) WHERE s.table_schema = DATABASE()
    AND s.table_name = '{table}' AND s.index_name = i.name AND s.seq_in_index = 1)
FROM information_schema.innodb_indexes i JOIN information_schema.innodb_tables t USING (table_id)
WHERE t.name = CONCAT(DATABASE(), '/{table}') ORDER BY i.index_id"""


class _Page(NamedTuple):
    number: int
    before: int
    after: int
    lsn: int
    index_id: int
    level: int
    records: int
    used: int
    data: bytes


def index_pages(server: Server, table: str) -> pd.DataFrame:
    """A row for each page of each index of a sandbox's table, from the root down, and each level in key order.

    `keys` lists a page's keys if they are few and the index begins with an INT. It needs MySQL 8 or later.
    """
    if server.sql("SHOW TABLES FROM information_schema LIKE 'INNODB_INDEXES'").empty:
        raise LabError("To read a table's pages, the server must be MySQL 8.0 or later.")
    indexes = server.sql(_INDEXES.format(table=table)) if table.isidentifier() else pd.DataFrame()
    if indexes.empty:
        raise LabError(f"This server has no InnoDB table called {table!r}.")
    folder, database, size = server.sql("SELECT @@datadir, DATABASE(), @@innodb_page_size").iloc[0]
    with _written_out(server, table):
        pages = dict(_read(Path(folder, database, f"{table}.ibd"), size))
    rows = [
        {"index": name, **row}
        for index_id, name, root, kind in indexes.itertuples(index=False)
        for row in _tree({n: page for n, page in pages.items() if page.index_id == index_id}, root, kind == "int")
    ]
    return pd.DataFrame(rows)


@contextmanager
def _written_out(server: Server, table: str) -> Iterator[None]:
    server.sql(f"FLUSH TABLES `{table}` FOR EXPORT")
    try:
        yield
    finally:
        server.sql("UNLOCK TABLES")


def _read(file: Path, size: int) -> Iterator[tuple[int, _Page]]:
    whole = file.read_bytes()
    for data in (whole[at : at + size] for at in range(0, len(whole), size)):
        number, before, after, lsn, kind = struct.unpack_from(">3IQH", data, 4)
        slots, heap_top, garbage, records, level, index_id = struct.unpack_from(">2H4xH6xH8xHQ", data, 38)
        if kind == _INDEX_PAGE:
            used = heap_top - garbage + 2 * slots + _TRAILER
            yield number, _Page(number, before, after, lsn, index_id, level, records, used, data)


def _tree(pages: dict[int, _Page], root: int, int_keys: bool) -> Iterator[dict[str, Any]]:
    """Each record above the leaves points to one page below, in order, so the counts alone give the parents."""
    level, parents = [pages[root]], [None]
    while True:
        for position, (page, parent) in enumerate(zip(level, parents, strict=True)):
            listed = int_keys and page.records <= _KEYS_LISTED
            yield {
                **{"level": page.level, "position": position, "page": page.number, "parent": parent},
                **{"records": page.records, "full_pct": round(100 * page.used / len(page.data), 1)},
                "keys": " ".join(_keys(page)) if listed else "",
            }
        if not level[0].level:
            return
        parents = [page.number for page in level for _ in range(page.records)]  # type: ignore[misc]
        firsts = [p for p in pages.values() if p.level == level[0].level - 1 and p.before == _NO_PAGE]
        level = list(_chain(pages, max(firsts, key=lambda page: page.lsn)))  # a freed page keeps its old contents


def _chain(pages: dict[int, _Page], page: _Page) -> Iterator[_Page]:
    yield page
    while page.after != _NO_PAGE:
        yield (page := pages[page.after])


def _keys(page: _Page) -> Iterator[str]:
    at = _INFIMUM
    for _ in range(page.records):
        at += struct.unpack_from(">h", page.data, at - 2)[0]
        lowest = page.data[at - 5] & 0x10  # the first pointer of a level stands for everything below the second
        yield "−∞" if lowest else str(struct.unpack_from(">I", page.data, at)[0] - 2**31)
