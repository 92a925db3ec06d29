"""A connection that gives each value as the server's own text, as the mysql client would show it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

from innolab.servers.connection import explained
from innolab.servers.public import Server
from innolab.workloads import lexer

LOCK_WAIT_TIMEOUT = 1205


class Client:
    def __init__(self, server: Server) -> None:
        self._pooled = server.engine.raw_connection()
        self._raw = cast(Any, self._pooled.driver_connection)
        self._raw.decoders = {}

    def result(self, statement: str) -> list[tuple[Any, ...]] | None:
        """The rows, or None from a statement that has no result."""
        with explained():
            cursor = self._raw.cursor()
            cursor.execute(statement)
            rows = list(cursor) if cursor.description else None
            cursor.close()
        return rows

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        return self.result(statement) or []

    def close(self) -> None:
        self._pooled.invalidate()  # no ROLLBACK first, which fails if Stop came in the middle of a reply


@contextmanager
def onlooker(server: Server) -> Iterator[Client]:
    """For the lab's own questions, which must never queue for long behind a student's locks."""
    with closing(Client(server)) as client:
        client.rows("SET lock_wait_timeout = 1, sql_mode = '', max_sort_length = 16384, sort_buffer_size = 4194304")
        client.rows("SET optimizer_switch = 'use_invisible_indexes=on'")
        yield client


def quoted(text: str) -> str:
    """As a string in SQL."""
    escapes = {"'": "''", "\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\0": r"\0"}
    return "'" + "".join(escapes.get(letter, letter) for letter in text) + "'"


def named(*parts: str) -> str:
    """As a name in SQL."""
    return ".".join(map(lexer.quoted, parts))
