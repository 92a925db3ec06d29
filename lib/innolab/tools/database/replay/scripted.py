"""Scripts as a tape: each runs a few times, and the statements that it sent are then replayed as a log's would be."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

import numpy as np

from innolab import progress
from innolab.errors import LabError
from innolab.load import binding, dry_run
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError
from innolab.tools.database import gate
from innolab.tools.database.replay import statements, tape
from innolab.tools.database.replay.counters import Counters
from innolab.tools.database.replay.scratch import ScratchFile
from innolab.workloads.script import Script, Statement

_RUNS, _SECONDS = 20, 5  # for each script: at most so many runs, and about so much time
_GAP_NS = 2_000_000  # between two statements, where the tape is played on its own clock
_LONGEST_S = 300


class Place(NamedTuple):
    """Where a statement of the tape stands in its script."""

    script: str
    line: int
    text: str
    error: str = ""  # why its script does not run even without the change


_END = Place("", 0, "ROLLBACK")  # of each run


class _Sent(NamedTuple):
    place: Place
    sql: str


@dataclass
class _Recorder:
    """Runs one script on a connection of its own."""

    script: Script
    session: Connection
    failures: Counter[tuple[int, str]] = field(default_factory=Counter)
    runs: int = 0
    seconds: float = 0

    def run(self, serial: int) -> list[_Sent]:
        sent, started = [], time.perf_counter()
        for sql in () if self.runs else self.script.session:
            sent.append(_Sent(Place(self.script.name, 0, gate.statement(sql)), sql))
            with suppress(SqlError):  # the replay meets the same error, and reports it
                self.session.rows(sql)

        def note(statement: Statement, sql: str) -> None:
            sent.append(_Sent(Place(self.script.name, statement.line, shown(statement)), sql))

        if failure := dry_run.once(self.script, self.session, Random(self.runs), serial, sending=note):
            self.failures[failure[0].line, f"error {failure[1].code}: {failure[1].message}"] += 1
        self.runs, self.seconds = self.runs + 1, self.seconds + time.perf_counter() - started
        return [*sent, _Sent(_END, "ROLLBACK")]

    def places(self) -> Iterator[Place]:
        """A few failures are the data's doing, and leave the script fit to be measured."""
        broken = dict([self.failures.most_common(1)[0][0]] if 2 * self.failures.total() > self.runs else [])
        yield from (Place(self.script.name, 0, gate.statement(sql)) for sql in self.script.session)
        for statement in self.script.statements():
            yield Place(self.script.name, statement.line, shown(statement), broken.get(statement.line, ""))


def shown(statement: Statement) -> str:
    return gate.statement("".join(part if isinstance(part, str) else "0" for part in statement.parts))


def writes(script: Script) -> bool:
    return any(re.match(r"(?i)(INSERT|REPLACE|UPDATE|DELETE|CALL)\b", one.text()) for one in script.statements())


def bound(scripts: Sequence[Script], address: Address) -> tuple[list[Script], list[Place]]:
    """The scripts that can draw their values, and where each of the others fails to."""
    failing: list[Place] = []
    while True:
        try:
            return binding.bind(scripts, address), failing
        except binding.ScriptFails as error:
            scripts = [script for script in scripts if script is not error.script]
            failing.append(Place(error.script.name, error.line, "\\draw", str(error.why)))


def record(scripts: Sequence[Script], address: Address) -> tuple[tape.Tape, dict[int, Place]]:
    """The tape, and the places of its statements by their numbers."""
    scripts, unbound = bound(scripts, address)
    sent: list[tuple[int, _Sent]] = []  # each with its connection
    with ExitStack() as stack:
        advance = stack.enter_context(progress.steps("Running each script", _RUNS))
        recorders = [_Recorder(one, stack.enter_context(Connection(address, _LONGEST_S))) for one in scripts]
        for run in range(_RUNS):
            for number, recorder in enumerate(recorders):
                if recorder.seconds < _SECONDS:
                    sent += [(number, one) for one in recorder.run(number * _RUNS + run)]
            advance(run + 1)
    places = list(dict.fromkeys([*(place for recorder in recorders for place in recorder.places()), *unbound]))
    if {place.script for place in places} == {place.script for place in places if place.error}:
        first = next(place for place in places if place.error)
        raise LabError(f"No script runs. The first, {first.script}, fails at line {first.line} with {first.error}.")
    return _tape(sent, [*places, _END]), dict(enumerate(places))


def _tape(sent: Sequence[tuple[int, _Sent]], places: Sequence[Place]) -> tape.Tape:
    numbers = {place._replace(error=""): number for number, place in enumerate(places)}
    kinds = [_kind(number, place) for number, place in enumerate(places)]
    texts = [one.sql.encode(errors="surrogateescape") for _, one in sent]
    steps = np.zeros(len(sent), tape.STEP)
    steps["connection"] = [connection for connection, _ in sent]
    steps["statement"] = [numbers[one.place] for _, one in sent]
    steps["size"] = list(map(len, texts))
    steps["text_at"] = np.cumsum(steps["size"]) - steps["size"]
    steps["due_ns"], steps["timestamp"] = _GAP_NS * np.arange(len(sent)), int(time.time())
    steps["flags"] = [tape.LOOKS_BACK * kinds[number].looks_back for number in steps["statement"]]
    steps["flags"][np.unique(steps["connection"], return_index=True)[1]] |= tape.OPENS
    tape.link(steps)
    files = ScratchFile(), ScratchFile(), ScratchFile()
    steps.tofile(files[0].path)
    files[1].path.write_bytes(b"".join(texts))
    np.full(len(sent), np.nan, tape.SAID).tofile(files[2].path)
    return tape.Tape(*files, "", kinds, Counters(None), False, [])


def _kind(number: int, place: Place) -> statements.Statement:
    name = f"{place.script}, line {place.line}: " if place.line else f"{place.script}: "
    return replace(statements.new(number, place.text), text=place.text, name=name + statements.shortened(place.text))
