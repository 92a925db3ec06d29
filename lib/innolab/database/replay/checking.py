"""One untimed pass over the log, which keeps what each statement did."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from innolab import progress
from innolab.database import contents, gate
from innolab.database.replay import player
from innolab.database.replay.scratch import ScratchFile
from innolab.database.replay.tape import Tape
from innolab.servers.connection import Connection, SqlError
from innolab.servers.sandbox import Sandbox

_MOST_EXPLAINED, _PLANS = 1000, 3  # kinds of statement, and executions of each
_LONGEST_EXPLAINED = 250_000  # characters, which fit the smallest max_allowed_packet
_HAS_PLAN = re.compile(r"[\s(]*(SELECT|WITH|UPDATE|DELETE)\b|(INSERT|REPLACE)\b.*\bSELECT\b", re.IGNORECASE)
# The server's own slow log counts the rows examined just as the user's did. No commit has to reach the disk.
_SETTINGS = (
    *("log_output = 'FILE'", "long_query_time = 0", "min_examined_row_limit = 0", "log_slow_rate_limit = 1"),
    *("log_slow_filter = ''", "slow_query_log = ON", "innodb_flush_log_at_trx_commit = 0", "sync_binlog = 0"),
)


@dataclass(frozen=True)
class Pass:
    file: ScratchFile
    messages: dict[tuple[str, int], dict[int, str]]  # by error or warning and statement, then by code
    plans: dict[int, gate.Plan]  # by statement
    tables: contents.Digests
    rows_examined: np.ndarray | None  # by step

    def outcomes(self) -> np.ndarray:
        return self.file.mapped(player.OUTCOME)


def run(tape: Tape, server: Sandbox, doing: str, like: Pass | None = None) -> Pass:
    """The first pass also counts the rows examined. The later ones are `like` it."""
    with progress.task(doing) as show, server.connect() as session:
        session.lift_limits()
        plans = _plans(tape, server)
        session.rows(f"SET GLOBAL slow_query_log_file = '{_sql(str(server.folder))}/slow.log'")
        for setting in _SETTINGS:
            with suppress(SqlError):  # this engine lacks it
                session.rows(f"SET GLOBAL {setting}")
        if like:  # so that a statement which reads these settings finds them alike
            session.rows("SET GLOBAL log_output = 'NONE'")
        with player.in_order(tape, server, "check") as playing:
            while playing.position < len(tape):
                playing.play(seconds=2)
                show(f"{doing}: {playing.position:,} of {len(tape):,} statements")
        show(f"{doing}: reading the tables")
        tables = contents.digests(session, like.tables if like else None)
    examined = None if like else _rows_examined(server, len(tape))
    return Pass(playing.file, _messages(tape, playing.messages), plans, tables, examined)


def _sql(text: str) -> str:
    return text.replace("\\", "\\\\").replace("'", "''")


def _messages(tape: Tape, raw: Sequence[tuple[str, int, int, str]]) -> dict[tuple[str, int], dict[int, str]]:
    found: dict[tuple[str, int], dict[int, str]] = {}
    statements = tape.steps()["statement"]
    for kind, step, code, text in raw:
        if code not in (by_code := found.setdefault((kind, int(statements[step])), {})):
            by_code[code] = (gate.error if kind == "error" else gate.warning)(code, text, *tape.texts([step]))
    return found


def _plans(tape: Tape, server: Sandbox) -> dict[int, gate.Plan]:
    """The usual plan of each of the costliest statements, on the data as the dump has it."""
    numbers = np.array(tape.steps()["statement"])
    cost = np.bincount(numbers, np.nan_to_num(tape.said()["seconds"], nan=1), len(tape.statements))
    explained = [one.number for one in tape.statements if _HAS_PLAN.match(one.text) and cost[one.number]]
    plans = {}
    with Connection(server.address("socket"), timeout=3600) as session:
        with suppress(SqlError):
            session.rows("SET explain_format = TRADITIONAL")
        for number in sorted(explained, key=lambda number: -cost[number])[:_MOST_EXPLAINED]:
            steps = np.flatnonzero(numbers == number)
            spread = steps[np.unique(np.linspace(0, len(steps) - 1, _PLANS, dtype=int))]
            texts = [sql for sql in tape.texts(spread) if len(sql) < _LONGEST_EXPLAINED]
            if seen := [plan for sql in texts if (plan := _explain(session, sql))[0]]:
                usual = Counter(shape for shape, _ in seen).most_common(1)[0][0]
                plans[number] = next(plan for plan in seen if plan[0] == usual)
    return plans


def _explain(session: Connection, sql: str) -> gate.Plan:
    try:
        with session.cursor() as cursor:
            cursor.execute(f"EXPLAIN {sql}".encode(errors="surrogateescape"))
            columns = [column[0] for column in cursor.description]
            return gate.plan(dict(zip(columns, row, strict=True)) for row in cursor)
    except SqlError:  # it needs its session's temporary table, or the engine explains only SELECT
        return (), ""


def _rows_examined(server: Sandbox, count: int) -> np.ndarray:
    examined, last = np.full(count, np.nan, "f4"), np.nan
    with (server.folder / "slow.log").open("rb") as log:
        for line in log:
            if line.startswith(b"# Query_time") and (found := re.search(rb"Rows_examined: (\d+)", line)):
                last = int(found[1])
            elif line.startswith(b"/*step ") and (found := re.match(rb"/\*step (\d+)\*/", line)):
                examined[min(int(found[1]), count - 1)] = last
    return examined
