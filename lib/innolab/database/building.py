"""Run a change while a load does, to see how the server goes about it and how long a write has to wait."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import pandas as pd

from innolab import progress
from innolab.database import editing, effect, gate
from innolab.database.replay.replay import Replay
from innolab.database.restoring import NAME
from innolab.errors import LabError
from innolab.load.interface import Driver, Job
from innolab.servers import snapshots
from innolab.servers.connection import Connection, SqlError
from innolab.servers.sandbox import Sandbox
from innolab.workloads.datasets import Change, Dataset

COLUMNS = ["statement", "seconds", "grew_mb", "algorithm", "longest_wait_s", "usual_wait_s"]

_SIZE = "SELECT SUM(data_length + index_length) FROM information_schema.tables WHERE table_schema = DATABASE()"
_ALTER = re.compile(rf"ALTER\s+(?:\w+\s+)*?TABLE\s+(?:IF\s+EXISTS\s+)?(?:{NAME})\s", re.IGNORECASE)
_OF_INDEX = re.compile(r"(CREATE|DROP)\s+(\w+\s+){0,3}?INDEX\b", re.IGNORECASE)
_CHEAPEST_FIRST = ("INSTANT", "NOCOPY", "INPLACE")
_UNSUPPORTED, _UNKNOWN = (1845, 1846, 4080, 4092), (1064, 1800)
_SLICE_S, _WARM_UP_S = 0.25, 0.5


@dataclass(frozen=True)
class Built:
    table: pd.DataFrame  # build.csv
    blocking: list[tuple[str, str]]  # a statement, and how it blocks writes
    unexamined: list[tuple[str, str]]  # a subject, and why


def under_load(server: Sandbox, change: Dataset, log: Replay) -> Built:
    """`usual_wait_s` is the longest write of the half second before, which the change cannot have caused."""
    load = log.load("before")
    job = Job(server.address("socket"), (), 1, rate=log.logged_load().rate[0])
    writes = {one.name for one in load.tape.statements if one.writes or one.text[:4].upper() == "CALL"}
    rows: list[tuple] = []
    altered = False
    with ExitStack() as stack:
        show = stack.enter_context(progress.task("Making the change under the load"))
        pool = ThreadPoolExecutor(1)
        stack.callback(pool.shutdown, wait=False)  # after Ctrl-C, its statement ends with the server
        session = stack.enter_context(server.connect())
        drivers = [stack.enter_context(closing(load.open(job)))]
        for sql in _statements(change):
            text, size = gate.statement(sql), _size(session)
            show(f"Under the load: {text[:80]}")
            usual = _longest_write(drivers, writes, _WARM_UP_S, lambda: None)
            running: list[Future] = []
            waits = [_longest_write(drivers, writes, _SLICE_S, partial(_begin, running, pool, session, sql))]
            while not running[0].done():
                waits.append(_longest_write(drivers, writes, _SLICE_S, lambda: None))
            waits.append(_longest_write(drivers, writes, _SLICE_S, lambda: None))  # for a write still under way
            algorithm, seconds, took_effect = running[0].result()
            altered |= took_effect
            grew_mb = round((_size(session) - size) / 2**20, 2)
            rows.append((text, round(seconds, 3), grew_mb, algorithm, pd.Series(waits).max(), usual))
    if not altered:
        raise LabError("change_sql alters no definition and no row. A setting goes into change_settings.")
    return Built(pd.DataFrame(rows, columns=COLUMNS).round({"longest_wait_s": 4, "usual_wait_s": 4}), [], [])


def _statements(change: Dataset) -> Iterator[str]:
    return (step[1] for part in change.parts for step in part() if not isinstance(step, Change))


def _begin(running: list[Future], pool: ThreadPoolExecutor, session: Connection, sql: str) -> None:
    running.append(pool.submit(_run, session, sql))


def _longest_write(drivers: Sequence[Driver], writes: Collection[str], seconds: float, then: Callable) -> float:
    """In one slice, which lasts until its last write has ended. NaN if it had none."""
    for driver in drivers:
        driver.start(seconds, lambda: None)
    then()
    longest_ms = []
    for driver in drivers:
        while not (done := driver.wait(1)):
            pass
        longest_ms += [min(edge, done.max_ms) for name, edge in +done.script_latency if name in writes]
    return max(longest_ms, default=math.nan) / 1000


def _run(session: Connection, sql: str) -> tuple[str, float, bool]:
    """The algorithm, the seconds, and whether anything was altered.

    Left to itself, a server takes the cheapest algorithm that it can. It does not say which, but refuses the others.
    """
    attempts, algorithm = _attempts(sql), ""
    while True:
        name, text = attempts.pop(0)
        started = time.perf_counter()
        try:
            altered = effect.send(session, text)
        except SqlError as error:
            if not attempts or error.code not in (*_UNSUPPORTED, *_UNKNOWN):  # it has already worked on an idle server
                return f"fails under the load with {gate.error(error.code, error.message, sql)}", math.nan, True
            algorithm = "COPY" if name == "INPLACE" and error.code in _UNSUPPORTED else ""
        else:
            return name or algorithm, time.perf_counter() - started, altered


def _attempts(sql: str) -> list[tuple[str, str]]:
    code, head = gate.statement(sql), _ALTER.match(bare := editing.uncommented(sql))
    if not head and not _OF_INDEX.match(code):
        return [("", sql)]
    if asked := re.search(r"\bALGORITHM ?=? ?(INSTANT|NOCOPY|INPLACE|COPY)\b", code, re.IGNORECASE):
        return [(asked[1].upper(), sql)]
    if head:
        return [*((name, f"{head[0]}ALGORITHM={name}, {bare[head.end() :]}") for name in _CHEAPEST_FIRST), ("", sql)]
    # MariaDB's DROP INDEX takes no ALGORITHM, so that statement is tried as the ALTER TABLE that it stands for.
    if drop := re.fullmatch(rf"(DROP\s+INDEX\s.+)\sON\s+({NAME})", bare, re.IGNORECASE | re.DOTALL):
        return _attempts(f"ALTER TABLE {drop[2]} {drop[1]}")
    return [*((name, f"{bare} ALGORITHM={name}") for name in _CHEAPEST_FIRST), ("", sql)]


def _size(session: Connection) -> int:
    snapshots.analyze(session)
    return int(session.rows(_SIZE)[0][0] or 0)
