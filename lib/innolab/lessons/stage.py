"""Several connections that take their turns as a script says, with whoever has to wait left waiting."""

import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

import pandas as pd

from innolab import processes
from innolab.errors import LabError, TrialFailed
from innolab.servers.connection import SqlError
from innolab.servers.public import Server, Session

_ERRORS = {1205: "lock wait timeout", 1213: "deadlock: rolled back"}
_WAITS = """SELECT requesting_thread_id, blocking_thread_id FROM performance_schema.data_lock_waits UNION
SELECT owner_thread_id, 0 FROM performance_schema.metadata_locks WHERE lock_status = 'PENDING'"""
_WRITERS = "SELECT DISTINCT thread_id, engine_transaction_id FROM performance_schema.data_locks WHERE lock_mode = 'IX'"
_LOCKS = """SELECT thread_id, lock_data, lock_mode, lock_status FROM performance_schema.data_locks
WHERE lock_type = 'RECORD' AND object_schema = DATABASE() AND object_name = '{table}' AND index_name = '{index}'"""
_COLUMNS = """SELECT column_name FROM information_schema.statistics WHERE table_schema = DATABASE()
AND table_name = '{table}' AND index_name IN ('{index}', 'PRIMARY') ORDER BY index_name = 'PRIMARY', seq_in_index"""


@dataclass
class _Actor:
    session: Session
    connection: int
    thread: int
    worker: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))


class Stage:
    """A context manager, whose connections are made as the scripts name them. It needs MySQL 8 or later."""

    def __init__(self, server: Server, isolation: str = "REPEATABLE READ") -> None:
        self._server, self._isolation = server, isolation
        self._actors: dict[str, _Actor] = {}
        self._pending: list[tuple[str, Future[dict[str, str]], dict[str, Any]]] = []
        self._rows: list[dict[str, Any]] = []
        if server.sql("SHOW TABLES FROM performance_schema LIKE 'data_locks'").empty:
            raise LabError("A timeline reads performance_schema.data_locks, so it needs MySQL 8.0 or later.")

    @staticmethod
    def steps(script: str) -> list[tuple[str, str]]:
        """Each line of the form `NAME: statement`, as a pair. Empty lines and those that begin with # are skipped."""
        found = []
        for number, line in enumerate(map(str.strip, script.strip().splitlines()), 1):
            if parts := re.fullmatch(r"(\w+)\s*:\s*(\S.*?)[\s;]*", line):
                found.append((parts[1], parts[2]))
            elif line and not line.startswith("#"):
                raise LabError(f"Line {number} of the steps is not of the form `NAME: statement`: {line}")
        if not found:
            raise LabError("There are no steps. Write one on each line, as in `A: BEGIN`.")
        return found

    def play(self, script: str, watch: str = "") -> pd.DataFrame:
        """Run the steps, and return all so far. A step for a connection that is waiting runs once that is free again.

        `ended` is the step during which one finished, and `waited_for` who held it up. After each step, the other
        columns have the id of its transaction, the ids of all open writers, the next id to be given out, and
        the `newest` result of the query `watch`, committed or not.
        """
        for who, sql in self.steps(script):
            actor = self._actors.get(who) or self._actors.setdefault(who, self._connect())
            row = {"step": len(self._rows) + 1, "who": who, "sql": sql, "result": "", "error": "", "ended": None}
            self._rows.append(row := row | {"waited_for": ""})
            self._pending.append((who, actor.worker.submit(_run, actor.session, sql), row))
            self._settle()
            row |= self._transactions(actor) | ({"newest": _in_words(self._uncommitted(watch))} if watch else {})
        return pd.DataFrame(self._rows).astype({"ended": float, "trx_id": float})

    def locks(self, table: str, index: str = "PRIMARY") -> pd.DataFrame:
        """The row locks on an index as they stand, with a row too for each of its keys that has none."""
        names = {"table": table, "index": index}
        columns = ", ".join(dict.fromkeys(self._server.sql(_COLUMNS.format(**names)).iloc[:, 0]))
        rows = self._uncommitted(f"SELECT {columns} FROM {table} ORDER BY {columns}").astype(object)
        keys = [", ".join(map(repr, row)) for row in rows.itertuples(index=False)] + ["supremum pseudo-record"]
        held = self._server.sql(_LOCKS.format(**names)).set_axis(["who", "key", "mode", "status"], axis=1)
        held["who"] = held["who"].map(self._names())
        return pd.DataFrame({"position": range(len(keys)), "key": keys}).merge(held.astype(object), how="left")

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self._actors.values():
            actor.worker.shutdown(wait=False, cancel_futures=True)
        for who in {who for who, _, _ in self._pending}:
            with suppress(SqlError):  # a step has closed it already
                self._server.sql(f"KILL {self._actors[who].connection}")
        for actor in self._actors.values():
            actor.worker.shutdown()
            actor.session.close()

    def _connect(self) -> _Actor:
        session = self._server.session()
        session.sql(f"SET SESSION TRANSACTION ISOLATION LEVEL {self._isolation}")
        connection, thread = map(int, session.sql("SELECT CONNECTION_ID(), PS_CURRENT_THREAD_ID()").iloc[0])
        return _Actor(session, connection, thread)

    def _names(self) -> dict[int, str]:
        return {actor.thread: who for who, actor in self._actors.items()}

    def _settle(self) -> None:
        """Until every step is done or waits for a lock, and the server has broken any deadlock."""
        deadline, names = time.monotonic() + processes.patience(), self._names()
        while time.monotonic() < deadline:
            time.sleep(0.005)
            for _, future, row in (one for one in self._pending if one[1].done()):
                row |= future.result() | {"ended": len(self._rows)}
            self._pending = [one for one in self._pending if one[2]["ended"] is None]
            waits: dict[str, set[str]] = {}
            for waiter, holder in self._server.sql(_WAITS).itertuples(index=False) if self._pending else ():
                waits.setdefault(names.get(waiter, ""), set()).add(names.get(holder, "a table's lock"))
            if all(who in waits and not future.done() for who, future, _ in self._pending) and _has_no_cycle(waits):
                for who, future, row in self._pending:
                    row["waited_for"] = row["waited_for"] or ", ".join(sorted(waits[who])) * future.running()
                return
        raise LabError(f"Step {len(self._rows)} has neither finished nor waited for a lock: {self._rows[-1]['sql']}")

    def _transactions(self, actor: _Actor) -> dict[str, Any]:
        writers = dict(self._server.sql(_WRITERS).itertuples(index=False))
        (counter,) = re.findall(r"Trx id counter (\d+)", self._server.sql("SHOW ENGINE INNODB STATUS").iloc[0, 2])
        open_ids = " ".join(map(str, sorted(writers.values())))
        return {"trx_id": writers.get(actor.thread), "open_ids": f"[{open_ids}]", "next_id": int(counter)}

    def _uncommitted(self, query: str) -> pd.DataFrame:
        self._server.sql("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        return self._server.sql(query)


def _run(session: Session, sql: str) -> dict[str, str]:
    try:
        return {"result": f"→ {_in_words(rows)}" if len((rows := session.sql(sql)).columns) else ""}
    except SqlError as error:
        return {"error": _ERRORS.get(error.code, f"error {error.code}: {error.message}")}
    except TrialFailed:
        return {"error": "the connection was closed"}


def _in_words(rows: pd.DataFrame) -> str:
    cells = ([f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows.to_numpy(object))
    return "; ".join(map(", ".join, cells)) or "no rows"


def _has_no_cycle(waits: dict[str, set[str]]) -> bool:
    try:
        TopologicalSorter(waits).prepare()
    except CycleError:
        return False
    return True
