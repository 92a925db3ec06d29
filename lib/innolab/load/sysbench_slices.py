"""sysbench in short slices of a closed loop. One process stays warm, and its threads wait between slices.

sysbench can neither pause nor report on a part of its run. So its loop around `event` is replaced by one that does
the same work, two readings of the clock and a histogram, and keeps the counts in memory that it shares with us.
"""

import struct
import tempfile
import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from innolab.load import lua
from innolab.load.interface import Job, Slice
from innolab.load.sysbench import Sysbench
from innolab.load.workers import upper_ms

_BUCKETS = 40 * 32
_HEAD = 5  # in each thread's row: slices done, when the last ended, retries, and the total and longest latency

_LOOP = """
ffi.cdef [[int clock_gettime(int, long *); int open(const char *, int); long read(int, void *, size_t);
           void *mmap(void *, size_t, int, int, int, long); int close(int);]]
function thread_run(thread)
  local file = ffi.C.open({path}, 2)
  local row = ffi.cast("double *", ffi.C.mmap(nil, 8 * {width} * sysbench.opt.threads, 3, 1, file, 0))
  row = row + {width} * thread
  ffi.C.close(file)
  local clock, deadline = ffi.new("long[2]"), ffi.new("double[1]")
  local function now() ffi.C.clock_gettime(1, clock) return tonumber(clock[0]) * 1e9 + tonumber(clock[1]) end
  while ffi.C.read(0, deadline, 8) == 8 do
    local started = now()
    while started < deadline[0] do
      repeat
        local done, problem = pcall(event, thread)
        if not done then
          if type(problem) ~= "table" or problem.errcode ~= sysbench.error.RESTART_EVENT then error(problem, 2) end
          sysbench.hooks.before_restart_event(problem)
          row[2] = row[2] + 1
        end
      until done
      local ns = now() - started
      local fraction, exponent = math.frexp(math.max(ns, 32))
      local bucket = {head} + math.min({buckets} - 1, 32 * (exponent - 2) + math.floor(64 * fraction))
      row[bucket], row[3], row[4] = row[bucket] + 1, row[3] + ns, math.max(row[4], ns)
      started = started + ns
    end
    for script, count in ipairs(completed or {{}}) do
      local at = {head} + {buckets} + script - 1
      row[at], completed[script] = row[at] + count, 0
    end
    row[1] = started
    row[0] = row[0] + 1
  end
end
"""


class SlicedSysbench(Sysbench):
    shortest_s = 0.0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        width = _HEAD + _BUCKETS + len(job.scripts)
        self._file = tempfile.NamedTemporaryFile(prefix="innolab-")  # noqa: SIM115
        self._rows = np.asarray(np.memmap(self._file.name, float, "w+", shape=(job.threads, width)))
        loop = _LOOP.format(path=lua.quoted(self._file.name), width=width, head=_HEAD, buckets=_BUCKETS)
        try:
            self._launch(lua.source(job, loop), {"time": 0, "rand-seed": job.seed % 2**31 or 1})
        except BaseException:
            self.close()
            raise

    def start(self, seconds: float, edge: Callable[[], None]) -> None:
        assert self._process and self._process.stdin
        self._edge = edge
        self._rows[:] = 0
        edge()
        self._started = time.monotonic()
        self._deadline = self._started + seconds
        try:
            self._process.stdin.write(struct.pack("d", self._deadline * 1e9) * self.job.threads)
            self._process.stdin.flush()
        except BrokenPipeError:
            pass  # its last words are read next

    def wait(self, timeout: float) -> Slice | None:
        give_up = time.monotonic() + timeout
        while self._rows[:, 0].sum() < self.job.threads:
            if time.monotonic() >= give_up:
                return None
            if item := self._output.next(min(give_up, max(self._deadline, time.monotonic() + 0.002))):
                self._log.append(item[1] or "")
                if item[1] is None or item[1].startswith(("FATAL", "PANIC")):
                    raise self._failure()
        self._edge()
        totals, scripts = self._rows.sum(axis=0), self.job.scripts
        buckets, by_script = np.split(totals[_HEAD:].astype(int), [_BUCKETS])
        counts = [buckets.sum()] if self.job.sysbench else by_script
        completed = +Counter({script.name: int(count) for script, count in zip(scripts, counts, strict=True)})
        return Slice(
            seconds=float(self._rows[:, 1].max() / 1e9 - self._started),
            transactions=completed.total(),
            queries=sum(completed[script.name] * len(script.statements()) for script in scripts),
            retries=int(totals[2]),
            max_ms=float(self._rows[:, 4].max() / 1e6),
            total_ms=float(totals[3] / 1e6),
            latency=Counter({upper_ms(int(bucket)): int(buckets[bucket]) for bucket in np.flatnonzero(buckets)}),
            errors=+Counter({"ignored_by_sysbench": int(totals[2])}),
            scripts=completed,
        )

    def close(self) -> None:
        super().close()
        self._file.close()


def open_driver(job: Job) -> Sysbench:
    return SlicedSysbench(job) if job.sliced and not job.rate else Sysbench(job)
