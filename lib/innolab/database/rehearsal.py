"""Run each script with the same values on several servers, and compare errors, plans and results."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from random import Random
from time import perf_counter
from typing import Any

from innolab.database import gate
from innolab.load import binding, dry_run
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError
from innolab.workloads.script import Script, Statement

_DRAWS, _PLANS, _SECONDS = 20, 5, 5  # for each script: at most so many runs, plans, and time on the first server
_HAS_PLAN = re.compile(r"[\s(]*(SELECT|WITH|UPDATE|DELETE)\b|(INSERT|REPLACE)\b.*\bSELECT\b", re.I | re.S)
_WRITES = re.compile(r"(INSERT|REPLACE|UPDATE|DELETE|CALL)\b", re.IGNORECASE)


@dataclass
class Seen:
    """What one statement did on one server."""

    results: dict[int, tuple[str, str]] = field(default_factory=dict)  # by run: digests of its rows, and of their order
    plans: list[gate.Plan] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def plan(self) -> gate.Plan:
        usual = Counter(steps for steps, _ in self.plans).most_common(1)
        return next(plan for plan in self.plans if plan[0] == usual[0][0]) if usual else ((), "")


@dataclass
class Rehearsal:
    runs: int = 0
    seconds: float = 0
    statements: dict[int, Seen] = field(default_factory=lambda: defaultdict(Seen))  # by their place in the script

    def failed(self) -> int:
        return sum(len(seen.errors) for seen in self.statements.values())


def bound(scripts: Sequence[Script], address: Address) -> tuple[list[Script], list[dict[str, Any]]]:
    """The scripts that can draw their values, and a row of the comparison for each of the others."""
    failing: list[dict[str, Any]] = []
    while True:
        try:
            return binding.bind(scripts, address), failing
        except binding.ScriptFails as error:
            scripts = [script for script in scripts if script is not error.script]
            row = {"script": error.script.name, "line": error.line, "statement": "\\draw", "plan_changed": False}
            failing.append(row | {"result": "", "error": f"before: {error.why}", "slowest_s": 0})


def rehearse(scripts: Sequence[Script], address: Address, like: Sequence[Rehearsal] = ()) -> list[Rehearsal]:
    """With `like`, each script runs as often as it did there. None meets what another left in its session."""
    found = []
    for number, script in enumerate(scripts):
        with Connection(address, timeout=3600) as session:
            with suppress(SqlError):
                session.rows("SET explain_format = TRADITIONAL")
            found.append(
                _refused(script, session) or _one(script, session, number * _DRAWS, like[number].runs if like else None)
            )
    return found


def _refused(script: Script, session: Connection) -> Rehearsal | None:
    """Sets the session up. A setting that the server refuses counts against the script's first statement."""
    for sql in script.session:
        try:
            session.rows(sql)
        except SqlError as error:
            why = f"{gate.error(error.code, error.message, sql)}, in {gate.statement(sql)}"
            return Rehearsal(1, 0, defaultdict(Seen, {0: Seen(errors=[why])}))
    return None


def shown(statement: Statement) -> str:
    return gate.statement("".join(part if isinstance(part, str) else "0" for part in statement.parts))


def writes(script: Script) -> bool:
    return any(_WRITES.match(statement.text()) for statement in script.statements())


def _one(script: Script, session: Connection, serial: int, runs: int | None) -> Rehearsal:
    found, sent = Rehearsal(), list[tuple[int, str]]()
    places = {id(statement): place for place, statement in enumerate(script.statements())}

    def note(statement: Statement, sql: str, cursor: Any) -> None:
        sent.append((places[id(statement)], sql))
        found.statements[sent[-1][0]].results[found.runs] = _digests(cursor)

    while found.runs < (runs or _DRAWS) and (runs or found.seconds < _SECONDS):
        started = perf_counter()
        failure = dry_run.once(script, session, Random(found.runs), serial + found.runs, note)
        found.runs, found.seconds = found.runs + 1, found.seconds + perf_counter() - started
        if failure:
            found.statements[places[id(failure[0])]].errors.append(f"error {failure[1].code}: {failure[1].message}")
    for place, sql in sent:
        if len(plans := found.statements[place].plans) < _PLANS and _HAS_PLAN.match(sql):
            with suppress(SqlError):  # MySQL 5.5 explains only SELECT
                plan = gate.plan(session.sql(f"EXPLAIN {sql}").to_dict("records"))
                plans += [plan] if plan[0] else []
    return found


def _digests(cursor: Any) -> tuple[str, str]:
    """A write's result is how many rows it changed. Numbers count by their value, and text by its bytes."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, int | float | Decimal):
            return f"{cell:.12g}" if isinstance(cell, float) else format(Decimal(cell).normalize(), "f")
        return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else cell if cell is None else str(cell)

    rows = [ascii(list(map(plain, row))) for row in cursor._rows] if cursor.description else [str(cursor.rowcount)]  # noqa: SLF001
    unordered, ordered = (hashlib.sha256("".join(some).encode()).hexdigest() for some in (sorted(rows), rows))
    return unordered, ordered


def compare(script: Script, before: Rehearsal, after: Rehearsal, again: Rehearsal) -> Iterator[dict[str, Any]]:
    """A row for each statement. `again` is the control: the first server once more, which shows what varies anyway."""
    for place, statement in enumerate(script.statements()):
        was, now, control = (one.statements[place] for one in (before, after, again))
        plans_differ = was.plans and now.plans and now.plan()[0] not in (was.plan()[0], control.plan()[0])
        yield {
            "script": script.name,
            "line": statement.line,
            "statement": shown(statement),
            "plan_before": was.plan()[1],
            "plan_after": now.plan()[1],
            "plan_changed": bool(plans_differ),
            "result": _result(was, now, control),
            "error": _error(was, now, before, after),
            "slowest_s": round(max(one.seconds / one.runs for one in (before, after)), 6),
        }


def _result(was: Seen, now: Seen, control: Seen) -> str:
    def differ(other: Seen, part: int) -> bool:
        return any(was.results[run][part] != other.results[run][part] for run in was.results.keys() & other.results)

    if not was.results.keys() & now.results:
        return ""
    if differ(control, 0):
        return "varies anyway"
    return (
        "different" if differ(now, 0) else "in another order" if differ(now, 1) and not differ(control, 1) else "same"
    )


def _error(was: Seen, now: Seen, before: Rehearsal, after: Rehearsal) -> str:
    """A few failures that both sides share are the data's doing, and leave the script fit to be measured."""
    if len(now.errors) > len(was.errors):
        return f"after: {Counter(now.errors).most_common(1)[0][0]}"
    if was.errors and (2 * before.failed() > before.runs or before.failed() > after.failed()):
        return f"before: {Counter(was.errors).most_common(1)[0][0]}"
    return ""
