"""One sample of a live server's counters."""

import re
from collections.abc import Mapping
from contextlib import suppress

from innolab.errors import LabError, TrialFailed
from innolab.results.metrics import VARIABLES, from_monitor, from_status
from innolab.servers import dialect
from innolab.servers.connection import Connection
from innolab.servers.instance import Instance

_LIMITS = {"log_max_modified_age_async": "async_limit_bytes", "log_max_modified_age_sync": "sync_limit_bytes"}
_WANTED = ", ".join(f"'{name}'" for name in VARIABLES)
_RUNNING = ("Query", "Execute")
TABLE_LOCK = r"Waiting for (.*(metadata|table level|global read|commit|backup) lock|table flush)"
_COMMITTING = r"(?i)waiting for handler commit|commit|query end|Updating status"  # the last is MariaDB's
_MOST_LISTED = 300


def sample(server: Instance) -> dict[str, float]:
    metrics = status(server.control) | monitor(server.control)  # which wins: 5.5's status counts flushed pages twice
    if metrics["threads_connected"] < _MOST_LISTED:  # with more, asking would weigh on the trial
        metrics |= waiting(running(server.control, metrics))
    metrics = (_reported_limits(server) or dialect.checkpoint_limits(server.engine, server.variables)) | metrics
    if server.datadir:
        metrics |= server.disk_counters()
        with suppress(FileNotFoundError):  # a table was dropped as we looked
            metrics["data_size_bytes"] = sum(file.stat().st_size for file in server.datadir.glob("*/*.ibd"))
    return metrics


def status(session: Connection) -> dict[str, float]:
    return from_status(dict(session.rows(f"SHOW GLOBAL STATUS WHERE Variable_name IN ({_WANTED})")))


def monitor(session: Connection) -> dict[str, float]:
    return from_monitor("".join(row[-1] for row in if_allowed(session, "SHOW ENGINE INNODB STATUS")))


def running(session: Connection, metrics: Mapping[str, float]) -> dict[int, tuple[str, int, str]]:
    """The state, the seconds and the statement of each other connection that is at work.

    SHOW needs no temporary table, so it answers even while InnoDB is stuck. But it lists idle connections too.
    """
    columns = "id, user, host, db, command, time, state, LEFT(info, 1000)"
    filtered = f"SELECT {columns} FROM information_schema.processlist WHERE command IN {_RUNNING}"
    sql = "SHOW FULL PROCESSLIST" if metrics["threads_connected"] < _MOST_LISTED else filtered
    rows = [row for row in if_allowed(session, sql) if row[4] in _RUNNING and row[7] != sql]
    return {row[0]: (row[6] or "", row[5], str(row[7] or "")[:1000]) for row in rows}


def waiting(at_work: Mapping[int, tuple[str, int, str]]) -> dict[str, float]:
    """What the threads wait for."""
    states = [state for state, _, _ in at_work.values()]
    patterns = {"table_lock_waiters": TABLE_LOCK, "threads_committing": _COMMITTING}
    found = {metric: sum(bool(re.match(pattern, state)) for state in states) for metric, pattern in patterns.items()}
    return {"threads_at_work": len(states), **found}


def open_transactions(server: Instance) -> int | None:
    rows = if_allowed(server.control, "SELECT COUNT(*) FROM information_schema.innodb_trx")
    return int(rows[0][0]) if rows else None


def _reported_limits(server: Instance) -> dict[str, float]:
    if dialect.lacks(server.engine, "innodb_metrics"):
        return {}
    query = f"SELECT name, count FROM information_schema.innodb_metrics WHERE name IN {tuple(_LIMITS)}"
    limits = {_LIMITS[name]: float(count) for name, count in if_allowed(server.control, query) if count}
    if not limits and server.datadir:  # our own sandbox, where these two monitors are still off
        server.control.rows("SET GLOBAL innodb_monitor_enable = 'log_max_modified_age_%'")
        limits = {_LIMITS[name]: float(count) for name, count in if_allowed(server.control, query) if count}
    return limits


def if_allowed(session: Connection, sql: str) -> list[tuple]:
    """No rows where the account lacks the privilege."""
    try:
        return session.send(sql)  # other people's statements are in the answer
    except TrialFailed:
        raise
    except LabError:
        return []
