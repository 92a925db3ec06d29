"""Whether a trial is what it was planned to be. What the server or the kernel contradicts is an error."""

import time
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

import psutil

from innolab.errors import LabError, TrialFailed
from innolab.host import cpu
from innolab.load.interface import RETRIED, Job
from innolab.processes import Placement
from innolab.servers import counters
from innolab.servers.connection import Connection, SqlError
from innolab.servers.instance import Instance
from innolab.workloads.script import Script

_BAD_LUCK = (*RETRIED, 1062)  # a conflict or a duplicate key is no mistake in a script


class ScriptFails(LabError):
    """A script is mistaken, or these settings make it fail."""


def scripts(job: Job, every: Iterable[Script]) -> None:
    """Run each script once, so that a mistake is reported with its line before anything is measured."""
    with Connection(job.address) as session:
        for sql in job.session:
            session.rows(sql)
        for script in every:
            try:
                for statement, sql in script.render(Random(job.seed)):
                    session.rows(sql)
                    for variant in statement.variants()[: job.prepared]:
                        session.rows(f"SET @statement = X'{variant.encode().hex()}'")
                        session.rows("PREPARE trial FROM @statement")
            except SqlError as error:
                if error.code not in _BAD_LUCK:
                    raise ScriptFails(f"{script.source}, line {statement.line}: {error}") from None
            except TrialFailed as error:
                raise TrialFailed(f"{error}, in the statement at {script.name}, line {statement.line}") from None
            except (ArithmeticError, ValueError) as error:
                raise LabError(f"{script.source}: {error}.") from None
            session.rows("ROLLBACK")


def transport(server: Instance, job: Job, name: str) -> None:
    """Each transport's account can log in by no other, which also covers a driver that has not connected yet."""
    address = job.address
    seen = server.control.rows(
        f"SELECT COUNT(*) FROM information_schema.processlist WHERE user = '{address.user}' "
        f"AND host LIKE '{'localhost' if address.socket else address.host + ':%'}'"
    )[0][0]
    if seen < job.threads:
        raise LabError(f"The server sees {seen} connections by {name}, not {job.threads}.")


def under_load(server: Instance, placement: Placement, job: Job, driver_pids: Sequence[int]) -> dict[str, Any]:
    """For the middle of the warm-up. Returns what it saw, as columns."""
    columns: dict[str, Any] = {"open_transactions": counters.open_transactions(server)}
    if server.pid:
        columns["server_threads"] = cpu.confirm(server.pid, placement, "server")
        for pid in driver_pids:
            cpu.confirm(pid, job.placement, "driver")
        columns["client_rss_mb"] = sum(psutil.Process(pid).memory_info().rss for pid in driver_pids) / 2**20
    return columns


def held(server: Instance, hold: Sequence[Sequence[str]]) -> int:
    """With the load paused, the server must count exactly the transactions that were left open."""
    expected = sum(any(sql.upper().startswith(("BEGIN", "START")) for sql in one) for one in hold)
    for _ in range(10):
        if (found := counters.open_transactions(server)) == expected:
            return expected
        time.sleep(0.15)  # the table is a cache, refreshed only when it has been left alone for 0.1 s
    raise TrialFailed(f"the server has {found} open transactions where {expected} were held")
