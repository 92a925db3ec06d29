"""One trial's load: its drivers, its slices, and the tables that come of them."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import pandas as pd
import psutil

from innolab import processes
from innolab.analysis import latency, stalls
from innolab.errors import LabError, TrialFailed
from innolab.experiment import limits, support
from innolab.experiment.plan import Trial
from innolab.experiment.setup import Setup
from innolab.host import cpu, disk, machine, topology
from innolab.load.drivers import DRIVERS
from innolab.load.interface import Job, Slice
from innolab.processes import Placement
from innolab.servers import counters, install
from innolab.servers.connection import Connection, SqlError
from innolab.servers.instance import Instance
from innolab.workloads import catalog

_BAD_LUCK = (1062, 1205, 1213)  # a duplicate key, a lock timeout, a deadlock: not mistakes in a script


def placements(setup: Setup) -> tuple[Placement, Placement]:
    """Of the server and of the client."""
    server_cpus, client_cpus = topology.split() if setup.pin else ((), ())
    environment = tuple(setup.environment.items())
    return (
        Placement(setup.server_cpus or server_cpus, setup.speculation, install.library(setup.preload), environment),
        Placement(setup.client_cpus or client_cpus, setup.speculation),
    )


def fits_in_pool(setup: Setup, server: Instance) -> bool:
    return setup.data.size_bytes < int(server.variables["innodb_buffer_pool_size"])


class Load:
    def __init__(self, trial: Trial, server: Instance, seed: int, stack: ExitStack, pulse: Callable[[], None]) -> None:
        self.trial, self.setup, self.server, self._pulse = trial, trial.setup, server, pulse
        self.columns: dict[str, Any] = {}
        self._last_warmup, self.measured, self._beside_total = Slice(), Slice(), Slice()
        self._usage = np.zeros(7)  # client and server CPU (total, user, kernel), and the time the disk was busy
        self._intervals: list[tuple[float, float, str, float, float]] = []
        self._metrics: list[tuple[float, str, float]] = []
        self._clock, self._next_sample = 0.0, 0.0  # both in seconds of this trial's own load

        self.job = job = self._job(seed)
        self._check_scripts()
        self._driver = stack.enter_context(closing(DRIVERS[self.setup.driver](job)))
        if server.pid and self._driver.pids:
            self._confirm_transport()
        self._beside = None
        if self.setup.beside:
            beside = replace(
                job, scripts=self.setup._beside_scripts, threads=self.setup.beside[1], rate=None, seed=seed + 1
            )
            self._beside = stack.enter_context(closing(DRIVERS[support.best_driver()](beside)))

    def shortest_slice(self) -> float:
        """Twenty mean latencies, so that filling and draining the connections is a small part of a slice."""
        if self.setup.driver == "sysbench":
            return 1
        return 0 if self.setup.rate else 20 * self._last_warmup.total_ms / max(1, self._last_warmup.transactions) / 1000

    def run(self, seconds: float, phase: str) -> None:
        readings: list[np.ndarray] = []
        if self.setup.sample and not self._clock:
            self._sample(0)
        if self._beside:
            self._beside.start(seconds, lambda: None)
        self._driver.start(seconds, lambda: readings.append(self._read_usage()))
        started = time.monotonic()
        confirm_at = min(seconds, 2) / 2 if phase == "warmup" and not self.columns else math.inf
        while True:
            sample_at = self._next_sample - self._clock if self.setup.sample else math.inf
            elapsed = time.monotonic() - started
            if done := self._driver.wait(min(sample_at - elapsed, confirm_at - elapsed, 1)):
                break
            elapsed = time.monotonic() - started
            if elapsed >= confirm_at:
                confirm_at = math.inf
                self._confirm()
            if elapsed >= sample_at:
                self._sample(self._clock + elapsed)
            if elapsed > seconds + processes.patience():
                raise TrialFailed("the server stopped answering")
            self._pulse()
        if confirm_at != math.inf:  # the warm-up was over before its middle was noticed
            self._confirm()
        if self._beside:
            if not (writers := self._beside.wait(processes.patience())):
                raise TrialFailed("the server stopped answering")
            self._beside_total.add(writers if phase == "measure" else Slice())
        self._record(done, phase)
        if phase == "measure":
            self._usage += readings[1] - readings[0]
        if self.setup.sample and self._next_sample <= self._clock:
            self._sample(self._clock)
        self._pulse()

    def tables(self) -> dict[str, pd.DataFrame]:
        total = self.measured
        if not total.transactions:
            raise TrialFailed(f"no transaction completed (errors by code: {dict(total.errors) or 'none'})")
        histogram = pd.DataFrame(sorted(total.latency.items()), columns=["upper_ms", "count"])
        intervals = pd.DataFrame(self._intervals, columns=["t_s", "duration_s", "phase", "tps", "qps"])
        totals = {f"errors_{code}": n for code, n in total.errors.items()}
        totals |= {f"transactions_{name}": n for name, n in total.scripts.items() if len(self.job.scripts) > 1}
        metrics = self._metrics + [(round(self._clock, 3), name, n) for name, n in totals.items()]
        row = {
            "duration_s": total.seconds,
            "queries": total.queries,
            "tps": total.transactions / total.seconds,
            "qps": total.queries / total.seconds,
            "errors": total.errors.total(),
            "retries": total.retries,
            **{f"p{q}_ms": min(latency.percentile(histogram, q), total.max_ms) for q in (50, 95, 99)},
            "max_ms": total.max_ms,
            **self._cpu_columns(),
            **({"rate": self.setup.rate, "backlog": total.backlog} if self.setup.rate else {}),
            **catalog.own_measures(total.scripts, total.seconds),
            **({"beside_tps": self._beside_total.transactions / self._beside_total.seconds} if self._beside else {}),
            **(stalls.summary(intervals, self.setup.rate) if self.setup.sample else {}),
            **({"io": self._driver.io} if self._driver.io else {}),
            **self.columns,
        }
        return {
            "trials": pd.DataFrame([{k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in row.items()}]),
            "intervals": intervals,
            "metrics": pd.DataFrame(metrics, columns=["t_s", "metric", "value"]),
            "latency": histogram,
        }

    def _job(self, seed: int) -> Job:
        setup, placement = self.setup, placements(self.setup)[1]
        cpus = len(placement.cpus or machine.allowed_cpus())
        # A native process keeps about three server CPUs busy. Python needs every core that it can get.
        enough = cpus if setup.driver == "pymysql" or setup.pin else math.ceil(cpus / 3)
        return Job(
            address=self.server.address(setup.transport),
            scripts=setup._scripts,
            threads=setup.threads,
            seed=seed * 1000 + 2 * self.trial.arm_id,
            prepared=setup.prepared,
            rate=setup.rate,
            session=(*self.server.session_sql, *setup.session),
            processes=min(setup.processes or enough, setup.threads),
            placement=placement,
            io=setup.io,
            queued=self._queued(),
            sysbench=catalog.in_sysbench(setup.workload, setup.script_constants()),
        )

    def _queued(self) -> int:
        """Being woken for each reply is most of the client's cost. Waiting for several is harmless only when the server
        has a queue regardless and nobody waits for a row lock or the disk: closed-loop reads from memory."""
        setup = self.setup
        if setup.rate or not self.server.pid or not fits_in_pool(setup, self.server):
            return 0
        if not all(script.only_reads() for script in setup._scripts):
            return 0
        return setup.threads - 2 * len(placements(setup)[0].cpus or machine.allowed_cpus())

    def _check_scripts(self) -> None:
        """Run each script once, so that a mistake is reported with its line before anything is measured."""
        with Connection(self.job.address) as session:
            for sql in self.job.session:
                session.rows(sql)
            for script in (*self.setup._scripts, *self.setup._beside_scripts):
                try:
                    for statement, sql in script.render(Random(self.job.seed)):
                        session.rows(sql)
                        for variant in statement.variants()[: self.job.prepared]:
                            session.rows(f"SET @statement = X'{variant.encode().hex()}'")
                            session.rows("PREPARE trial FROM @statement")
                except SqlError as error:
                    if error.code not in _BAD_LUCK:
                        raise LabError(f"{script.source}, line {statement.line}: {error}") from None
                except (ArithmeticError, ValueError) as error:
                    raise LabError(f"{script.source}: {error}.") from None
                session.rows("ROLLBACK")

    def _confirm_transport(self) -> None:
        """Each transport's account can log in by no other, which also covers sysbench, not yet connected here."""
        address = self.job.address
        seen = self.server.control.rows(
            f"SELECT COUNT(*) FROM information_schema.processlist WHERE user = '{address.user}' "
            f"AND host LIKE '{'localhost' if address.socket else address.host + ':%'}'"
        )[0][0]
        if seen < self.job.threads:
            raise LabError(f"The server sees {seen} connections by {self.setup.transport}, not {self.job.threads}.")

    def _confirm(self) -> None:
        """While the warm-up runs, ask the server and the kernel whether things are as they were planned."""
        self.columns["open_transactions"] = counters.open_transactions(self.server)
        if not self.server.pid:
            return
        self.columns["server_threads"] = cpu.confirm(self.server.pid, placements(self.setup)[0], "server")
        for pid in self._driver.pids:
            cpu.confirm(pid, self.job.placement, "driver")
        self.columns["client_rss_mb"] = sum(psutil.Process(pid).memory_info().rss for pid in self._driver.pids) / 2**20

    def _read_usage(self) -> np.ndarray:
        server = cpu.seconds([self.server.pid]) if self.server.pid else np.full(3, np.nan)
        busy = disk.counters(self.server.datadir).get("disk_busy_s", np.nan) if self.server.datadir else np.nan
        return np.array([*cpu.seconds(self._driver.pids), *server, busy])

    def _sample(self, at: float) -> None:
        self._metrics += [(round(at, 3), name, value) for name, value in counters.sample(self.server).items()]
        self._next_sample = math.floor(at) + 1

    def _record(self, done: Slice, phase: str) -> None:
        if phase == "measure":
            self.measured.add(done)
        else:
            self._last_warmup = done
        spans = [[1.0, *tick] for tick in done.ticks]
        rest = np.array([done.seconds, done.transactions, done.queries]) - np.sum(spans or [[0, 0, 0]], axis=0)
        if spans and rest[0] < 0.5:  # the last replies, which came in just after the deadline
            spans[-1] = list(spans[-1] + rest)
        else:
            spans.append(list(rest))
        for seconds, transactions, queries in spans:
            self._clock += seconds
            rates = round(transactions / seconds, 1), round(queries / seconds, 1)
            self._intervals.append((round(self._clock, 3), round(seconds, 4), phase, *rates))

    def _cpu_columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for side, (total, user, kernel) in (("client", self._usage[:3]), ("server", self._usage[3:6])):
            per_query = columns[f"{side}_cpu_us"] = float(total / self.measured.queries * 1e6)
            columns[f"{side}_kernel_us"] = per_query * kernel / (user + kernel) if user + kernel > 0 else np.nan
        client, server, disk_busy = self._usage[[0, 3, 6]] / self.measured.seconds
        server_cpus, client_cpus = (set(place.cpus or machine.allowed_cpus()) for place in placements(self.setup))
        columns["limit"] = limits.limit(
            client_busy=client,
            server_busy=server,
            disk_busy=disk_busy,
            client_cpus=client_cpus,
            server_cpus=server_cpus,
            client_most=self.job.threads if self.setup.driver == "sysbench" else self.job.processes,
            threads=self.job.threads,
            kept_rate=bool(
                self.setup.rate and self.measured.transactions >= 0.98 * self.setup.rate * self.measured.seconds
            ),
        )
        return columns
