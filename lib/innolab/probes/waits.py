"""Mutex and lock waits, from performance_schema."""

from collections.abc import Generator

import pandas as pd

from innolab.errors import LabError
from innolab.servers.public import Server

_WANTED = "({0} LIKE 'wait/synch/%' AND {0} NOT LIKE 'wait/synch/cond/%' OR {0} LIKE 'wait/lock/metadata/%')"

# InnoDB creates its mutexes at start-up, and only those whose instrument is on by then can be watched.
WAIT_SETTINGS = {"performance_schema": True, "performance_schema_instrument": "wait/synch/%=ON"}


def mutex_waits(server: Server) -> Generator[None, None, dict[str, pd.DataFrame]]:
    """A probe that stores waits.csv: `lock`, `kind`, `acquisitions`, `wait_s` and `busiest`.

    `busiest` counts only the most often taken of the locks that share a name. The server needs WAIT_SETTINGS.
    """
    if not server.sql("SELECT @@performance_schema").iloc[0, 0]:
        raise LabError("mutex_waits needs performance_schema. Add innolab.WAIT_SETTINGS to the arm's settings.")
    instruments = "UPDATE performance_schema.setup_instruments SET enabled = 'YES', timed = 'YES'"
    server.sql(f"{instruments} WHERE {_WANTED.format('name')}")
    before, each_before = _totals(server), _each(server)
    yield
    if server.sql("SHOW GLOBAL STATUS LIKE 'Performance_schema_thread_instances_lost'").iloc[0, 1] != "0":
        raise LabError("performance_schema missed some threads. Raise performance_schema_max_thread_instances.")
    waits = (_totals(server) - before).query("acquisitions > 0")
    each = _each(server)
    busiest = (each - each_before.reindex(each.index, fill_value=0)).groupby("event_name").max()
    waits = waits.assign(busiest=busiest).reset_index()
    parts = waits.pop("event_name").str.split("/")
    waits.insert(0, "kind", parts.str[2])
    waits.insert(0, "lock", parts.str[3:].str.join("/"))
    return {"waits": waits.astype({"acquisitions": int}).round(7)}


def _each(server: Server) -> pd.Series:
    counts = server.sql(
        "SELECT event_name AS event_name, object_instance_begin AS address, count_star AS acquisitions "
        "FROM performance_schema.events_waits_summary_by_instance "
        f"WHERE count_star > 0 AND {_WANTED.format('event_name')}"
    )
    return counts.groupby(["event_name", "address"])["acquisitions"].sum().astype(float)


def _totals(server: Server) -> pd.DataFrame:
    totals = server.sql(
        "SELECT event_name AS event_name, count_star AS acquisitions, sum_timer_wait / 1e12 AS wait_s "
        f"FROM performance_schema.events_waits_summary_global_by_event_name WHERE {_WANTED.format('event_name')}"
    )
    return totals.groupby("event_name").sum().astype(float)
