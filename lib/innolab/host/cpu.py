"""CPU time of processes, and the placement of their threads."""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from innolab.errors import LabError, TrialFailed
from innolab.processes import SPECULATION, Placement

_TICKS = 100  # USER_HZ, the unit of /proc/PID/stat
_CONTROL_LINES = ("Speculation_Store_Bypass", "SpeculationIndirectBranch")  # in prctl's order


def seconds(pids: Iterable[int]) -> np.ndarray:
    """Total, user and kernel seconds. The total is exact; its split is sampled by the kernel's tick."""
    times = np.zeros(3)
    for pid in pids:
        try:
            total = time.clock_gettime(~pid << 3 | 2)  # the clock id that clock_getcpuclockid(3) gives
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            raise TrialFailed("a process under measurement is gone") from None
        times += total, int(fields[11]) / _TICKS, int(fields[12]) / _TICKS
    return times


def thread_statuses(pid: int, *names: str) -> list[dict[str, str]]:
    """The named lines of each thread's status."""
    statuses, line = [], re.compile(rf"\n({'|'.join(names)}):\s*(.*)")
    for thread in os.listdir(f"/proc/{pid}/task"):
        try:
            with open(f"/proc/{pid}/task/{thread}/status", "rb", buffering=0) as file:
                statuses.append(dict(line.findall(file.read().decode(errors="replace"))))
        except OSError:
            continue  # the thread has ended
    return statuses


def confirm(pid: int, placement: Placement, what: str) -> int:
    """Check that every thread runs where and how it was asked to, and return how many there are."""
    threads = [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    if placement.preload and Path(placement.preload).resolve().name not in Path(f"/proc/{pid}/maps").read_text():
        raise LabError(f"The {what} did not load {placement.preload}. Check that it suits this binary.")
    for thread in threads if placement.cpus else ():
        try:
            allowed = os.sched_getaffinity(thread)
        except ProcessLookupError:
            continue
        if not allowed <= set(placement.cpus):
            raise LabError(f"A thread of the {what} may run on CPUs {sorted(allowed)}, not only {placement.cpus}.")
    for status in thread_statuses(pid, *_CONTROL_LINES):
        for control, line in enumerate(_CONTROL_LINES):
            state = status.get(line, "")
            if (control in SPECULATION[placement.speculation]) != (
                state in ("thread mitigated", "conditional disabled")
            ):
                raise LabError(f"A thread of the {what} has {line} {state!r}, which is not {placement.speculation!r}.")
    return len(threads)
