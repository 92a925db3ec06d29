"""An exact profile of a running program, in the pre-aggregated form that BOLT reads."""

import os
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE

import psutil

from innolab import processes
from innolab.errors import LabError
from innolab.processes import Placement
from innolab.programs import binaries


def missing() -> str | None:
    return binaries.missing("tracer") if platform.machine() == "x86_64" else "only x86-64 code can be traced"


def trace(pid: int, seconds: float) -> dict[Path, str]:
    """Follow the process's busiest thread, and return a profile for each file whose code it ran."""
    thread, one_cpu = _busiest_thread(pid), (min(os.sched_getaffinity(0)),)
    os.sched_setaffinity(thread, one_cpu)  # each step passes between the two, which is far quicker on one CPU
    command = [str(binaries.binary("tracer")), str(thread), str(round(seconds))]
    try:
        runs = processes.output(command, Placement(one_cpu), stderr=PIPE).splitlines()
    except LabError as error:
        raise LabError(f"{error}. See kernel.yama.ptrace_scope, or use a sampled profile.") from None
    locate, profiles = _locator(pid), defaultdict(list)
    for run in runs:
        first, last, target, returned, count = map(int, run.split())
        (file, start), (_, end), (other, there) = locate(first), locate(last), locate(target)
        profiles[file].append(f"{'f' if returned else 'F'} {start:x} {end:x} {count}")
        for side in {file, other}:  # to each file, an address in another is 0
            profiles[side].append(f"B {end * (side == file):x} {there * (side == other):x} {count} 0")
    return {Path(file): "\n".join(lines) + "\n" for file, lines in profiles.items() if os.path.isfile(file)}


def _busiest_thread(pid: int) -> int:
    def spent() -> dict[int, float]:
        return {thread.id: thread.user_time + thread.system_time for thread in psutil.Process(pid).threads()}

    before = spent()
    time.sleep(0.5)
    now = spent()
    return max(now, key=lambda thread: now[thread] - before.get(thread, 0))


def _locator(pid: int) -> Callable[[int], tuple[str, int]]:
    """From an address in the process to a file, and to the address that the file itself gives that code."""
    spans, bases = [], dict[str, int]()
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, *_, file = line.split(maxsplit=5)
        low, high = (int(edge, 16) for edge in span.split("-"))
        bases.setdefault(file, low)
        if "x" in permissions and os.path.isfile(file):
            spans.append((low, high, file, bases[file] if _is_movable(file) else 0))
    return lambda at: next(((file, at - base) for low, high, file, base in spans if low <= at < high), ("", 0))


def _is_movable(file: str) -> bool:
    with open(file, "rb") as elf:
        return elf.read(17)[16] == 3  # ET_DYN: a shared library, or a position-independent program
