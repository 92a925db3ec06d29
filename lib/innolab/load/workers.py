"""A driver made of worker processes that keep their connections open between slices.

A worker reads the length of each slice in nanoseconds, and prints these lines:

    ready IO                      its connections are set up
    tick TRANSACTIONS QUERIES     the slice's totals so far, at each whole second
    done JSON                     the slice is over
    fatal MESSAGE                 it cannot go on
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from subprocess import PIPE, STDOUT, Popen

import numpy as np

from innolab import processes
from innolab.errors import TrialFailed
from innolab.load.interface import Job, Slice


class Workers:
    def __init__(self, job: Job, launch: Callable[["Workers", range], None]) -> None:
        self.job = job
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
                    raise TrialFailed("the server did not answer while the driver was connecting")
                self.io = line[2] or None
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
        self._ticks: dict[int, list[list[int]]] = {pid: [[0, 0]] for pid in self.pids}
        self._parts: list[Slice] = []
        edge()
        for worker in self._workers:
            self._tell(worker, b"%d\n" % (seconds * 1e9))

    def wait(self, timeout: float) -> Slice | None:
        deadline = time.monotonic() + timeout
        while len(self._parts) < len(self._workers):
            if not (line := self._next_line(deadline)):
                return None
            pid, kind, rest = line
            if kind == "tick":
                self._ticks[pid].append([int(number) for number in rest.split()])
            else:
                self._parts.append(self._decode(rest))
        self._edge()
        whole = Slice()
        for part in self._parts:
            whole.add(part)
        whole.seconds = max(part.seconds for part in self._parts)
        common = min(map(len, self._ticks.values()))
        totals = np.sum([ticks[:common] for ticks in self._ticks.values()], axis=0)
        whole.ticks = [(int(transactions), int(queries)) for transactions, queries in np.diff(totals, axis=0)]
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

    def _next_line(self, deadline: float) -> tuple[int, str, str] | None:
        while item := self._output.next(deadline):
            pid, line = item
            if line is None:
                raise TrialFailed("the load driver died")
            kind, _, rest = line.partition(" ")
            if kind == "fatal":
                raise TrialFailed(rest)
            if kind in ("ready", "tick", "done"):
                return pid, kind, rest
        return None

    def _decode(self, text: str) -> Slice:
        done = json.loads(text)
        return Slice(
            seconds=done["elapsed_ns"] / 1e9,
            **{name: done[name] for name in ("transactions", "queries", "retries", "backlog")},
            max_ms=done["max_ns"] / 1e6,
            total_ms=done["total_ns"] / 1e6,
            latency=Counter({_upper_ms(int(bucket)): count for bucket, count in done["buckets"].items()}),
            errors=Counter(done["errors"]),
            scripts=Counter({self.job.scripts[int(index)].name: count for index, count in done["scripts"].items()}),
        )


def _upper_ms(bucket: int) -> float:
    octave, step = divmod(bucket, 32)
    return float(f"{((33 + step) << (octave - 5)) / 1e6:.4g}")
