"""CPU sets from the machine's real layout of cores, hyperthreads and NUMA nodes."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from innolab.host import machine


def read(allowed: Iterable[int], root: Path = Path("/")) -> pd.DataFrame:
    """One row for each allowed CPU: cpu, core (named by its first hyperthread) and node."""
    rows = []
    for cpu in sorted(allowed):
        folder = root / f"sys/devices/system/cpu/cpu{cpu}"
        siblings = folder / "topology/thread_siblings_list"
        core = int(siblings.read_text().replace("-", ",").split(",")[0]) if siblings.exists() else cpu
        node = next((int(path.name[4:]) for path in folder.glob("node[0-9]*")), 0)
        rows.append({"cpu": cpu, "core": core, "node": node})
    return pd.DataFrame(rows).sort_values(["node", "core", "cpu"], ignore_index=True)


def sets(layout: pd.DataFrame, quota: int | None = None) -> pd.DataFrame:
    """Doubling numbers of cores, without and with their hyperthreads. One node fills before the next is used."""
    cores = layout["core"].unique()
    most = min(len(cores), quota or len(cores))
    node_ends = layout.groupby("node")["core"].nunique().cumsum()
    counts = {most, *(2**power for power in range(most.bit_length())), *node_ends[node_ends <= most][:1]}
    rows = []
    for count in sorted(counts):
        whole = layout[layout["core"].isin(cores[:count])]
        for suffix, chosen in (("", whole.drop_duplicates("core")), ("-HT", whole)):
            if len(chosen) <= (quota or len(chosen)) and not (suffix and len(chosen) == count):
                rows.append(
                    {
                        "cpus": f"{count} core{'s' * (count > 1)}{suffix}",
                        "cores": count,
                        "hardware_threads": len(chosen),
                        "nodes": chosen["node"].nunique(),
                        "cpu_list": " ".join(map(str, sorted(chosen["cpu"]))),
                    }
                )
    return pd.DataFrame(rows)


def cpu_sets() -> pd.DataFrame:
    """The CPU sets that this machine offers. Pass a row's `cpu_list` as `server_cpus` or `client_cpus`."""
    return sets(read(os.sched_getaffinity(0)), machine.cpu_quota())


def split() -> tuple[tuple[int, ...], tuple[int, ...]]:
    """CPUs for the server and for the client: a quarter of the cores go to the client, at least one."""
    layout = read(machine.allowed_cpus())
    cores = layout["core"].unique()
    if len(cores) == 1:
        return (int(layout["cpu"].iloc[0]),), (int(layout["cpu"].iloc[-1]),)
    client = layout["core"].isin(cores[-max(1, len(cores) // 4) :])
    return tuple(layout["cpu"][~client].tolist()), tuple(layout["cpu"][client].tolist())


def shares(count: int) -> list[tuple[int, ...]]:
    """That many equal sets of whole cores, or none if there are too few."""
    layout = read(machine.allowed_cpus())
    cores = layout["core"].unique()
    each = len(cores) // count
    parts = [cores[number * each : (number + 1) * each] for number in range(count)] if each else []
    return [tuple(layout["cpu"][layout["core"].isin(part)].tolist()) for part in parts]
