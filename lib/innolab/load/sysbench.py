"""sysbench as a driver, by its own accounts. Each stretch of load is a new process, and lasts whole seconds.

Its own count of queries includes failed attempts, so queries are counted from the scripts that completed. It reports
only transactions for each second, so a tick's queries assume the slice's mix. It times no single statement, draws a
retried transaction afresh, and stops at any error that is not retried.
"""

import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

from innolab import processes
from innolab.errors import FROZEN, TrialFailed
from innolab.load import lua
from innolab.load.interface import RETRIED, Job, Slice

_SOCKET = "socket"


class Sysbench:
    io: str | None = None
    shortest_s = 1.0

    def __init__(self, job: Job) -> None:
        self.job = job
        self.prepared = job.prepared and bool(job.sysbench)  # a translated script is sent as text
        self.pids: list[int] = []
        self._process: Popen[bytes] | None = None
        self._output = processes.Lines()
        self._slices = 0
        self._log: list[str] = []

    def start(self, seconds: float, edge: Callable[[], None]) -> None:
        self._seconds, self._edge = max(1, round(seconds)), edge
        self._log = []
        self._finished_at: list[float] = []
        self._completed: Counter[str] = Counter()
        self._slices += 1
        source = lua.source(self.job, lua.ENDING)
        options = {"time": self._seconds, "report-interval": int(self._seconds > 1), "histogram": "on"}
        self._launch(source, options | {"rand-seed": (self.job.seed + self._slices) % 2**31 or 1})
        edge()

    def wait(self, timeout: float) -> Slice | None:
        deadline = time.monotonic() + timeout
        while item := self._output.next(deadline):
            if (line := item[1]) is None:
                return self._result()
            if line.startswith(lua.FINISHED):
                _, at, *counts = line.split()
                self._finished_at.append(float(at))
                self._completed.update({s.name: int(n) for s, n in zip(self.job.scripts, counts, strict=False)})
                if len(self._finished_at) == self.job.threads:
                    self._edge()
            else:
                self._log.append(line)
        return None

    def close(self) -> None:
        self._output.close()
        if self._process:
            processes.kill(self._process)

    def _launch(self, source: str, own_options: Mapping[str, object]) -> None:
        """Start sysbench, and wait until its threads have connected."""
        # Every user can see a command line, and sysbench's option file cannot hold every password.
        address, placement = self.job.address, self.job.placement
        placement = replace(placement, environment=(*placement.environment, ("MYSQL_PWD", address.password)))
        with tempfile.TemporaryDirectory(prefix="innolab-") as folder:
            script = Path(folder, "workload.lua")
            script.write_text(source, encoding="utf-8")
            if address.socket:  # sysbench would split the socket's own path at a comma
                Path(folder, _SOCKET).symlink_to(Path(address.socket).absolute())
            options = [f"--{name}={value}" for name, value in {**self._options(), **own_options}.items()]
            command = ["sysbench", *options, str(script), *self.job.sysbench[1:], "run"]
            self._process = processes.spawn(command, placement, stdin=PIPE, stdout=PIPE, stderr=STDOUT, cwd=folder)
            self.pids = [self._process.pid]
            self._output.follow(self._process)
            deadline = time.monotonic() + processes.patience() + self.job.threads / 20
            while "Threads started!" not in self._log[-1:]:
                if not (item := self._output.next(deadline)):
                    raise TrialFailed(f"{FROZEN} while sysbench was connecting")
                if item[1] is None:
                    raise self._failure()
                self._log.append(item[1])

    def _options(self) -> dict[str, object]:
        job, address = self.job, self.job.address
        where = (
            {"mysql-socket": _SOCKET} if address.socket else {"mysql-host": address.host, "mysql-port": address.port}
        )
        return {
            **where,
            **{"mysql-user": address.user, "mysql-db": address.database, "db-driver": "mysql"},
            "mysql-ignore-errors": ",".join(map(str, RETRIED)),
            "db-ps-mode": "auto" if job.prepared else "disable",
            **{"threads": job.threads, "rate": round(job.rate or 0), "rand-type": "uniform"},
        }

    def _result(self) -> Slice:
        assert self._process
        failed = self._process.wait() or len(self._finished_at) < self.job.threads
        processes.kill(self._process)
        if failed:
            raise self._failure()
        log = "\n".join(self._log)
        said = {label: float(number) for label, number in re.findall(r"^ +([a-z ]+): +([\d.]+)", log, re.MULTILINE)}
        latency: Counter[float] = Counter()
        for upper_ms, count in re.findall(r"^ *([\d.]+) \|\** +(\d+)$", log, re.MULTILINE):
            latency[float(upper_ms)] += int(count)
        seconds = re.findall(r"^\[ \d+s \] thds: \d+ tps: ([\d.]+)", log, re.MULTILINE)
        transactions, retries = int(said["transactions"]), int(said["ignored errors"])
        completed = Counter({self.job.scripts[0].name: transactions}) if self.job.sysbench else +self._completed
        queries = sum(completed[script.name] * len(script.statements()) for script in self.job.scripts)
        rates = [round(float(tps)) for tps in seconds[: self._seconds]]
        return Slice(
            seconds=self._seconds + max(self._finished_at) - min(self._finished_at),
            transactions=transactions,
            queries=queries,
            retries=retries,
            max_ms=said["max"],
            total_ms=sum(upper_ms * count for upper_ms, count in latency.items()),
            latency=latency,
            errors=+Counter({"ignored_by_sysbench": retries}),
            scripts=completed,
            ticks=[(rate, round(rate * queries / max(1, transactions))) for rate in rates],
            tick_s=1.0,
        )

    def _failure(self) -> TrialFailed:
        fatal = [line for line in self._log if line.startswith(("FATAL", "PANIC"))] or self._log[-1:]
        return TrialFailed(f"sysbench stopped: {' '.join(fatal[:2]) or 'it printed nothing'}")


def missing() -> str | None:
    return None if shutil.which("sysbench") else "sysbench is not installed (Debian: apt install sysbench)"
