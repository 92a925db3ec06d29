"""The trace of one statement or transaction, as tables."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from innolab.servers.public import Server
from innolab.tools.tracing import clients
from innolab.tools.tracing.code import LINE
from innolab.tools.tracing.walk import Walk

# Those that a statement is likely to make. Any other goes by its number.
_SYSTEM_CALLS = {
    **{0: "read", 1: "write", 2: "open", 3: "close", 7: "poll", 8: "lseek", 9: "mmap", 10: "mprotect", 11: "munmap"},
    **{12: "brk", 14: "rt_sigprocmask", 17: "pread", 18: "pwrite", 24: "sched_yield", 28: "madvise", 44: "sendto"},
    **{45: "recvfrom", 54: "setsockopt", 72: "fcntl", 74: "fsync", 75: "fdatasync", 87: "unlink", 98: "getrusage"},
    **{186: "gettid", 202: "futex", 209: "io_submit", 228: "clock_gettime", 230: "clock_nanosleep", 257: "openat"},
    **{262: "fstatat", 271: "ppoll"},
}


@dataclass(frozen=True, eq=False)
class Trace:
    """Moments such as `at`, `start` and `end` count the instructions since the trace began. See runbooks/tracing.md."""

    instructions: int
    code_bytes: int
    statements: pd.DataFrame = field(repr=False)
    steps: pd.DataFrame = field(repr=False)
    calls: pd.DataFrame = field(repr=False)
    functions: pd.DataFrame = field(repr=False)
    system_calls: pd.DataFrame = field(repr=False)
    atomics: pd.DataFrame = field(repr=False)
    locks: pd.DataFrame = field(repr=False)

    @property
    def timeline(self) -> pd.DataFrame:
        """All but the single steps in one table, which Study.record can store and plot_trace can draw."""
        locks, system, atomics = self.locks, self.system_calls, self.atomics
        parts = [
            self.statements.assign(kind="statement", name=self.statements.sql),
            self.calls.assign(kind="call", name=self.calls.function),
            locks.assign(kind=locks.lock + " lock", name=locks.name.where(locks.name != "", locks.function)),
            system.assign(kind="system call", start=system["at"], end=system["at"]),
            atomics.assign(kind="atomic", name=atomics.function, start=atomics["at"], end=atomics["at"]),
        ]
        return pd.concat(parts, ignore_index=True)[["kind", "name", "start", "end", "depth", "own"]]


def trace(server: Server, sql: clients.Sql) -> Trace:
    """Follow a statement, or a list that makes a transaction, through a sandbox, one instruction at a time."""
    script = clients.statements(sql)
    with clients.traced(server, script) as (followed,):
        return tables(followed.walk, script, followed.ends)


def tables(walk: Walk, script: list[str], ends: list[int]) -> Trace:
    count = len(walk.addresses)
    calls, addresses = walk.calls.table(count), np.array(walk.addresses)
    innermost = np.zeros(count, int)
    for number, (start, end) in enumerate(zip(calls.start, calls.end, strict=True)):
        innermost[start:end] = number
    calls["own"] = np.bincount(innermost, minlength=len(calls))
    holds = sorted(walk.holds.done, key=lambda hold: hold.start)
    return Trace(
        instructions=count,
        code_bytes=walk.code.bytes_touched(addresses),
        statements=pd.DataFrame({"sql": script, "start": [0, *ends[:-1]], "end": ends}),
        steps=pd.DataFrame(
            {"address": addresses, "function": pd.Categorical(calls.function)[innermost], "call": innermost}
        ),
        calls=calls,
        functions=_functions(calls),
        system_calls=pd.DataFrame(
            [(at, _SYSTEM_CALLS.get(number, str(number)), function) for at, number, function in walk.system_calls],
            columns=["at", "name", "function"],
        ),
        atomics=pd.DataFrame(
            [(at, line_of(address), function) for at, address, function in walk.atomics],
            columns=["at", "line", "function"],
        ),
        locks=pd.DataFrame(
            [(line_of(one.address), walk.lock_name(one), one.mode, one.function, one.start, one.end) for one in holds],
            columns=["line", "name", "lock", "function", "start", "end"],
        ),
    )


def line_of(address: int) -> str:
    return hex(address // LINE * LINE)


def _functions(calls: pd.DataFrame) -> pd.DataFrame:
    """A call within another of the same function adds nothing to that function's total."""
    covered = calls.groupby("function").end.cummax().groupby(calls.function).shift(fill_value=0)
    counted = calls.assign(total=(calls.end - calls.start).where(calls.start >= covered, 0), calls=1)
    summed = counted.groupby("function", as_index=False)[["own", "total", "calls"]].sum()
    return summed.sort_values(["own", "function"], ascending=[False, True], ignore_index=True)
