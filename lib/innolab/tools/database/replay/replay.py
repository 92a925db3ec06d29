"""Everything that is asked of a tape: its fidelity, what a change does to its results, and to its speed."""

from functools import cached_property

import numpy as np
import pandas as pd

from innolab import locks
from innolab.errors import LabError
from innolab.programs import binaries
from innolab.store import description
from innolab.tools.database import contents
from innolab.tools.database.replay import checking, comparison, copies, driver, player, rewriting, turns
from innolab.tools.database.replay.sources import Source
from innolab.tools.database.replay.tape import Tape
from innolab.tools.database.sides import Start


class Replay:
    """The tape is prepared when it is first needed, and each untimed pass over it is made once."""

    def __init__(self, source: Source, rewrite: str, start: Start, has_change: bool, same_engine: bool) -> None:
        if problem := binaries.missing("replay"):
            raise LabError(f"Statements cannot be replayed here: {problem}.")
        self.source, self._rewrites = source, rewriting.read(rewrite) if rewrite else []
        self._start, self._has_change, self._same_engine = start, has_change, same_engine
        self._loads: dict[str, driver.Load] = {}
        self.contents = description.digest([source.contents, self._rewrites])

    @cached_property
    def fidelity(self) -> pd.DataFrame:
        return self.source.fidelity(lambda: self._first)

    @cached_property
    def comparison(self) -> comparison.Comparison:
        first, again, after = self._first, self._again, self._after
        dumped = {}
        if varying := list(again.tables.cells):
            with locks.machine(), self._start("before") as server, server.connect() as session:
                dumped = contents.cells(session, varying, first.tables.digests)
        passes = comparison.Passes(first, after, again, dumped, self._same_engine)
        return comparison.compare(passes, self.source.unfit(self.fidelity), self._ask_again)

    def in_turns(self, repeats: int, minutes: float) -> tuple[dict[str, turns.Load], int]:
        """Each side's load for Study.measure, one statement at a time, and the repeats that `minutes` allows."""
        course = turns.Course(self._first, self._after, max(60 * minutes / repeats, 1))
        loads = {
            side: turns.Load(self.contents, minutes, played.tape, course, self._connections, course.side_s())
            for side, played in (("before", self._first), ("after", self._after))
        }
        return loads, int(60 * minutes / course.side_s()) if minutes else repeats

    def load(self, side: str) -> driver.Load:
        """The log for Study.measure, with its connections at once."""
        if side not in self._loads:
            played, first = self._after.tape if side == "after" else self._first.tape, self._first
            contents = self.contents if side == "after" else self.source.contents
            with_ids = driver.with_ids(played, first.outcomes)
            self._loads[side] = driver.Load(contents, with_ids, first, played.most_connections(), self._connections)
        return self._loads[side]

    def logged_load(self) -> pd.DataFrame:
        """One row, with the `rate` of statements a second that a multiple of the load refers to."""
        logged = self._tapes["before"]
        seconds = max(int(logged.steps()["due_ns"].max()) / 1e9, 0.001)
        row = {"statements": len(logged), "seconds": seconds, "rate": len(logged) / seconds}
        return pd.DataFrame([row | {"connections": logged.most_connections()}]).round(3)

    @cached_property
    def _tapes(self) -> dict[str, Tape]:
        logged = self.source.tape
        with locks.machine(), self._start("before") as server, server.connect() as session:
            logged.counters.work_out(session, logged.steps())
            logged.collation = player.collation(session)
        return {"before": logged, "after": rewriting.rewritten(logged, self._rewrites) if self._rewrites else logged}

    @cached_property
    def _connections(self) -> int:
        """Connections overlap more when they wait for each other, or on a faster clock."""
        return max(64, 2 * self._tapes["before"].most_connections())

    @cached_property
    def _first(self) -> checking.Pass:
        return self._pass("before", self._tapes["before"], "Replaying the statements")

    @cached_property
    def _again(self) -> checking.Pass:
        if not self._has_change:
            return self._first
        return self._pass("before", self._first.tape, "Replaying them once more, as a control", self._first)

    @cached_property
    def _after(self) -> checking.Pass:
        if not self._has_change:
            return self._first
        played = copies.with_own_steps(self._tapes["after"])
        played.steps()["flags"] = self._again.tape.steps()["flags"]  # which say what never ends anyway
        return self._pass("after", played, "Replaying them with the change", self._first, self._again)

    def _pass(self, side: str, played: Tape, doing: str, *earlier: checking.Pass) -> checking.Pass:
        with locks.machine(), self._start(side, connections=self._connections) as server:
            return checking.run(played, server, doing, earlier)

    def _ask_again(self, side: str, played: Tape, end: int) -> np.ndarray:
        with locks.machine(), self._start(side, connections=self._connections) as server:
            checking.without_syncs(server.control)
            playing = checking.play(played, server, f"Looking for ties, {side} the change", end, self._first)
            return playing.file.mapped(player.OUTCOME)
