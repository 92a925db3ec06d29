"""What a watched server's sessions are doing: who waits for whom, and which statements take the time."""

import re
from collections import defaultdict
from collections.abc import Iterator

from innolab.database import gate
from innolab.servers import counters
from innolab.servers.connection import Connection, SqlError

_MOST_WAITS, _MOST_DIGESTS, _MOST_SAMPLED = 20, 10, 50  # kept of one sample
_WAITERS = (
    "SELECT trx_id, trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_wait_started, NOW()) "
    f"FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' ORDER BY trx_wait_started LIMIT {_MOST_WAITS}"
)
# Each gives a waiting transaction with the connection that it waits for. An engine has one of them.
_ROW_BLOCKERS = [
    f"SELECT w.{waiting}, b.trx_mysql_thread_id FROM {waits} w "
    f"JOIN information_schema.innodb_trx b ON b.trx_id = w.{blocking} ORDER BY b.trx_state = 'LOCK WAIT' LIMIT 1000"
    for waits, waiting, blocking in (
        ("information_schema.innodb_lock_waits", "requesting_trx_id", "blocking_trx_id"),
        ("performance_schema.data_lock_waits", "requesting_engine_transaction_id", "blocking_engine_transaction_id"),
    )
]
_TABLE_BLOCKERS = """
SELECT waiter.processlist_id, holder.processlist_id FROM performance_schema.metadata_locks w
JOIN performance_schema.metadata_locks h ON h.object_type = w.object_type AND h.object_schema <=> w.object_schema
  AND h.object_name <=> w.object_name AND h.lock_status = 'GRANTED' AND h.owner_thread_id <> w.owner_thread_id
JOIN performance_schema.threads waiter ON waiter.thread_id = w.owner_thread_id
JOIN performance_schema.threads holder ON holder.thread_id = h.owner_thread_id
WHERE w.lock_status = 'PENDING' ORDER BY holder.processlist_time DESC LIMIT 1000"""
_DIGESTS = (
    "SELECT digest, MAX(LEFT(digest_text, 1000)), SUM(count_star), SUM(sum_timer_wait) "
    "FROM performance_schema.events_statements_summary_by_digest WHERE digest IS NOT NULL {} GROUP BY digest"
)
_OWN = re.compile(r"SHOW |.*(information|performance)_schema", re.IGNORECASE)


class Activity:
    """No statement leaves this class with its values."""

    def __init__(self, session: Connection) -> None:
        self._row_blockers = next((sql for sql in _ROW_BLOCKERS if _rows(session, sql) is not None), None)
        self._totals = {row[0]: row[2:] for row in _rows(session, _DIGESTS.format("")) or ()}
        self._has_digests = bool(self._totals)
        self._running: dict[int, tuple[str, int, str]] = {}
        self._seen: dict[str, float] = defaultdict(float)

    def limits(self) -> Iterator[str]:
        """What this account or this server does not show."""
        grant = "GRANT SELECT ON performance_schema.* would show"
        if not self._row_blockers:
            yield f"Waits for row locks are recorded without their blockers. {grant} those, and those of table locks."
        if not self._has_digests:
            yield (
                "The busiest statements are estimated from what each sample finds running. With performance_schema "
                f"on, {grant} their exact counts and times."
            )

    def look(self, session: Connection, metrics: dict[str, float], every_s: float) -> dict[str, float]:
        self._running = counters.running(session, metrics)
        sample = [] if self._has_digests else list(self._running.values())[:_MOST_SAMPLED]
        for _, _, sql in sample:
            self._seen[gate.statement(sql)] += every_s * len(self._running) / len(sample)
        return counters.waiting(self._running)

    def lock_waits(self, session: Connection, metrics: dict[str, float]) -> Iterator[tuple]:
        if metrics.get("row_lock_waiters") and (waiters := counters.if_allowed(session, _WAITERS)):
            pairs = counters.if_allowed(session, self._row_blockers) if self._row_blockers else []
            blockers = {str(trx): number for trx, number in reversed(pairs)}
            for trx, number, seconds in waiters:
                yield self._wait("row", number, seconds, blockers.get(str(trx)))
        if metrics.get("table_lock_waiters"):
            holders = dict(reversed(counters.if_allowed(session, _TABLE_BLOCKERS)))
            waiting = [
                (time, n) for n, (state, time, _) in self._running.items() if re.match(counters.TABLE_LOCK, state)
            ]
            for seconds, number in sorted(waiting, reverse=True)[:_MOST_WAITS]:
                yield self._wait("table", number, seconds, holders.get(number))

    def digests(self, session: Connection, since_s: float) -> list[tuple]:
        """The statements that took most time since the last call, each with its count and its seconds."""
        rows: list[tuple] = [(sql, None, seconds) for sql, seconds in self._seen.items() if sql]
        self._seen.clear()
        recent = _DIGESTS.format(f"AND last_seen > NOW() - INTERVAL {since_s + 5:.0f} SECOND")
        for digest, sql, count, picoseconds in counters.if_allowed(session, recent) if self._has_digests else ():
            counted, timed = self._totals.get(digest, (0, 0))
            self._totals[digest] = count, picoseconds
            if count > counted and sql and not _OWN.match(sql):
                rows.append((sql, int(count - counted), round(float(picoseconds - timed) / 1e12, 6)))
        busiest = sorted(rows, key=lambda row: -row[2])[:_MOST_DIGESTS]
        return [(gate.statement(sql), count, seconds) for sql, count, seconds in busiest]

    def _wait(self, kind: str, number: int, seconds: int, blocker: int | None) -> tuple:
        def doing(who: int) -> str:
            return gate.statement(self._running[who][2]) if who in self._running else "(idle)"

        return kind, number, seconds, doing(number), blocker, doing(blocker) if blocker else None


def _rows(session: Connection, sql: str) -> list[tuple] | None:
    try:
        return session.rows(sql)
    except SqlError:
        return None
