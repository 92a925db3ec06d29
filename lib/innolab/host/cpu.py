"""CPU time of processes, and the placement of their threads."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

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
    for library in filter(None, placement.preload.split(":")):
        if Path(library).resolve().name not in Path(f"/proc/{pid}/maps").read_text():
            raise LabError(f"The {what} did not load {library}. Check that it suits this binary.")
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


def move(pids: Iterable[int], cpus: Iterable[int]) -> None:
    """Put every thread of the processes on these CPUs."""
    for pid in pids:
        with suppress(FileNotFoundError):  # whoever reads its replies reports its death
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), cpus)


def stolen_s() -> float:
    """The CPU time that the hypervisor has withheld from this machine so far, to the kernel's tick."""
    with open("/proc/stat", "rb", buffering=0) as file:
        return int(file.read(256).split()[8]) / _TICKS


class Neighbours:
    """What else has had the CPUs since this was made: the hypervisor, and whatever this process did not start."""

    def __init__(self) -> None:
        self._start = self._read()

    def shares(self) -> dict[str, float]:
        capacity, unused, stolen, ours = self._read() - self._start
        other = capacity - unused - stolen - ours
        return {
            name: round(float(np.clip(100 * seconds / capacity, 0, 100)), 1)
            for name, seconds in (("steal_pct", stolen), ("other_cpu_pct", other))
        }

    @staticmethod
    def _read() -> np.ndarray:
        """In CPU seconds. Idle time is exact where busy time is sampled, and interrupts mostly serve the load."""
        ours, cpus = sum(os.times()[:4]), os.sched_getaffinity(0)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                ours += sum(child.cpu_times()[:4])
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        ticks = np.sum([list(map(int, line[4:9])) for line in lines if line[0] in {f"cpu{n}" for n in cpus}], axis=0)
        return np.array([time.monotonic() * len(cpus), ticks[:4].sum() / _TICKS, ticks[4] / _TICKS, ours])
