"""The lab's schema on an existing server, and the table in it that marks it and lists what must be put back.

A global variable's old value is committed to that table before the variable changes. Whoever claims the schema next
puts it back, be that the end of the trial, the guard of a process that was killed, or a later start.
"""

import pickle
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from subprocess import DEVNULL, PIPE, Popen

from innolab import processes, sizes
from innolab.errors import LabError
from innolab.servers import dialect
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError

TABLE = "_innolab"
_MARK = "innolab made this schema and may empty it"
_GUARD = "import pickle, sys; function, address = pickle.loads(sys.stdin.buffer.read()); function(address)"


class Ledger:
    def __init__(self, session: Connection) -> None:
        self.session = session
        self.put_back: list[str] = []

    def variables(self) -> dict[str, str]:
        return dict(self.session.rows("SHOW GLOBAL VARIABLES"))

    def data(self) -> str | None:
        """The fingerprint of the data set that the schema holds unchanged, if it holds one."""
        return next((row[0] for row in self.session.rows(f"SELECT became FROM {TABLE} WHERE kind = 'data'")), None)

    def note_data(self, fingerprint: str | None) -> None:
        self._write("data", "", None, fingerprint)

    def set_globals(self, settings: Mapping[str, str]) -> None:
        before = self.variables()
        for name in settings:
            self._write("global", name, before[name], None)
        families = tuple(name.partition("_")[0] for name in settings)
        try:
            self._assign(settings)
        finally:
            # One variable can drag another along, as innodb_max_dirty_pages_pct does its low-water mark.
            for name, value in self.variables().items():
                if name in settings or (name.startswith(families) and value != before.get(name, value)):
                    self._write("global", name, before[name], value)

    def restore(self) -> None:
        """A variable that someone else has changed since, by hand or by a restart, is theirs and is left alone."""
        if not (rows := self.session.rows(f"SELECT name, was, became FROM {TABLE} WHERE kind = 'global'")):
            return
        self._await_resize()
        now = self.variables()
        owed = {name: was for name, was, became in rows if now.get(name, was) != was and became in (None, now[name])}
        try:
            for name, was in owed.items():
                self._write("global", name, was, None)  # it stays ours, should this be cut short too
            self._assign(owed)
        except SqlError as error:
            raise LabError(f"The lab cannot put back what it changed: {error}. Run: {statements(owed)}") from None
        now = self.variables()
        if stuck := {name: was for name, was in owed.items() if now[name] != was}:
            raise LabError(f"The server did not take its old values back. Run: {statements(stuck)}")
        self.session.rows(f"DELETE FROM {TABLE} WHERE kind = 'global'")
        self.put_back = list(owed)

    def _assign(self, settings: Mapping[str, str]) -> None:
        """In two rounds, because one variable may cap another that comes before it."""
        for _ in range(2):
            for name, value in settings.items():
                if dialect.normal(self.variables()[name]) != dialect.normal(value):
                    self.session.rows(assignment("GLOBAL", name, value))
                    self._await_resize()

    def _await_resize(self) -> None:
        """The buffer pool changes size in the background, and refuses another size until it is done."""
        deadline = time.monotonic() + 10 * processes.patience()
        while rows := self.session.rows("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_resize_status'"):
            if re.search(r"^$|complete|resized|did not change|fail", rows[0][1], re.IGNORECASE):
                return
            if time.monotonic() > deadline:
                raise LabError(
                    f"The buffer pool is still being resized ({rows[0][1]}). Run this again when it is done."
                )
            time.sleep(0.05)

    def _write(self, *row: str | None) -> None:
        values = ", ".join("NULL" if value is None else f"X'{value.encode().hex()}'" for value in row)
        self.session.rows(f"REPLACE INTO {TABLE} VALUES ({values})")


@contextmanager
def claimed(address: Address) -> Iterator[Ledger]:
    """The schema, made if need be, with no other lab on the server and with nothing left to put back."""
    with Connection(replace(address, database=None)) as session:
        session.lift_limits()  # the lock lasts as long as this connection
        if not session.rows("SELECT GET_LOCK('innolab', 10)")[0][0]:
            holder = session.rows("SELECT IS_USED_LOCK('innolab')")[0][0]
            raise LabError(f"Another innolab run is using this server, on connection {holder}. Wait for it to end.")
        _enter(session, str(address.database))
        ledger = Ledger(session)
        ledger.restore()
        yield ledger


def settle(address: Address) -> None:
    with claimed(address):
        pass


@contextmanager
def guarded(address: Address) -> Iterator[None]:
    """A process that outlives this one by a moment: when its input closes, it puts the variables back."""
    command = [sys.executable, "-P", "-c", _GUARD]
    guard = Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    assert guard.stdin
    guard.stdin.write(pickle.dumps((settle, address)))
    guard.stdin.flush()
    try:
        yield
    except KeyboardInterrupt:
        guard.stdin.close()  # a second Ctrl-C may have cut our own attempt short
        raise
    finally:
        if not guard.stdin.closed:
            processes.kill(guard)


def assignment(scope: str, name: str, value: str) -> str:
    if not re.fullmatch(r"\w+", name) or re.search(r"['\\]", value):
        raise LabError(f"{name} cannot be set to {value!r}.")
    literal = value if re.fullmatch(r"-?\d*\.?\d+", value) else f"'{value}'"
    return f"SET {scope} {name} = {sizes.parse(value) if sizes.has_unit(value) else literal}"


def statements(settings: Mapping[str, str]) -> str:
    return " ".join(f"{assignment('GLOBAL', name, value)};" for name, value in settings.items())


def _enter(session: Connection, schema: str) -> None:
    marked = session.rows(
        f"SELECT 1 FROM information_schema.tables WHERE table_schema = '{schema}' AND table_name = '{TABLE}' "
        f"AND table_comment = '{_MARK}'"
    )
    if not marked:
        try:
            session.rows(f"CREATE DATABASE `{schema}`")
            session.rows(
                f"CREATE TABLE `{schema}`.{TABLE} (kind VARCHAR(16), name VARCHAR(64), was TEXT, became TEXT, "
                f"PRIMARY KEY (kind, name)) ENGINE = InnoDB COMMENT = '{_MARK}'"
            )
        except SqlError as error:
            if error.code == 1007:
                raise LabError(
                    f"The schema {schema} exists and the lab did not make it, so it is left alone. "
                    "End the URL with the name of a schema that does not exist yet."
                ) from None
            raise LabError(
                f"The lab cannot make its schema {schema}: {error}. "
                f"It needs a server that takes writes, and GRANT ALL ON {schema}.* for its account."
            ) from None
    session.rows(f"USE `{schema}`")
