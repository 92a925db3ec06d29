"""Experiments of the first release, whose plans are known only by a digest that cannot be computed again."""

from collections.abc import Mapping, Sequence
from typing import Any

from innolab.planning import plan
from innolab.results.run import Run
from innolab.servers import dialect


def could_be(stored: Run, name: str, trials: Sequence[plan.Trial], design: plan.Design) -> bool:
    """Whether all that the run folder says of the experiment agrees with what is asked now."""
    was = stored.manifest["experiments"][name]
    if (was["arms"] + len(was["skipped"]), was["slice_s"]) != (len(trials), design.slice_s):
        return False
    if design.paired or not set(was["workloads"]) <= set(plan.workloads(trials)):
        return False
    rows = stored.experiment(name).trials.to_dict("records")
    return all(_agrees(row, trials[row["arm_id"] - 1], stored.manifest["servers"][row["server_id"]]) for row in rows)


def _agrees(row: Mapping[Any, Any], trial: plan.Trial, server: Mapping[str, Any]) -> bool:
    load = trial.setup.load
    levels = {"threads": load.threads, "transport": load.transport, "rate": load.rate, **trial.arm}
    levels = {name: level for name, level in levels.items() if isinstance(level, str | int | float) and level != ""}
    for name in levels.keys() - {"driver", "io", "prepared", "was", "risk"}:  # these are stored as run, or reworded
        if dialect.normal(row.get(name)) != dialect.normal(levels[name]):
            return False
    # The pool is rounded up by a chunk size that was not recorded, and max_connections is raised for the load.
    variables = {"innodb_buffer_pool_chunk_size": str(2**27), **server["settings"]}
    differing = {line.split()[0] for line in dialect.mismatches(trial.setup.server.settings, variables)}
    adjusted = {line.split()[0] for line in server["adjusted"]} | {"max_connections"}
    return differing <= adjusted and row["duration_s"] >= 0.9 * load.seconds
