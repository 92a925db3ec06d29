"""Everything that is asked of a tape: its fidelity, what a change does to its results, and to its speed."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from random import Random

import numpy as np
import pandas as pd

from innolab import locks, progress
from innolab.errors import LabError
from innolab.host import topology
from innolab.processes import Placement
from innolab.programs import binaries
from innolab.servers import snapshots
from innolab.servers.connection import SqlError
from innolab.servers.sandbox import Sandbox
from innolab.store import description
from innolab.tools.database import contents
from innolab.tools.database.replay import checking, comparison, copies, driver, player, rewriting, turns
from innolab.tools.database.replay.sources import Source
from innolab.tools.database.replay.tape import Tape
from innolab.tools.database.sides import Start

_FEWEST_REPEATS = 3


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

    def take_turns(self, repeats: int, minutes: float, seed: int) -> pd.DataFrame:
        """The mean latency of each statement that is faithful and works, on both sides and in each repeat.

        A log that is too long for `minutes` is cut short, though never before its costly statements have run. If it is
        still too long, it gets fewer repeats, down to three.
        """
        working = self.comparison.statements.query("error == ''").script
        if not (judged := set(self.fidelity.query("faithful").script) & set(working)):
            return pd.DataFrame(columns=["repeat", "script", "side", "executions", "mean_ms"])
        logged, started = self._tapes["before"], time.monotonic()
        least = turns.least_stretch(logged, self._first.outcomes, self._after.outcomes)
        expected_s = np.maximum(self._first.outcomes["ms"], self._after.outcomes["ms"]) / 1000
        for one in (self._first, self._after):
            one.release()
        stretch, times = turns.Stretch(least, max(60 * minutes / repeats, 1)), list[dict[str, np.ndarray]]()
        with progress.steps(f"Timing the statements in up to {repeats} repeats", repeats) as advance:
            for repeat in range(1, repeats + 1):
                order = Random(f"{seed}/{repeat}")
                times.append(self._repeat(stretch, expected_s, order, lambda share: advance(len(times) + share)))
                stretch = turns.Stretch(len(times[0]["before"]), 0)
                with_another_s = (time.monotonic() - started) * (repeat + 1) / repeat
                if _FEWEST_REPEATS <= repeat < repeats and with_another_s > 2 * 60 * minutes > 0:
                    break
        if stretch.steps < len(logged) or len(times) < repeats:
            progress.note(
                f"The first {stretch.steps:,} of {len(logged):,} statements were timed, in {len(times)} repeats. "
                "Raise `minutes` for more."
            )
        return turns.means(logged, times, judged)

    def load(self, side: str) -> driver.Load:
        """The log for Study.measure."""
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

    def _repeat(
        self, stretch: turns.Stretch, expected_s: np.ndarray, order: Random, advance: Callable[[float], None]
    ) -> dict[str, np.ndarray]:
        server_cpus, client_cpus = topology.split()
        tapes, players = {"before": self._first.tape, "after": self._after.tape}, {}
        with locks.machine(), ExitStack() as stack:
            servers = {
                side: stack.enter_context(
                    self._start(side, connections=self._connections, placement=Placement(server_cpus))
                )
                for side in order.sample(list(tapes), 2)
            }
            for side, server in servers.items():
                _warm_up(server)
                playing = player.in_order(tapes[side], server, "time", expected_s, Placement(client_cpus))
                players[side] = stack.enter_context(playing)
            return turns.time_both(players, len(expected_s), stretch, order, advance)


def _warm_up(server: Sandbox) -> None:
    """The application's server had its data in memory, if it fits."""
    with server.connect() as session:
        session.lift_limits()
        size = "SELECT SUM(data_length + index_length) FROM information_schema.tables WHERE table_schema = DATABASE()"
        if int(session.rows(size)[0][0] or 0) < int(server.variables["innodb_buffer_pool_size"]):
            for table in snapshots.tables(session):
                session.rows(f"CHECKSUM TABLE {table}")
                indexes = {row[2] for row in session.rows(f"SHOW INDEX FROM {table}") if row[10] == "BTREE"}
                for index in indexes:
                    with suppress(SqlError):  # an invisible index
                        session.rows(f"SELECT COUNT(*) FROM {table} FORCE INDEX (`{index.replace('`', '``')}`)")
