"""Everything that is asked of a log: its fidelity, what a change does to its results, and to its speed."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from random import Random
from typing import Protocol

import numpy as np
import pandas as pd

from innolab import locks, progress
from innolab.database import contents
from innolab.database.replay import checking, comparing, driver, player, rewriting, tape, turns
from innolab.database.replay.logs import Log
from innolab.errors import LabError
from innolab.host import topology
from innolab.processes import Placement
from innolab.programs import binaries
from innolab.servers import snapshots
from innolab.servers.connection import SqlError
from innolab.servers.sandbox import Sandbox
from innolab.store import description
from innolab.workloads.datasets import Change

_FEWEST_REPEATS = 3


class Start(Protocol):
    """Starts the side `before` or `after` on a fresh copy of its data."""

    def __call__(
        self, side: str, *, connections: int, placement: Placement | None = None
    ) -> AbstractContextManager[Sandbox]: ...


class Replay:
    """The log is prepared when it is first needed, and each untimed pass over it is made once."""

    def __init__(
        self, logs: Sequence[str], rewrite: str, database: str, completed: int | None, start: Start, has_change: bool
    ) -> None:
        """`database` and `completed` are what the dump says of its own name and time."""
        if problem := binaries.missing("replay"):
            raise LabError(f"A log cannot be replayed here: {problem}.")
        self._log, self._rewrites = Log(logs), rewriting.read(rewrite) if rewrite else []
        self._database, self._completed, self._start, self._has_change = database, completed, start, has_change
        self._loads: dict[str, driver.Load] = {}
        self.contents = description.digest([self._log.digests, self._rewrites])

    def notes(self) -> list[Change]:
        """Where the replay begins, and what it leaves out."""
        return self._tapes["before"].notes

    def fidelity(self) -> pd.DataFrame:
        return comparing.beside_the_log(self._tapes["before"], self._first)

    def rehearse(self) -> pd.DataFrame:
        return comparing.beside_each_other(self._tapes["before"], self._first, *self._after_and_again)

    def tables(self) -> pd.DataFrame:
        compared = contents.compare(*(one.tables for one in (self._first, *self._after_and_again)))
        return comparing.with_writers(compared, self._tapes["before"])

    def take_turns(self, repeats: int, minutes: float, seed: int) -> pd.DataFrame:
        """The mean latency of each statement that is faithful and works, on both sides and in each repeat.

        A log that is too long for `minutes` is cut short, though never before its costly statements have run. If it is
        still too long, it gets fewer repeats, down to three.
        """
        judged = set(self.fidelity().query("faithful").script) & set(self.rehearse().query("error == ''").script)
        if not judged:
            return pd.DataFrame(columns=["repeat", "script", "side", "executions", "mean_ms"])
        logged, started = self._tapes["before"], time.monotonic()
        least = turns.least_stretch(logged, self._first.outcomes(), self._after_and_again[0].outcomes())
        stretch, times = turns.Stretch(least, max(60 * minutes / repeats, 1)), []
        for repeat in range(1, repeats + 1):
            times.append(self._repeat(f"Timing, repeat {repeat} of {repeats}", stretch, Random(f"{seed}/{repeat}")))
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
            played, first = self._tapes[side], self._first
            contents = self.contents if side == "after" else description.digest(self._log.digests)
            with_ids = driver.with_ids(played, first.outcomes())
            self._loads[side] = driver.Load(contents, with_ids, first, played.most_connections(), self._connections)
        return self._loads[side]

    def logged_load(self) -> pd.DataFrame:
        """One row, with the `rate` of statements a second that a multiple of the load refers to."""
        logged = self._tapes["before"]
        seconds = max(int(logged.steps()["due_ns"].max()) / 1e9, 0.001)
        row = {"statements": len(logged), "seconds": seconds, "rate": len(logged) / seconds}
        return pd.DataFrame([row | {"connections": logged.most_connections()}]).round(3)

    @cached_property
    def _tapes(self) -> dict[str, tape.Tape]:
        logged = tape.record(self._log, self._database, self._completed)
        with locks.machine(), self._start("before", connections=0) as server, server.connect() as session:
            logged.counters.work_out(session, logged.steps())
            logged.collation = player.collation(session)
        return {"before": logged, "after": rewriting.rewritten(logged, self._rewrites) if self._rewrites else logged}

    @cached_property
    def _connections(self) -> int:
        """Connections overlap more when they wait for each other, or on a faster clock."""
        return max(64, 2 * self._tapes["before"].most_connections())

    @cached_property
    def _first(self) -> checking.Pass:
        return self._pass("before", "Replaying the log")

    @cached_property
    def _after_and_again(self) -> tuple[checking.Pass, checking.Pass]:
        if not self._has_change:
            return self._first, self._first
        return (
            self._pass("after", "Replaying the log with the change", self._first),
            self._pass("before", "Replaying the log once more without the change", self._first),
        )

    def _pass(self, side: str, doing: str, like: checking.Pass | None = None) -> checking.Pass:
        played = self._tapes[side]
        with locks.machine(), self._start(side, connections=self._connections) as server:
            return checking.run(played, server, doing, like)

    def _repeat(self, doing: str, stretch: turns.Stretch, order: Random) -> dict[str, np.ndarray]:
        server_cpus, client_cpus = topology.split()
        sides = {}
        with locks.machine(), progress.task(doing) as show, ExitStack() as stack:
            for side in order.sample(["before", "after"], 2):
                started = self._start(side, connections=self._connections, placement=Placement(server_cpus))
                sides[side] = self._tapes[side], stack.enter_context(started)
            for _, server in sides.values():
                _warm_up(server)
            client = Placement(client_cpus)
            return turns.time_both(sides, stretch, client, order, lambda done: show(f"{doing}: {done:,} statements"))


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
