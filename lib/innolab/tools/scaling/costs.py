"""What this machine charges for entering the kernel, and for passing something from one core to another."""

import pandas as pd

from innolab import processes
from innolab.errors import Unavailable
from innolab.host import topology
from innolab.programs import binaries


def handover_costs(repeats: int = 9) -> pd.DataFrame:
    """Nanoseconds to read a line that another core has written (`move_line`), and to hand a lock to a thread that is
    spinning (`spin`); and the CPU time that it takes to put a thread to sleep and wake it (`sleep`)."""
    if len(_two_cores()) < 2:
        raise Unavailable("Timing a hand-over takes two cores, and there is one.")
    if problem := binaries.missing("costs"):
        raise Unavailable(f"A hand-over cannot be timed: {problem}.")
    return _timed("handover", repeats)


def host_costs(repeats: int = 7) -> pd.DataFrame:
    """Nanoseconds for a `system_call`, a `context_switch`, and an atomic write by each of two cores, to one cache
    line (`write_one_line`) or to two (`write_two_lines`). The table is empty where there is no compiler."""
    return _timed("host", 0 if binaries.missing("costs") else repeats)


def _two_cores() -> list[int]:
    """A CPU of each, or of the only one."""
    return topology.usable().drop_duplicates("core")["cpu"].tolist()[:2]


def _timed(which: str, repeats: int) -> pd.DataFrame:
    cores, rows = _two_cores(), []
    for repeat in range(1, repeats + 1):
        lines = processes.output([binaries.binary("costs"), which, str(cores[0]), str(cores[-1])]).splitlines()
        if "starved" in lines:
            raise Unavailable("Timing a hand-over takes two cores that run at once, and these took turns.")
        rows += [(repeat, operation, float(ns)) for operation, ns in map(str.split, lines)]
    return pd.DataFrame(rows, columns=["repeat", "operation", "ns"])
