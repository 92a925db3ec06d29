"""One untimed pass over the log, which keeps what each statement did."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from innolab import progress
from innolab.servers import schemas
from innolab.servers.connection import Connection, SqlError
from innolab.servers.sandbox import Sandbox
from innolab.tools.database import contents, definitions, gate
from innolab.tools.database.replay import player
from innolab.tools.database.replay.scratch import ScratchFile
from innolab.tools.database.replay.tape import Tape
from innolab.workloads import lexer, values

_MOST_EXPLAINED, _PLANS = 1000, 3  # kinds of statement, and executions of each
_LONGEST_EXPLAINED = 250_000  # characters, which fit the smallest max_allowed_packet
_HAS_PLAN = re.compile(r"[\s(]*(SELECT|WITH|UPDATE|DELETE)\b|(INSERT|REPLACE)\b.*\bSELECT\b", re.IGNORECASE)
# The server's own slow log counts the rows examined just as the user's did.
_LOGGING = (
    *("log_output = 'FILE'", "long_query_time = 0", "min_examined_row_limit = 0", "log_slow_rate_limit = 1"),
    *("log_slow_filter = ''", "slow_query_log = ON"),
)
Pace = Callable[[player.InOrder], int]  # asked before each stretch, it gives the step before which that ends
_FAMILIES = {"n": "a number", "d": "a time", "t": "text"}


@dataclass(frozen=True)
class Column:
    """Of a result. An expression is its own name, with its values, so only `shown` may be stored or printed."""

    name: str = field(repr=False)
    shown: str
    family: str

    def described(self, with_family: bool) -> str:
        return f"{self.shown} ({self.family})" if with_family else self.shown


@dataclass
class Pass:
    tape: Tape
    file: ScratchFile
    sums_file: ScratchFile
    plans: dict[int, gate.Plan]  # by statement, as are the errors, the warnings and the columns
    schema: definitions.Definitions
    sorts_groups: bool  # as MariaDB does, and MySQL did before 8.0
    tables: contents.Contents
    rows_examined: np.ndarray  # by step
    errors: dict[int, dict[int, str]] = field(default_factory=dict)  # then by code
    warnings: dict[int, dict[int, str]] = field(default_factory=dict)
    columns: dict[int, list[Column]] = field(default_factory=dict)

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.file.mapped(player.OUTCOME)

    def release(self) -> None:
        """Give back the memory of the outcomes, which their file keeps."""
        vars(self).pop("outcomes", None)

    def was_cut_short(self) -> bool:
        """Whether a statement had to be stopped."""
        return any(player.STOPPED in codes for codes in self.errors.values())

    def text(self, step: int) -> str:
        return self.tape.texts([step])[0]

    def sends_bytes(self, steps: np.ndarray) -> bool:
        return any(re.search("[\udc80-\udcff]", sql) for sql in self.tape.texts(steps[:100]))

    def error(self, statement: int, code: int) -> str:
        return self.errors.get(statement, {}).get(code, f"error {code}: the server closed the connection")

    def column_sums(self, steps: np.ndarray, column: int) -> np.ndarray:
        """For each step, a digest of that column's values in any order."""
        has, sums = self.outcomes["columns"][steps] > column, np.zeros(len(steps), np.uint32)
        if has.any():
            sums[has] = self.sums_file.mapped(sums.dtype)[self.outcomes["sums_at"][steps[has]].astype(int) + column]
        return sums


def run(tape: Tape, server: Sandbox, doing: str, first: Pass | None = None, pace: Pace | None = None) -> Pass:
    """`first` is the pass without the change, if that has ended."""
    with server.connect() as session:
        session.lift_limits()
        plans, schema = _plans(tape, server), definitions.read(session)
        session.rows(f"SET GLOBAL slow_query_log_file = {values.literal(str(server.folder / 'slow.log'))}")
        for setting in _LOGGING:
            with suppress(SqlError):  # this engine lacks it
                session.rows(f"SET GLOBAL {setting}")
        server.skip_syncs()
        playing = play(tape, server, doing, len(tape), first, pace)
        tables = contents.Contents(contents.digests(session))
        sorts_groups = _sorts_groups(session)
    examined = _rows_examined(server, len(tape))
    done = Pass(tape, playing.file, playing.sums_file, plans, schema, sorts_groups, tables, examined)
    _note(done, playing.messages)
    return done


def varying_cells(server: Sandbox, first: Pass, again: Pass) -> contents.Cells:
    """What the server now holds in the columns that the two passes without the change filled differently."""
    with server.connect() as session:
        return contents.cells(
            session, contents.varying(first.tables.digests, again.tables.digests), first.tables.digests
        )


def make_comparable(done: Pass, server: Sandbox, first: Pass, again: Pass) -> None:
    """While its server is up: know its rows by the keys that `first` did, and keep the columns that vary anyway."""
    digests, like = done.tables.digests, first.tables.digests
    if any(_keys(digests[table]) != _keys(like[table]) for table in digests.keys() & like.keys()):
        with server.connect() as session:
            digests = contents.digests(session, like)
    done.tables = contents.Contents(digests, varying_cells(server, first, again))


def _keys(aspects: Iterable[tuple[str, str]]) -> list[str]:
    return [column for aspect, column in aspects if aspect == "key"]


def play(
    tape: Tape, server: Sandbox, doing: str, end: int, like: Pass | None, pace: Pace | None = None
) -> player.InOrder:
    """Each step is expected to take about as long as it did in `like`, or else in the log."""
    expected_s = like.file.mapped(player.OUTCOME)["ms"] / 1000 if like else tape.said()["seconds"]
    spent = np.cumsum(np.nan_to_num(expected_s[:end]) + 1e-4, dtype=np.float32)
    with progress.steps(doing, spent[-1]) as advance, player.in_order(tape, server, "check", expected_s) as playing:
        while playing.position < end:
            playing.play(pace(playing) if pace else end, seconds=1)
            advance(spent[playing.position - 1])
    return playing


def _sorts_groups(session: Connection) -> bool:
    try:
        return bool(session.rows("SELECT 1 FROM (SELECT 1 AS n) t GROUP BY n ASC"))
    except SqlError:
        return False


def _note(done: Pass, messages: Sequence[player.Message]) -> None:
    numbers = done.tape.steps()["statement"]
    for kind, step, code, text in messages:
        number = int(numbers[step])
        if kind == "column":
            if code == len(columns := done.columns.setdefault(number, [])):
                columns.append(_column(text, code, done.tape.statements[number].text))
        elif code not in (known := (done.errors if kind == "error" else done.warnings).setdefault(number, {})):
            discreet = gate.error if kind == "error" else gate.warning
            known[code] = text if code == player.STOPPED else discreet(code, text, done.text(step))
            shown = done.tape.statements[number].text
            known[code] += schemas.blamed(code, known[code], shown, done.tape.databases.names)


def _column(told: str, place: int, statement: str) -> Column:
    """A name is shown if it is that of a table's column, or stands in the statement outside its values."""
    family, is_the_tables, name = _FAMILIES[told[0]], told[1] == "\1", told[2:]
    in_statement = re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", statement, re.IGNORECASE)
    is_safe = (is_the_tables and re.fullmatch(lexer.WORD, name)) or (name and in_statement)
    return Column(name, name if is_safe else f"number {place + 1}", family)


def _plans(tape: Tape, server: Sandbox) -> dict[int, gate.Plan]:
    """The usual plan of each of the costliest statements, on the data as the dump has it."""
    numbers = np.array(tape.steps()["statement"])
    cost = np.bincount(numbers, np.nan_to_num(tape.said()["seconds"], nan=1), len(tape.statements))
    explained = [one.number for one in tape.statements if _HAS_PLAN.match(one.text) and cost[one.number]]
    plans = {}
    explained = sorted(explained, key=lambda number: -cost[number])[:_MOST_EXPLAINED]
    doing = progress.steps("Reading the plans", len(explained))
    with doing as advance, Connection(server.address("socket"), timeout=3600) as session:
        with suppress(SqlError):
            session.rows("SET explain_format = TRADITIONAL")
        for done, number in enumerate(explained):
            advance(done)
            steps = np.flatnonzero(numbers == number)
            spread = steps[np.unique(np.linspace(0, len(steps) - 1, _PLANS, dtype=int))]
            texts = [sql for sql in tape.texts(spread) if len(sql) < _LONGEST_EXPLAINED]
            if seen := [plan for sql in texts if (plan := _explain(session, sql, tape.statements[number].database))[0]]:
                usual = Counter(shape for shape, _ in seen).most_common(1)[0][0]
                plans[number] = next(plan for plan in seen if plan[0] == usual)
    return plans


def _explain(session: Connection, sql: str, database: str) -> gate.Plan:
    try:
        schemas.use(session, database)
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
