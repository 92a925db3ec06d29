"""Connections to a sandbox, made ready to be traced."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from innolab import progress
from innolab.errors import LabError
from innolab.servers import snapshots
from innolab.servers.connection import Connection, SqlError
from innolab.servers.public import Server
from innolab.servers.sandbox import Sandbox
from innolab.tools.tracing import stepper
from innolab.tools.tracing.following import Client, Followed, follow
from innolab.workloads import lexer

Sql = str | Sequence[str]
_COMMENTS = rf"(?:[\s(]|{lexer.COMMENT})*+"
_READ = re.compile(rf"{_COMMENTS}SELECT\b(?!.*(?:\bINTO\b|:=|\bGET_LOCK\b))", re.IGNORECASE | re.DOTALL)
_WRITE = re.compile(rf"{_COMMENTS}(?:INSERT|UPDATE|DELETE|REPLACE|WITH)\b", re.IGNORECASE | re.DOTALL)
_CANNOT_ROLL_BACK = """
    SELECT table_name FROM information_schema.tables JOIN information_schema.engines USING (engine)
    WHERE transactions <> 'YES' AND table_schema NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')
"""
_FUNCTIONS = """
    SELECT routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'
"""
_VIEWS = "SELECT table_name FROM information_schema.tables WHERE table_type = 'VIEW' AND table_schema <> 'sys'"


def statements(sql: Sql) -> list[str]:
    listed = list(sql) if isinstance(sql, list | tuple) else [sql]
    if not listed or not all(isinstance(one, str) and one.strip() for one in listed):
        raise LabError(f"A trace needs a statement, or a list of statements, and not {sql!r}.")
    return [str(one) for one in listed]


@contextmanager
def traced(server: Server, *scripts: list[str]) -> Iterator[list[Followed]]:
    """Each script on a new connection of its own."""
    sandbox = getattr(server, "_instance", None)
    if not isinstance(sandbox, Sandbox):
        raise LabError("Only a sandbox can be traced, since tracing makes a thread a thousand times slower.")
    with ExitStack() as stack:
        clients = []
        for script in scripts:
            connection, socket = stack.enter_context(connected(sandbox))
            undoable = _undoable(sandbox.control, script)
            _rehearse(connection, undoable)
            if len(scripts) > 1:
                with _tables_in_use(connection, script):
                    _rehearse(connection, undoable)
            clients.append(Client(socket, [partial(connection.send, sql) for sql in script]))
        assert sandbox.pid
        yield stack.enter_context(follow(sandbox.pid, clients))


@contextmanager
def connected(sandbox: Sandbox) -> Iterator[tuple[Connection, int]]:
    """A new connection that can be followed, and the server's descriptor for it."""
    if problem := stepper.missing():
        raise stepper.cannot_trace(problem)
    if sandbox.variables.get("thread_handling") != "one-thread-per-connection":
        raise LabError("A trace follows a connection's own thread, so it needs the default thread_handling.")
    assert sandbox.pid
    connection, socket = _connect(sandbox, sandbox.pid)
    with connection, ExitStack() as stack:
        stack.push(partial(_end_on_error, sandbox, connection.rows("SELECT CONNECTION_ID()")[0][0]))
        yield connection, socket


def _connect(sandbox: Sandbox, pid: int) -> tuple[Connection, int]:
    for _ in range(10):
        before = _sockets(pid)
        connection = sandbox.connect()
        if len(new := _sockets(pid) - before) == 1:
            return connection, new.pop()[0]
        connection.close()
    raise LabError("Other clients keep connecting to this sandbox, so the traced connection cannot be told apart.")


def _sockets(pid: int) -> set[tuple[int, str]]:
    found = set()
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            found.add((int(descriptor), os.readlink(f"/proc/{pid}/fd/{descriptor}")))
    return {(descriptor, target) for descriptor, target in found if target.startswith("socket:")}


@contextmanager
def _tables_in_use(connection: Connection, script: list[str]) -> Iterator[None]:
    """Has the server open a second copy of the script's tables, as two connections that run at once will need."""
    opened = []
    for table in snapshots.tables(connection):
        if _names(" ".join(script), table[1:-1]):
            with suppress(SqlError):  # its engine has no HANDLER
                connection.rows(f"HANDLER {table} OPEN")
                opened.append(table)
    yield
    for table in opened:
        connection.rows(f"HANDLER {table} CLOSE")


def _names(sql: str, name: str, flags: int = 0) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql, flags))


def _undoable(control: Connection, script: list[str]) -> list[str]:
    """The statements of which a rollback leaves nothing. A SELECT can write too, through a function or a view."""
    usual = [sql for sql in script if _READ.match(sql) or _WRITE.match(sql)]
    if not (lasting := control.rows(_CANNOT_ROLL_BACK)):
        return usual
    functions = control.rows(_FUNCTIONS)
    doors = [name for (name,) in (*functions, *(control.rows(_VIEWS) if functions else ()))]
    safe = [sql for sql in usual if _READ.match(sql) and not any(_names(sql, name, re.IGNORECASE) for name in doors)]
    if safe != usual:
        progress.note(
            f"A rollback does not undo a change to the table {lasting[0][0]}, so statements that may write were not "
            "rehearsed. Their counts include what only a first run costs, such as opening tables."
        )
    return safe


def _rehearse(connection: Connection, script: list[str]) -> None:
    """A first statement also opens tables, reads pages and fills the connection's buffers, which is no usual cost."""
    for _ in range(2):
        connection.rows("BEGIN")
        for sql in script:
            with suppress(SqlError):  # it may need a statement that is not rehearsed; if not, the trace will say
                connection.send(sql)
        connection.rows("ROLLBACK")
    connection.rows("BEGIN")
    connection.rows("COMMIT")


def _end_on_error(sandbox: Sandbox, connection_id: int, error: type[BaseException] | None, *_: object) -> None:
    """A statement whose trace was given up would otherwise run on."""
    if error:
        with suppress(LabError):
            sandbox.control.rows(f"KILL {connection_id}")
