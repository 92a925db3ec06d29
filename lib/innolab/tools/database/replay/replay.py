"""Everything that is asked of a tape: its fidelity, what a change does to its results, and to its speed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial

import numpy as np
import pandas as pd

from innolab import locks
from innolab.errors import LabError
from innolab.host import machine
from innolab.programs import binaries
from innolab.servers import room
from innolab.servers.sandbox import Sandbox
from innolab.store import description
from innolab.tools.database.replay import checking, comparison, copies, driver, player, rewriting, turns
from innolab.tools.database.replay.sources import Source
from innolab.tools.database.replay.sparing import Sparing
from innolab.tools.database.replay.tape import Tape
from innolab.tools.database.scope import Scope
from innolab.tools.database.sides import Start

FirstPass = Callable[[Tape, Sandbox, str], checking.Pass]  # as checking.run, and it may go on to use the server
_DOING = {"before": "Replaying them again, as a control", "after": "Replaying them with the change"}


class Replay:
    """The tape is prepared when it is first needed, and each untimed pass over it is made once."""

    def __init__(
        self, source: Source, rewrite: str, start: Start, has_change: bool, same_engine: bool, size_bytes: int = 0
    ) -> None:
        """`size_bytes` is that of the data."""
        if problem := binaries.missing("replay"):
            raise LabError(f"Statements cannot be replayed here: {problem}.")
        self.source, self._rewrites = source, rewriting.read(rewrite) if rewrite else []
        self._start, self._has_change, self._same_engine = start, has_change, same_engine
        self._size_bytes = size_bytes
        self._first_pass: FirstPass = checking.run
        self._knows_change = has_change
        self._early_after: checking.Pass | None = None
        self._loads: dict[str, driver.Load] = {}
        self.contents = description.digest([source.contents, self._rewrites])

    @cached_property
    def fidelity(self) -> pd.DataFrame:
        return self.source.fidelity(lambda: self._first)

    @cached_property
    def comparison(self) -> comparison.Comparison:
        (first, again), after = self._unchanged, self._after
        dumped = {}
        if again.tables.cells:
            with locks.machine(), self._start("before") as server:
                dumped = checking.varying_cells(server, first, again)
        passes = comparison.Passes(first, after, again, dumped, self._same_engine)
        return comparison.compare(passes, self.source.unfit(self.fidelity), self._ask_again)

    def play_unchanged(self, first_pass: FirstPass) -> None:
        """Make the passes without a change, for changes that are not known yet. `first_pass` makes the first."""
        self._first_pass, self._has_change = first_pass, True
        self._first.release()

    def continue_from(self, other: "Replay") -> None:
        """Take over its passes without the change, which must be of the same statements on the same data."""
        vars(self).update({name: getattr(other, name) for name in ("source", "_unchanged", "_rewritten")})

    def scope(self, change: Sequence[str], everywhere: bool) -> Scope:
        return Scope(self._first, self._after, self.comparison.compared, change, everywhere)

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
        logged = self.source.tape
        seconds = max(int(logged.steps()["due_ns"].max()) / 1e9, 0.001)
        row = {"statements": len(logged), "seconds": seconds, "rate": len(logged) / seconds}
        return pd.DataFrame([row | {"connections": logged.most_connections()}]).round(3)

    @cached_property
    def _connections(self) -> int:
        """Connections overlap more when they wait for each other, or on a faster clock."""
        return max(64, 2 * self.source.tape.most_connections())

    @property
    def _first(self) -> checking.Pass:
        return self._unchanged[0]

    @cached_property
    def _unchanged(self) -> tuple[checking.Pass, checking.Pass]:
        """The pass without the change, and its control.

        A pass keeps only one CPU busy, so if their servers fit, these two and the pass with the change run at once.
        """
        tape, start = self.source.tape, partial(self._start, connections=self._connections)
        has_times = not np.isnan(tape.said()["seconds"]).all()  # or only the first pass tells when to stop a statement
        others = ["before"] * self._has_change + ["after"] * (self._knows_change and has_times)
        # The servers end before the threads are waited for, which ends their passes too.
        with locks.machine(), ThreadPoolExecutor(2) as pool, ExitStack() as stack:
            server = stack.enter_context(start("before", wait=False))
            fits = 6 * self._size_bytes < min(machine.memory_bytes(), room.spare(server.folder))
            beside = {side: stack.enter_context(start(side, wait=False)) for side in others if fits}
            for one in (server, *beside.values()):
                one.wait_until_ready()
            with server.connect() as session:
                tape.counters.work_out(session, tape.steps())
                tape.collation = player.collation(session)
            self._rewritten = rewriting.rewritten(tape, self._rewrites) if self._rewrites else tape
            tapes = {"before": copies.with_own_steps(tape), "after": copies.with_own_steps(self._rewritten)}
            running, first_pass = {}, self._first_pass
            if "after" in beside:
                sparing = Sparing(tapes["before"])
                running["after"] = pool.submit(sparing.lead, "after", tapes["after"], beside["after"], _DOING["after"])
                running["before"] = pool.submit(sparing.follow, beside["before"], _DOING["before"])
                first_pass = partial(sparing.lead, "before")
            elif beside:
                running["before"] = pool.submit(checking.run, tapes["before"], beside["before"], _DOING["before"])
            first = first_pass(tape, server, "Replaying the statements")
            if not self._has_change:
                return first, first
            if running:
                control, again = beside["before"], running["before"].result()
            else:
                stack.close()
                control = stack.enter_context(start("before"))
                again = checking.run(tapes["before"], control, _DOING["before"], first)
            checking.make_comparable(again, control, first, again)
            if "after" in running:
                checking.make_comparable(after := running["after"].result(), beside["after"], first, again)
                # Whether a statement never ends because of the change takes the times of the first pass.
                self._early_after = None if any(one.was_cut_short() for one in (first, again, after)) else after
        tape.steps()["flags"] |= again.tape.steps()["flags"]  # which say what never ends anyway
        return first, again

    @cached_property
    def _after(self) -> checking.Pass:
        first, again = self._unchanged
        if not self._has_change:
            return first
        if self._early_after:
            return self._early_after
        played = copies.with_own_steps(self._rewritten)
        played.steps()["flags"] = first.tape.steps()["flags"]
        with locks.machine(), self._start("after", connections=self._connections) as server:
            after = checking.run(played, server, _DOING["after"], first)
            checking.make_comparable(after, server, first, again)
        return after

    def _ask_again(self, side: str, played: Tape, end: int) -> np.ndarray:
        with locks.machine(), self._start(side, connections=self._connections) as server:
            server.skip_syncs()
            playing = checking.play(played, server, f"Looking for ties, {side} the change", end, self._first)
            return playing.file.mapped(player.OUTCOME)
