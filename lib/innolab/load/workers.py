"""A driver made of worker processes that keep their connections open between slices.

A worker reads the length of each slice in nanoseconds, and prints these lines:

    ready IO         its connections are set up
    done JSON        the slice is over
    fatal MESSAGE    it cannot go on

It prints nothing during a slice, so that the controlling process can sleep.
"""

import functools
import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from subprocess import PIPE, STDOUT, Popen
from typing import Any

from innolab import processes
from innolab.errors import FROZEN, TrialFailed
from innolab.load.interface import TICK_NS, Job, Slice


class Workers:
    shortest_s = 0.0

    def __init__(self, job: Job, launch: Callable[["Workers", range], None], prepared: bool) -> None:
        self.job, self.prepared = job, prepared
        self.pids: list[int] = []
        self.io: str | None = None
        self._workers: list[Popen[bytes]] = []
        self._output = processes.Lines()
        try:
            count = min(job.processes, job.threads)
            for first in range(count):
                launch(self, range(first, job.threads, count))
            deadline = time.monotonic() + processes.patience() + job.threads / 20
            for _ in self._workers:
                if not (line := self._next_line(deadline)):
                    raise TrialFailed(f"{FROZEN} while the driver was connecting")
                self.io = line[1] or None
        except BaseException:
            self.close()
            raise

    def spawn(self, command: Sequence[str], setup: bytes, fds: Sequence[int] = ()) -> None:
        worker = processes.spawn(command, self.job.placement, stdin=PIPE, stdout=PIPE, stderr=STDOUT, pass_fds=fds)
        self._workers.append(worker)
        self.pids.append(worker.pid)
        self._output.follow(worker)
        self._tell(worker, setup)

    def start(self, seconds: float, edge: Callable[[], None]) -> None:
        self._edge = edge
        self._reports: list[dict[str, Any]] = []
        edge()
        for worker in self._workers:
            self._tell(worker, b"%d\n" % round(seconds * 1e9))

    def wait(self, timeout: float) -> Slice | None:
        deadline = time.monotonic() + timeout
        while len(self._reports) < len(self._workers):
            if not (line := self._next_line(deadline)):
                return None
            self._reports.append(json.loads(line[1]))
        self._edge()
        whole = Slice()
        transactions: Counter[str] = Counter()
        queries: Counter[str] = Counter()
        for done in self._reports:
            whole.add(self._decode(done))
            transactions.update(done["tick_transactions"])
            queries.update(done["tick_queries"])
        # The first workers' load can delay the start of the last, so the slice is longer than any one's part of it.
        elapsed_ns = max(done["end_ns"] for done in self._reports) - min(done["start_ns"] for done in self._reports)
        whole.seconds = elapsed_ns / 1e9
        whole.ticks = [(transactions[tick], queries[tick]) for tick in map(str, range(elapsed_ns // TICK_NS))]
        return whole

    def close(self) -> None:
        self._output.close()
        for worker in self._workers:
            processes.kill(worker)

    def _tell(self, worker: Popen[bytes], message: bytes) -> None:
        assert worker.stdin
        try:
            worker.stdin.write(message)
            worker.stdin.flush()
        except BrokenPipeError:
            pass  # its last words are read next

    def _next_line(self, deadline: float) -> tuple[str, str] | None:
        while item := self._output.next(deadline):
            if (line := item[1]) is None:
                raise TrialFailed("the load driver died")
            kind, _, rest = line.partition(" ")
            if kind == "fatal":
                raise TrialFailed(rest)
            if kind in ("ready", "done"):
                return kind, rest
        return None

    def _decode(self, done: dict[str, Any]) -> Slice:
        whole = Slice(
            **{name: done[name] for name in ("transactions", "queries", "retries", "backlog")},
            max_ms=done["max_ns"] / 1e6,
            errors=Counter(done["errors"]),
        )
        if done["slowest_ns"]:
            whole.slowest_ms = done["slowest_ns"] / 1e6
            script = self.job.scripts[done["slowest_script"]]
            whole.slowest = f"{script.name}, line {script.statements()[done['slowest_statement']].line}"
        for index, own in done["scripts"].items():
            name = self.job.scripts[int(index)].name
            whole.total_ms += own["total_ns"] / 1e6
            whole.script_ms[name], whole.script_errors[name] = own["total_ns"] / 1e6, own["errors"]
            whole.failed += Counter({name: own["failed"]})
            for bucket, count in own["buckets"].items():
                edge = upper_ms(int(bucket))
                whole.latency[edge] += count
                whole.script_latency[name, edge] += count
                whole.scripts[name] += count
        return whole


@functools.cache
def upper_ms(bucket: int) -> float:
    octave, step = divmod(bucket, 32)
    return float(f"{((33 + step) << (octave - 5)) / 1e6:.4g}")
