"""The statements that take most of a watched server's time."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable

from innolab.servers.counters import Thread
from innolab.tools.database import gate
from innolab.tools.live.polls import Polls

_UNSEEN = "(prepared statements whose text was not seen)"
_OVERFLOW = "(statements for which performance_schema had no room)"
_MOST_KEPT, _MOST_SAMPLED, _MOST_PREPARED = 10, 50, 20_000
# This table has a row for each schema that a statement ran in, and no more than performance_schema_digests_size.
_DIGESTS = "performance_schema.events_statements_summary_by_digest"
_PREPARED = (
    "SELECT owner_thread_id, statement_id, statement_name IS NULL, LEFT(sql_text, 1000), count_execute, "
    "sum_timer_execute FROM performance_schema.prepared_statements_instances "
    f"WHERE count_execute > 0 LIMIT {_MOST_PREPARED}"
)
_BY_PROTOCOL, _BY_SQL = "statement/com/Execute", "statement/sql/execute_sql"
_EXECUTIONS = (
    "SELECT event_name, count_star, sum_timer_wait "
    "FROM performance_schema.events_statements_summary_global_by_event_name "
    f"WHERE event_name IN {_BY_PROTOCOL, _BY_SQL}"
)
_OWN = re.compile(r"SHOW |.*(information|performance)_schema|SELECT `?IS_USED_LOCK", re.IGNORECASE)
_EXECUTE = re.compile(r"EXECUTE (?!IMMEDIATE )")


class _Totals:
    """Executions and their picoseconds, by any key."""

    def __init__(self) -> None:
        self.counts: Counter = Counter()
        self.times: Counter = Counter()

    def add(self, key: Hashable, count: int, picoseconds: int) -> None:
        self.counts[key] += count
        self.times[key] += picoseconds

    def pop(self, key: Hashable) -> tuple[int, int]:
        return self.counts.pop(key, 0), self.times.pop(key, 0)

    def gain(self, key: Hashable, count: int, picoseconds: int) -> tuple[int, int]:
        """What a counter has gained since it was last given. One that fell was reset."""
        counted, timed = self.pop(key)
        self.add(key, count, picoseconds)
        return (count - counted, max(0, picoseconds - timed)) if count >= counted else (count, picoseconds)


class Statements:
    def __init__(self, polls: Polls) -> None:
        self._polls = polls
        self._digests, self._prepared, self._executions = _Totals(), _Totals(), _Totals()  # as the server has them
        self._unwritten = _Totals()  # by statement
        self._unseen = _Totals()  # the executions that no prepared statement accounts for
        self._sampled: dict[str, float] = defaultdict(float)  # seconds, by statement
        self._digests_read_at: float | None = None
        self._knows_all_prepared = self._digests_have_prepared = False
        self.exact = bool(polls.probe(f"SELECT 1 FROM {_DIGESTS} LIMIT 1"))
        if self.exact:
            self._read_digests()
            self._read_prepared()
        self._unwritten, self._unseen = _Totals(), _Totals()  # those ran before the watch

    def sample(self, threads: Iterable[Thread], every_s: float) -> None:
        running = [thread for thread in threads if thread.sql and (thread.command == "Execute" or not self.exact)]
        chosen = running[:: len(running) // _MOST_SAMPLED + 1]
        for thread in chosen:
            self._sampled[gate.statement(thread.sql)] += every_s * len(running) / len(chosen)

    def busiest(self) -> list[tuple]:
        """The rows of digests.csv. A counted statement that is left out keeps its figures, until it is among them."""
        estimates, self._sampled = self._sampled, defaultdict(float)
        if self.exact:
            self._read_digests()
            estimates = {} if self._digests_have_prepared else self._share_out(estimates, self._read_prepared())
        longest = sorted(estimates, key=lambda statement: -estimates[statement])[:_MOST_KEPT]
        return [(statement, None, round(estimates[statement], 6)) for statement in longest] + self.counted(_MOST_KEPT)

    def counted(self, most: int | None = None) -> list[tuple]:
        """What has been counted and not yet handed out. It does not ask the server."""
        rows = []
        for statement, _ in self._unwritten.times.most_common(most):
            count, picoseconds = self._unwritten.pop(statement)
            rows.append((statement, count, round(picoseconds / 1e12, 6)))
        return rows

    def _read_digests(self) -> None:
        sql = f"SELECT schema_name, digest, LEFT(digest_text, 1000), count_star, sum_timer_wait FROM {_DIGESTS}"
        now = time.monotonic()
        if self._digests_read_at is not None:
            sql += f" WHERE last_seen > NOW() - INTERVAL {now - self._digests_read_at + 5:.0f} SECOND"
        if (rows := self._polls.rows("the statement digests", sql)) is None:
            return
        is_first, self._digests_read_at = self._digests_read_at is None, now
        for schema, digest, text, *totals in rows:
            count, picoseconds = self._digests.gain((schema, digest), *totals)
            if text and _EXECUTE.match(text):
                # Recent versions give the prepared statement's text here. Older ones give its name, and only for SQL.
                if (text := text.removeprefix("EXECUTE ")).startswith("`"):
                    continue
                self._digests_have_prepared = True
            if count and not is_first and not _OWN.match(text or ""):
                self._unwritten.add(gate.statement(text) if text else _OVERFLOW, count, picoseconds)

    def _read_prepared(self) -> set[str]:
        """Returns the statements that were counted. The server forgets one as soon as the application closes it."""
        if (executions := self._polls.rows("the executions", _EXECUTIONS)) is None:
            return set()
        for event, *totals in executions:
            self._unseen.add(event, *self._executions.gain(event, *totals))
        rows = self._polls.rows("the prepared statements", _PREPARED)
        before, self._prepared, gains = self._prepared, _Totals(), _Totals()
        for thread, number, by_protocol, text, *totals in rows or ():
            key = thread, number, hash(text)
            self._prepared.add(key, *totals)
            if self._knows_all_prepared or key in before.counts:  # or else its past would count as new
                gains.add((_BY_PROTOCOL if by_protocol else _BY_SQL, text), *before.gain(key, *totals))
        self._knows_all_prepared = rows is not None and len(rows) < _MOST_PREPARED
        counted = set()
        for (event, text), count in (+gains.counts).items():
            counted.add(statement := gate.statement(text or "") or _UNSEEN)
            self._unwritten.add(statement, count, gains.times[event, text])
            self._unseen.add(event, -count, -gains.times[event, text])
        return counted

    def _share_out(self, sampled: dict[str, float], counted: Collection[str]) -> dict[str, float]:
        """The time of the prepared statements that were not counted goes to those that the samples found running."""
        others = {statement: seconds for statement, seconds in sampled.items() if statement not in counted}
        estimates = {}
        for event in (_BY_PROTOCOL, _BY_SQL):
            if self._unseen.counts[event] <= 0 or self._unseen.times[event] <= 0:
                continue  # two tables are never read at the same instant, and the next reading makes up for that
            count, picoseconds = self._unseen.pop(event)
            if event == _BY_PROTOCOL and others:
                scale = picoseconds / 1e12 / sum(others.values())
                estimates = {statement: seconds * scale for statement, seconds in others.items()}
            else:
                self._unwritten.add(_UNSEEN, count, picoseconds)
        return estimates
