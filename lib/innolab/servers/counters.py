"""One sample of a live server's counters."""

from contextlib import suppress

from innolab.errors import LabError, TrialFailed
from innolab.results.metrics import VARIABLES, from_monitor, from_status
from innolab.servers import dialect
from innolab.servers.instance import Instance

_LIMITS = {"log_max_modified_age_async": "async_limit_bytes", "log_max_modified_age_sync": "sync_limit_bytes"}
_WANTED = ", ".join(f"'{name}'" for name in VARIABLES)


def sample(server: Instance) -> dict[str, float]:
    metrics = from_status(dict(server.control.rows(f"SHOW GLOBAL STATUS WHERE Variable_name IN ({_WANTED})")))
    for row in _if_allowed(server, "SHOW ENGINE INNODB STATUS"):
        metrics |= from_monitor(row[-1])  # it wins, since MySQL 5.5's status counts flushed pages twice
    metrics = (dialect.checkpoint_limits(server.engine, server.variables) or _reported_limits(server)) | metrics
    if server.datadir:
        metrics |= server.disk_counters()
        with suppress(FileNotFoundError):  # a table was dropped as we looked
            metrics["data_size_bytes"] = sum(file.stat().st_size for file in server.datadir.glob("*/*.ibd"))
    return metrics


def open_transactions(server: Instance) -> int | None:
    rows = _if_allowed(server, "SELECT COUNT(*) FROM information_schema.innodb_trx")
    return int(rows[0][0]) if rows else None


def _reported_limits(server: Instance) -> dict[str, float]:
    query = f"SELECT name, count FROM information_schema.innodb_metrics WHERE name IN {tuple(_LIMITS)}"
    limits = {_LIMITS[name]: float(count) for name, count in _if_allowed(server, query) if count}
    if not limits and server.datadir:  # our own sandbox, where these two monitors are still off
        server.control.rows("SET GLOBAL innodb_monitor_enable = 'log_max_modified_age_%'")
        limits = {_LIMITS[name]: float(count) for name, count in _if_allowed(server, query) if count}
    return limits


def _if_allowed(server: Instance, sql: str) -> list[tuple]:
    """No rows where the account lacks the privilege."""
    try:
        return server.control.rows(sql)
    except TrialFailed:
        raise
    except LabError:
        return []
