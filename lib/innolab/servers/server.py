"""A running server, as notebooks and probes see it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import sqlalchemy

from innolab.errors import LabError, TrialFailed
from innolab.probes import counters
from innolab.servers.address import Address
from innolab.servers.engines import Engine

DATABASE = "lab"


class SqlError(LabError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"the server answered with error {self.code}: {self.message}"


class Session:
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

    def _rows(self, statement: str) -> list[tuple[Any, ...]]:
        """The cheap form of sql(), for use while load is running."""
        with _explained():
            result = self._connection.exec_driver_sql(statement)
            return list(map(tuple, result)) if result.returns_rows else []

    def close(self) -> None:
        self._connection.invalidate()  # no ROLLBACK first, which a frozen server would never answer
        self._connection.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Server(ABC):
    _engine: Engine
    _control: Session
    _variables: dict[str, str]  # as they were once it had started
    _datadir: Path | None = None
    _session_sql: tuple[str, ...] = ()  # settings that each connection of the load must make for itself
    pid: int | None = None  # None where it runs elsewhere

    def sql(self, statement: str) -> pd.DataFrame:
        """Run a statement on the control connection and return its rows, if it has any."""
        return self._control.sql(statement)

    def counters(self) -> dict[str, float]:
        """The metrics of metrics.csv as they stand now. What this engine lacks is left out."""
        return counters.sample(self)

    @abstractmethod
    def session(self) -> Session:
        """Another connection, to hold a transaction open in."""

    @abstractmethod
    def _address(self, transport: str) -> Address:
        """Where load connects."""

    def _facts(self) -> dict[str, Any]:
        """What the manifest records."""
        return {"version": self._engine.name}

    def _last_words(self) -> str | None:
        """How it died, if it is known to be dead."""
        return None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlalchemy.exc.DBAPIError as error:
        code, message = (*getattr(error.orig, "args", ()), 0, "")[:2]
        if isinstance(code, int) and code and not 2000 <= code < 3000:  # the 2000s are the client's own
            raise SqlError(code, str(message)) from None
        frozen = "timed out" in str(message)
        raise TrialFailed(
            "the server stopped answering" if frozen else f"no connection to the server ({message})"
        ) from None
