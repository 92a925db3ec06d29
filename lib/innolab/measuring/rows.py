"""A trial's row in trials.csv. It is built here and nowhere else."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from innolab.errors import LabError
from innolab.planning.setup import Trial
from innolab.store.journal import Measurement
from innolab.workloads.datasets import Dataset


def row(trial: Trial, repeat: int, seen: Mapping[str, Any], probed: Mapping[str, Any]) -> dict[str, Any]:
    """The factors' levels, the options as they ran, and last what the lab has `seen` and a notebook `probed`."""
    if clash := [name for name in probed if name in trial.arm or name in seen]:
        raise LabError(f"A probe's column {clash[0]} would overwrite the trial's column of that name. Rename it.")
    load, disk = trial.setup.load, trial.arm.get("disk")
    return {
        "repeat": repeat,
        "arm_id": trial.arm_id,
        **{name: _in_a_cell(level) for name, level in trial.arm.items()},
        **{name: getattr(load, name) for name in ("driver", "transport", "threads", "prepared")},
        "disk": disk if isinstance(disk, str) else str(trial.setup.server.disk or "real"),
        **seen,
        **probed,
    }


def failed(trial: Trial, repeat: int, error: Exception) -> Measurement:
    return Measurement(row(trial, repeat, {"status": "failed", "reason": " ".join(str(error).split())}, {}), {})


def _in_a_cell(level: Any) -> Any:
    return level.name if isinstance(level, Dataset) else level if pd.api.types.is_scalar(level) else str(level)
