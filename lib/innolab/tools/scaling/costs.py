"""What this machine charges for passing something from one core to another."""

import pandas as pd

from innolab import processes
from innolab.errors import LabError
from innolab.host import topology
from innolab.host.machine import allowed_cpus
from innolab.programs import binaries


def handover_costs(repeats: int = 9) -> pd.DataFrame:
    """Nanoseconds to read a line that another core has written (`move_line`), and to hand a lock to a thread that is
    spinning (`spin`); and the CPU time that it takes to put a thread to sleep and wake it (`sleep`)."""
    cores = topology.read(allowed_cpus()).drop_duplicates("core")["cpu"].tolist()
    if len(cores) < 2:
        raise LabError("Timing a hand-over takes two cores, and there is one. Set mode to replay to use stored times.")
    rows = []
    for repeat in range(1, repeats + 1):
        lines = processes.output([binaries.binary("handover"), str(cores[0]), str(cores[1])]).splitlines()
        rows += [(repeat, operation, float(ns)) for operation, ns in map(str.split, lines)]
    return pd.DataFrame(rows, columns=["repeat", "operation", "ns"])
