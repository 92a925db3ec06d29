"""Put run folders and logs side by side, as the arms of one run in memory."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from innolab import paths
from innolab.errors import LabError
from innolab.importing.importer import Name, import_logs
from innolab.results.folder import read_run
from innolab.results.run import Run

_TABLES = ("intervals", "metrics", "latency")
_OWN = ["run", "arm", "repeat", "threads"]  # the columns that are set here
_FACTS = ("engine", "driver", "driver_version", "transport", "prepared", "warehouses")


def gather_runs(
    names: Sequence[Name], by: Sequence[str] = (), experiment: str = "", pattern: str = "", decimal: str = ""
) -> Run:
    """Open run folders, logs, folders of logs, or the reference runs of the studies named.

    Every table gains the columns `run` and `arm`. An arm is one run's trials that agree in all but their threads or,
    given `by`, the trials of all runs that agree in those columns. The manifest holds what is known of each arm under
    "arms", and under "paired" whether the arms took turns within the same repeats.
    """
    if not names:
        raise LabError("Name at least one run folder or log to compare.")
    runs = {label: _open(name, experiment, pattern, decimal) for label, name in _labelled(names).items()}
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in ("trials", *_TABLES)}
    arms: dict[str, Any] = {}
    last_id = 0
    for label, run in runs.items():
        trials = pd.concat([part for part in (run.trials, run.failed) if len(part)]).assign(run=label)
        trials = trials.sort_values(["arm_id", "repeat"] if "arm_id" in trials else "trial_id")
        columns = list(by) or [*(["run"] if len(runs) > 1 else []), *_varying(trials, run)] or ["run"]
        if missing := [name for name in columns if name not in trials]:
            raise LabError(f"{label} has no column {missing[0]}. Set `by` to some of: {', '.join(trials.columns)}.")
        trials["arm"] = [_arm_name(row) for row in trials[columns].to_dict("records")]
        for trial in trials.drop_duplicates("arm").to_dict("records"):
            arms.setdefault(trial["arm"], _facts(trial, run))
        for name in parts:
            table = trials if name == "trials" else run.table(name).drop(columns=_OWN, errors="ignore")
            parts[name].append(table.assign(trial_id=table["trial_id"] + last_id))
        last_id += int(trials["trial_id"].max())
    tables = {name: _stacked(some) for name, some in parts.items()}
    trials = tables["trials"]
    # Repeat 1 of one run or file has nothing to do with repeat 1 of another.
    origin = trials.reindex(columns=["run", "source", "repeat"])
    trials["repeat"] = origin.groupby(list(origin), dropna=False).ngroup() + 1
    trials["threads"] = trials["threads"].fillna(0).astype(int)
    manifest = {
        "experiments": {"compared": {"factors": _OWN}},
        "arms": arms,
        "paired": len(runs) == 1 and "source" not in trials,
        "notes": [note for run in runs.values() for note in run.manifest.get("notes", [])],
    }
    return Run(tables, manifest)


def _labelled(names: Sequence[Name]) -> dict[str, Name]:
    """Each by its last part or, where two of those are the same, by all that follows the folder they share."""
    whole = {os.path.abspath(os.path.expanduser(name)): name for name in names}
    short = {os.path.basename(path): name for path, name in whole.items()}
    if len(short) == len(whole):
        return short
    shared = os.path.commonpath(list(whole))
    return {os.path.relpath(path, shared): name for path, name in whole.items()}


def _open(name: Name, experiment: str, pattern: str, decimal: str) -> Run:
    path = Path(os.path.expanduser(name))
    if not os.path.exists(path) and os.path.isdir(paths.reference(str(name))):
        path = paths.reference(str(name))
    if not os.path.exists(path / "manifest.json"):
        with TemporaryDirectory() as scratch:
            return import_logs(path, scratch, pattern or None, decimal or None)
    run = read_run(path)
    held = list(dict.fromkeys([*run.trials["experiment"], *run.failed["experiment"]]))
    if not held:
        raise LabError(f"{name} holds no trials, so there is nothing to compare.")
    if experiment and experiment not in held and held != ["import"]:
        raise LabError(f"{name} has no experiment {experiment}. It has: {', '.join(held)}.")
    chosen = run.experiment(experiment if experiment in held else held[0])
    if len(held) > 1 and not experiment:
        note = f"{path.name} holds the experiments {', '.join(held)}. The first is used; `experiment` picks another."
        return replace(chosen, manifest={**chosen.manifest, "notes": [note]})
    return chosen


def _varying(trials: pd.DataFrame, run: Run) -> list[str]:
    """The factors that tell this run's arms apart."""
    plan = run.manifest.get("experiments", {}).get(trials["experiment"].iloc[0], {})
    factors = [name for name in plan.get("factors", []) if name in trials and name != "threads"]
    if "source" in factors and trials.groupby("threads", dropna=False)["source"].nunique().max() == 1:
        factors.remove("source")  # a sweep with a file for each thread count
    if "source" in trials and trials.groupby("source")["driver"].nunique().max() > 1:
        factors.append("driver")  # one file holds the runs of two tools
    return [name for name in dict.fromkeys(factors) if trials[name].nunique(dropna=False) > 1]


def _arm_name(levels: dict[Any, Any]) -> str:
    known = {name: level for name, level in levels.items() if pd.notna(level)}
    return (
        ", ".join(level if isinstance(level, str) else f"{name}={level}" for name, level in known.items()) or "unnamed"
    )


def _facts(trial: dict[Any, Any], run: Run) -> dict[str, Any]:
    manifest = run.manifest
    return {
        **{name: trial[name] for name in _FACTS if pd.notna(trial.get(name))},
        **{name: manifest[name] for name in ("study", "started", "parameters", "versions") if name in manifest},
        "host": manifest.get("hosts", {}).get(trial.get("host"), {}),
        "server": manifest.get("servers", {}).get(trial.get("server_id"), {}),
    }


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
