"""An exact profile of a running program, in the pre-aggregated form that BOLT reads."""

import os
import time
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import psutil

from innolab.tools.tracing import stepper
from innolab.tools.tracing.code import Code


def trace(pid: int, seconds: float) -> dict[Path, str]:
    """Follow the process's busiest thread, and return a profile for each file whose code it ran."""
    profiles = defaultdict(list)
    with closing(Code(pid)) as code:
        for (first, last, target, returned), count in _runs(_busiest_thread(pid), code, seconds).items():
            (file, start), (_, end), (other, there) = map(code.locate, (first, last, target))
            profiles[file].append(f"{'f' if returned else 'F'} {start:x} {end:x} {count}")
            for side in {file, other}:  # to each file, an address in another is 0
                profiles[side].append(f"B {end * (side == file):x} {there * (side == other):x} {count} 0")
    return {Path(file): "\n".join(lines) + "\n" for file, lines in profiles.items() if os.path.isfile(file)}


def _runs(thread: int, code: Code, seconds: float) -> Counter[tuple[int, int, int, bool]]:
    """Straight runs of code: the first and last address, where the last one led, and whether a return began it."""
    addresses: list[int] = []
    with stepper.attached(thread, min(os.sched_getaffinity(0))) as steps:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            addresses += [registers[stepper.RIP] for registers in steps.step()]
    runs: Counter[tuple[int, int, int, bool]] = Counter()
    first, returned = 0, False
    for last, target in pairwise(addresses):
        instruction = code[last]
        if instruction.flow in ("call", "return", "jump") and target != instruction.decoded.next_ip:
            if first:
                runs[first, last, target, returned] += 1
            first, returned = target, instruction.flow == "return"
    return runs


def _busiest_thread(pid: int) -> int:
    def spent() -> dict[int, float]:
        return {thread.id: thread.user_time + thread.system_time for thread in psutil.Process(pid).threads()}

    before = spent()
    time.sleep(0.5)
    now = spent()
    return max(now, key=lambda thread: now[thread] - before.get(thread, 0))
