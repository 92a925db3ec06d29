"""Put logged statements back into their transactions, and keep a sample of each kind's values."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import NamedTuple

from innolab.tools.database.querylog import sessions
from innolab.tools.database.querylog.coverage import THRESHOLD_S
from innolab.tools.database.querylog.events import RESTART, Event, logged
from innolab.tools.database.querylog.patterns import Pattern, Patterns
from innolab.workloads.lexer import LITERAL, STRING

MOST_ROWS = 50_000  # of values for one script
_ALWAYS_LOGGED_S = 1  # Percona Server samples only what is faster
_LONGEST = 200  # statements in a transaction
_MOST_SHAPES, _MOST_CONNECTIONS = 20_000, 50_000
_ROOM_FOR_ROWS, _ROOM_FOR_OPEN = 120 << 20, 60 << 20
_CELL_BYTES = 60

_AWKWARD = re.compile("[\0-\x1f\udc80-\udcff]")
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "Z": "\x1a", "%": "\\%", "_": "\\_"}


class _Statement(NamedTuple):
    pattern: Pattern
    values: tuple[str, ...]
    seconds: float
    weight: float
    database: str
    figures: str  # its rows sent, examined and changed
    settings: tuple[str, ...]  # the SET statements that its connection had run
    obstacle: str
    variables: tuple["_Statement", ...]  # the statements that set the user variables which it reads


@dataclass
class Shape:
    """The transactions that ran the same statements in the same order."""

    count: int = 0
    weight: float = 0  # the count before the log's sampling
    seconds: float = 0  # likewise
    rows: list[str] = field(default_factory=list)  # one transaction's values and figures, with tabs between them


@dataclass
class _Connection:
    # "unknown" until it shows otherwise: the log may have begun after it turned autocommit off. "seems manual" once
    # it has committed with no BEGIN.
    mode: str = "unknown"
    begun: bool = False
    held: list[_Statement] = field(default_factory=list)
    size: int = 0
    session: sessions.Session = field(default_factory=sessions.Session)
    variables: dict[str, _Statement] = field(default_factory=dict)  # those that were set to constants


class Collector:
    def __init__(self) -> None:
        self.patterns = Patterns()
        self.shapes: dict[tuple[str, tuple[str, ...], tuple[Pattern, ...]], Shape] = {}  # by database and settings too
        self.databases: Counter[str] = Counter()
        self.seconds, self.fastest_s, self.unconnected, self.rates = 0.0, float("inf"), 0, set[int]()
        self.too_long = 0  # transactions that were taken apart
        self._connections: dict[int, _Connection] = {}
        self._random, self._most_rows, self._rows_size, self._open_size, self._commits = Random(1), MOST_ROWS, 0, 0, 0

    def add(self, events: Iterable[Event]) -> None:
        split, connections = self.patterns.split, self._connections
        for number, database, sql, seconds, weight, unusable, header in sessions.counted_once(events):
            if sql == RESTART:
                self.finish()
                continue
            pattern, values, broken, share = split(sql)
            pattern.tally.count += 1
            if seconds >= 0:
                pattern.tally.seconds += seconds
                self.fastest_s = seconds if seconds < self.fastest_s else self.fastest_s
            if weight > 1:
                self.rates.add(weight)
                weight = weight if seconds < _ALWAYS_LOGGED_S else 1
            seconds = seconds * weight if seconds > 0 else 0
            self.seconds += seconds
            connection = connections.get(number) or self._connect(number)
            if why := pattern.why or unusable or broken:
                pattern.tally.left_out[why] += 1
                if number and not unusable:
                    connection.session.follow(sql)
                if number and pattern.kind in ("quit", "autocommit"):
                    self._session(number, sql, pattern.kind)
                continue
            session, said = connection.session, logged(header)
            if pattern.reads_clock and said.timestamp:
                pattern, values, _, _ = split(sessions.at_logged_time(sql, said.timestamp), pattern.tally)
            statement = _Statement(
                *(pattern, values, seconds, weight / share, database),
                figures=f"{said.rows_sent:g} {said.rows_examined:g} {said.rows_changed * share:g}",
                settings=tuple(session.settings.values()),
                obstacle=session.obstacle(sql),
                variables=tuple(filter(None, map(connection.variables.get, sorted(pattern.needs)))),
            )
            if not number:
                self.unconnected += 1
                self._singly([statement])
                continue
            if session.next_is_special:
                session.next_is_special = False
                statement = statement._replace(obstacle="its transaction has an isolation level of its own")
            for name in pattern.sets:
                connection.variables.pop(name, None)
                if pattern.kind == "inner" and not pattern.needs and "(" not in "".join(pattern.texts):
                    connection.variables[name] = statement
            self._follow(connection, statement, len(sql))

    def finish(self) -> None:
        self._close(list(self._connections))

    def _has_threshold(self) -> bool:
        return THRESHOLD_S <= self.fastest_s < float("inf")

    def _connect(self, number: int) -> _Connection:
        if len(self._connections) >= _MOST_CONNECTIONS:
            self._close(list(islice(self._connections, _MOST_CONNECTIONS // 2)))
        return self._connections.setdefault(number, _Connection())

    def _session(self, number: int, sql: str, kind: str) -> None:
        if kind == "quit":
            return self._close([number] if number in self._connections else [])
        connection = self._connections.get(number) or self._connect(number)
        manual = bool(re.search(r"autocommit\s*=\s*'?(0|off|false)", sql, re.IGNORECASE))
        if connection.held and (connection.begun or connection.mode == "manual"):
            if not manual:
                self._keep(self._release(connection))  # turning autocommit on commits
        else:
            self._singly(self._release(connection))
        connection.mode = "manual" if manual else "automatic"

    def _follow(self, connection: _Connection, statement: _Statement, size: int) -> None:
        kind = statement[0].kind
        if kind == "begin":
            self._abandon(connection)
            connection.begun, connection.mode = True, "manual" if connection.mode == "manual" else "automatic"
        elif kind == "end":
            return self._end(connection, statement)
        elif connection.mode == "automatic" and not connection.begun:
            return self._singly([statement])
        connection.held.append(statement)
        size += 200 + _CELL_BYTES * len(statement[1])
        connection.size, self._open_size = connection.size + size, self._open_size + size
        if len(connection.held) > _LONGEST:
            self._take_apart(connection)
            connection.mode = "automatic" if connection.mode == "unknown" else connection.mode
        elif self._open_size > _ROOM_FOR_OPEN:
            for other in self._connections.values():
                self._take_apart(other)

    def _take_apart(self, connection: _Connection) -> None:
        self.too_long += bool(connection.held) and (connection.begun or connection.mode == "manual")
        self._singly(self._release(connection))

    def _end(self, connection: _Connection, statement: _Statement) -> None:
        self._commits += 1
        certain, first = connection.begun or connection.mode == "manual", connection.mode == "unknown"
        statements = [*self._release(connection), statement]
        # A connection pool sends ROLLBACK in autocommit too, so only a COMMIT is a sign that it is off.
        resets = first and statement[0].texts[0].upper().startswith("ROLLBACK")
        if not certain and (self._has_threshold() or connection.mode == "automatic" or resets):
            self._singly(statements)
        elif not certain and first:
            connection.mode = "seems manual"
            _leave_out(statements, "its transaction may have begun before the log")
        elif any(pattern.kind in ("read", "write") for pattern, *_ in statements):
            self._keep(statements)
        else:
            _leave_out(statements, "its transaction is empty")

    def _abandon(self, connection: _Connection) -> None:
        """What it holds will get no COMMIT."""
        writes = any(pattern.kind == "write" for pattern, *_ in connection.held)
        unfinished = connection.begun or (writes and connection.mode.endswith("manual"))
        statements = self._release(connection)
        if unfinished and self._commits and not self._has_threshold():
            _leave_out(statements, "its transaction does not end in the log")
        else:
            self._singly(statements)

    def _close(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._abandon(self._connections.pop(number))

    def _release(self, connection: _Connection) -> list[_Statement]:
        held, self._open_size = connection.held, self._open_size - connection.size
        connection.held, connection.size, connection.begun = [], 0, False
        return held

    def _singly(self, statements: Sequence[_Statement]) -> None:
        for statement in statements:
            if statement[0].kind in ("read", "write"):
                self._keep([statement])
            elif not statement.pattern.sets:  # which goes with the statements that read its variables
                _leave_out([statement], "it belongs to no whole transaction")

    def _keep(self, statements: Sequence[_Statement]) -> None:
        last = statements[-1]
        working = [statement for statement in statements if statement.pattern.kind in ("read", "write")]
        before, why = _borrowed(statements)
        if why:
            return _leave_out(statements, why)
        statements = [*before, *statements]
        key = last.database, last.settings, tuple(statement.pattern for statement in statements)
        if not (shape := self.shapes.get(key)):
            if len(self.shapes) >= _MOST_SHAPES:
                self._drop_cheapest()
            shape = self.shapes[key] = Shape()
        shape.count += 1
        shape.weight += (working[0] if len(working) == 1 else last).weight
        shape.seconds += sum(statement.seconds for statement in statements)
        self.databases[last.database or (working or [last])[0].pattern.database] += len(statements)
        if len(shape.rows) < self._most_rows:
            shape.rows.append("")
            place = len(shape.rows) - 1
        elif (place := int(self._random.random() * shape.count)) >= self._most_rows:  # reservoir sampling
            return
        cells = [cell for statement in statements for cell in statement.values]
        cells.append(f"'{','.join(statement.figures for statement in statements)}'")
        row = "\t".join(map(_on_one_line, cells) if _AWKWARD.search("".join(cells)) else cells)
        self._rows_size += _size(row) - _size(shape.rows[place])
        shape.rows[place] = row
        if self._rows_size > _ROOM_FOR_ROWS:
            self._thin()

    def _drop_cheapest(self) -> None:
        why = f"its transaction is among the cheapest of over {_MOST_SHAPES:,} kinds"
        ranked = sorted(self.shapes, key=lambda key: (self.shapes[key].seconds, self.shapes[key].weight))
        for key in ranked[: len(ranked) // 2]:
            shape = self.shapes.pop(key)
            self._rows_size -= sum(map(_size, shape.rows))
            for pattern in key[2]:
                pattern.tally.left_out[why] += shape.count

    def _thin(self) -> None:
        self._most_rows = max(len(shape.rows) for shape in self.shapes.values()) // 2 or 1
        for shape in self.shapes.values():
            if len(shape.rows) > self._most_rows:
                shape.rows = self._random.sample(shape.rows, self._most_rows)
        self._rows_size = sum(_size(row) for shape in self.shapes.values() for row in shape.rows)


def _borrowed(statements: Sequence[_Statement]) -> tuple[list[_Statement], str]:
    """The SET statements that a transaction needs from before it, and why it cannot run as a script."""
    before: list[_Statement] = []
    known: set[str] = set()
    for at, statement in enumerate(statements):
        if statement.obstacle:
            return [], statement.obstacle
        if statement.pattern.needs:
            for setter in statement.variables:
                if not setter.pattern.sets <= known:
                    before.append(setter)
                    known |= setter.pattern.sets
            earlier = [one.pattern for one in statements[:at] if one.pattern.kind in ("read", "write")]
            known |= {"FOUND_ROWS()", "ROW_COUNT()"} if earlier else set()
            known |= {"LAST_INSERT_ID()"} if any(pattern.kind == "write" for pattern in earlier) else set()
            if lacking := statement.pattern.needs - known:
                return [], f"it needs {min(lacking)} from a statement outside its transaction"
        known |= statement.pattern.sets
    return before, ""


def _leave_out(statements: Sequence[_Statement], why: str) -> None:
    for pattern, *_ in statements:
        pattern.tally.left_out[why] += 1


def _size(row: str) -> int:
    return len(row) + _CELL_BYTES * (row.count("\t") + 1) if row else 0


def _on_one_line(cell: str) -> str:
    """The same value in printable text: with escapes or, if it is binary, in hexadecimal."""

    def rewritten(found: re.Match[str]) -> str:
        if not (strings := re.findall(STRING, found[0])) or not _AWKWARD.search(found[0]):
            return " " if found[0].isspace() else found[0]
        text = strings[0][0].join(string[1:-1] for string in strings)
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text, flags=re.DOTALL)
        if re.search("[\x01-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]", text):
            return f"X'{text.encode(errors='surrogateescape').hex()}'"
        spelled = str.maketrans({"\\": "\\\\", "'": "''", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"})
        return f"'{text.translate(spelled)}'"

    return re.sub(rf"{LITERAL}|\s+", rewritten, cell)
