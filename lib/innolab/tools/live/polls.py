"""The questions that `watch` repeats. One that was slow is left out for a while."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from innolab.errors import TrialFailed
from innolab.servers.connection import Connection, SqlError

NOT_ASKED = "(not asked, to spare a slow server)"
_SLOW_S = 0.05  # beyond the network's round trip
_LONGEST_REST_S = 300
_REST = 50  # times as long as the poll took


class Polls:
    """It outlives a connection, since a poll that timed out may still be running on the server."""

    session: Connection

    def __init__(self, every_s: float, first_rest: Callable[[str, float], None]) -> None:
        self._every_s, self._first_rest = every_s, first_rest
        self._round_trip_s = math.inf
        self._slow_in_a_row: Counter[str] = Counter()
        self._due: dict[str, float] = {}

    def resting(self, name: str) -> bool:
        return time.monotonic() < self._due.get(name, 0)

    def probe(self, sql: str) -> list[tuple] | None:
        """For a question that costs nothing and is asked once. None if the server refuses it."""
        began = time.monotonic()
        try:
            return self.session.rows(sql)
        except SqlError:
            return None
        finally:
            self._round_trip_s = min(self._round_trip_s, time.monotonic() - began)

    def allowed(self, table: str) -> bool:
        """Whether the server has this table and the account may open it. No row of it is made."""
        return self.probe(f"SELECT 1 FROM {table} LIMIT 0") is not None

    def rows(self, name: str, sql: str, holds_up_others: bool = False) -> list[tuple] | None:
        """None if the poll is resting, or the server refuses it."""
        if self.resting(name):
            return None
        with suppress(SqlError), self.timed(name, holds_up_others):
            return self.session.send(sql)  # other people's bytes are in the answer
        return None

    @contextmanager
    def timed(self, name: str, holds_up_others: bool = False) -> Iterator[None]:
        """A stuck server makes a harmless poll slow too, and just when its answer matters.

        So the rest starts short and doubles, unless the poll holds up other sessions for as long as it runs.
        """
        began = time.monotonic()
        try:
            yield
        except TrialFailed:
            self._judge(name, time.monotonic() - began, holds_up_others)
            raise
        self._judge(name, time.monotonic() - began, holds_up_others)

    def _judge(self, name: str, took_s: float, holds_up_others: bool) -> None:
        if (cost_s := took_s - self._round_trip_s) < _SLOW_S:
            del self._slow_in_a_row[name]
            return
        rest_s = min(_REST * cost_s, _LONGEST_REST_S)
        if not holds_up_others:
            rest_s = min(rest_s, max(cost_s, self._every_s) * 2 ** min(self._slow_in_a_row[name], 20))
        if name not in self._due:
            self._first_rest(name, took_s)
        self._slow_in_a_row[name] += 1
        self._due[name] = time.monotonic() + rest_s
