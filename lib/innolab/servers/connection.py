"""A connection for control and sampling, whose errors are fit to show."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import pymysql
import sqlalchemy

from innolab.errors import LabError, TrialFailed
from innolab.servers.address import Address

_NO_LIMITS = (
    *("max_execution_time = 0", "max_statement_time = 0", "sql_big_selects = 1", "sql_safe_updates = 0"),
    *(f"sql_select_limit = {2**64 - 1}", "wait_timeout = 604800"),
)


class SqlError(LabError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"the server answered with error {self.code}: {self.message}"


class Connection:
    """One connection, in autocommit until it is sent BEGIN."""

    def __init__(self, address: Address, timeout: float | None = None) -> None:
        with _explained():
            self._connection = address.engine(timeout).connect()

    def sql(self, statement: str) -> pd.DataFrame:
        """Run a statement and return its rows, if it has any."""
        with _explained():
            result = self._connection.exec_driver_sql(statement)
            if not result.returns_rows:
                return pd.DataFrame()
            return pd.DataFrame.from_records(map(tuple, result), columns=list(result.keys()), coerce_float=True)

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        """The cheap form of sql(), for use while load is running."""
        with _explained():
            result = self._connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else []

    def send(self, statement: str) -> None:
        """Run a statement whose surrogate escapes stand for raw bytes. Its answer, in any character set, is dropped."""
        raw: Any = self._connection.connection.driver_connection
        encoding, raw.encoding = raw.encoding, "latin-1"  # which decodes any bytes
        try:
            with _explained(), raw.cursor() as cursor:
                cursor.execute(statement.encode(errors="surrogateescape"))
        finally:
            raw.encoding = encoding

    def lift_limits(self) -> None:
        """For the lab's own statements, which the limits that a user is trying out must not stop."""
        for setting in _NO_LIMITS:
            with suppress(SqlError):  # this engine lacks it
                self.rows(f"SET SESSION {setting}")

    def close(self) -> None:
        self._connection.invalidate()  # no ROLLBACK first, which a frozen server would never answer
        self._connection.close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.DBAPIError, pymysql.Error) as error:
        code, message = (*getattr(getattr(error, "orig", error), "args", ()), 0, "")[:2]
        if isinstance(code, int) and code and not 2000 <= code < 3000:  # the 2000s are the client's own
            raise SqlError(code, str(message)) from None
        frozen = "timed out" in str(message)
        raise TrialFailed(
            "the server stopped answering" if frozen else f"no connection to the server ({message})"
        ) from None
