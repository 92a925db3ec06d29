"""What this host charges for entering the kernel, and for sharing a cache line."""

import pandas as pd

from innolab import processes
from innolab.host import topology
from innolab.host.machine import allowed_cpus
from innolab.programs import binaries


def host_costs(repeats: int = 7) -> pd.DataFrame:
    """Nanoseconds for a `system_call`, a `context_switch`, and an atomic write by each of two cores, to one cache
    line (`write_one_line`) or to two (`write_two_lines`). The table is empty where there is no compiler."""
    cores = topology.read(allowed_cpus()).drop_duplicates("core")["cpu"].tolist()
    rows = []
    for repeat in () if binaries.missing("microbench") else range(1, repeats + 1):
        lines = processes.output([binaries.binary("microbench"), str(cores[0]), str(cores[:2][-1])]).splitlines()
        rows += [(repeat, operation, float(ns)) for operation, ns in map(str.split, lines)]
    return pd.DataFrame(rows, columns=["repeat", "operation", "ns"])
