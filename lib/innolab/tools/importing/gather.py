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
from innolab.results.folder import read_run
from innolab.results.run import Run
from innolab.tools.importing import captures, series
from innolab.tools.importing.headings import THROUGHPUTS
from innolab.tools.importing.importer import Name, import_logs
from innolab.tools.importing.repeats import WORKLOAD

_TABLES = ("intervals", "metrics", "latency", "lock_waits", "digests", "threads", "transactions")
_OWN = ["run", "arm", "variant", "panel", "repeat", "threads"]  # the columns that are set here
_FACTS = ("engine", "driver", "driver_version", "transport", "prepared", "warehouses")
_FIGURES = ("threads", *THROUGHPUTS, "transactions", "queries", "errors", "duration_s", "mean_ms", "max_ms")


def gather_runs(
    names: Sequence[Name], by: Sequence[str] = (), experiment: str = "", pattern: str = "", decimal: str = ""
) -> Run:
    """Open run folders, logs, folders of logs, or the reference runs of the studies named.

    Every table gains the columns `run` and `arm`. An arm is one run's trials that agree in all but their threads or,
    given `by`, the trials of all runs that agree in those columns. The manifest holds what is known of each arm under
    "arms", and under "paired" whether the arms took turns within the same repeats.

    The factors that still vary within an arm are listed under "within": arms are to be compared at each of their
    levels. The column `variant` names an arm at one such level. "across" is the one of these factors, or threads, with
    the most levels, and the column `panel` names the levels of the others. The tables "series" and "stalls" hold the
    runs to draw against time, among them those that died.
    """
    if not names:
        raise LabError("Name at least one run folder or log to compare.")
    opened = {label: _open(name, experiment, pattern, decimal) for label, name in _labelled(names).items()}
    runs = {label: run for label, (run, _) in opened.items()}
    factors: list[str] = []
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in ("trials", *_TABLES)}
    arms: dict[str, Any] = {}
    last_id = 0
    for label, run in runs.items():
        trials = pd.concat([part for part in (run.trials, run.failed) if len(part)]).assign(run=label)
        trials = trials.sort_values(["arm_id", "repeat"] if "arm_id" in trials else "trial_id")
        columns = list(by) or [*(["run"] if len(runs) > 1 else []), *_varying(trials, run)] or ["run"]
        if missing := [name for name in columns if name not in trials]:
            raise LabError(f"{label} has no column {missing[0]}. Set `by` to some of: {', '.join(trials.columns)}.")
        trials["arm"] = _names(trials, columns)
        trials = _with_clocks(trials, run)
        for trial in trials.drop_duplicates("arm").to_dict("records"):
            arms.setdefault(trial["arm"], _facts(trial, run))
        factors += _factors(trials, run)
        for name in parts:
            table = trials if name == "trials" else run.table(name).drop(columns=_OWN, errors="ignore")
            if name == "intervals":
                table = _stacked([table, opened[label][1]])
            parts[name].append(table.assign(trial_id=table["trial_id"] + last_id))
        last_id += int(trials["trial_id"].max())
    tables = {name: _stacked(some) for name, some in parts.items()}
    recounted = _count_queries_alike(tables)
    trials = tables["trials"]
    # Repeat 1 of one run or file has nothing to do with repeat 1 of another.
    origin = trials.reindex(columns=["run", "source", "repeat"])
    trials["repeat"] = origin.groupby(list(origin), dropna=False).ngroup() + 1
    trials["threads"] = trials["threads"].fillna(0).astype(int)
    trials = trials.reindex(columns=list(dict.fromkeys([*trials, *THROUGHPUTS])))
    trials, copied = _without_copies(trials, factors)
    within = _within(trials, factors)
    across = max(["threads", *within], key=lambda name: trials[name].nunique())
    others = [name for name in (*within, "threads") if name != across and trials[name].nunique() > 1]
    tables["trials"] = trials.assign(variant=_names(trials, ["arm", *within]), panel=_names(trials, others))
    tables |= series.tables(tables["trials"], tables["intervals"])
    notes = [note for run in runs.values() for note in run.manifest.get("notes", [])]
    manifest = {
        "experiments": {"compared": {"factors": _OWN}},
        "arms": arms,
        "paired": len(runs) == 1 and "source" not in trials,
        "notes": [*notes, *recounted, *copied, *series.hangs(tables["series"])],
        "within": within,
        "across": across,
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


def _open(name: Name, experiment: str, pattern: str, decimal: str) -> tuple[Run, pd.DataFrame]:
    """A run, and the intervals of its failed trials, which a Run does not show."""
    path = _locate(name)
    with TemporaryDirectory() as scratch:
        if os.path.exists(path / "manifest.json"):
            run = _experiment(read_run(path), name, experiment)
        else:
            run, path = import_logs(path, scratch, pattern or None, decimal or None), Path(scratch)
        if run.failed.empty or not (path / "intervals.csv").exists():
            return run, pd.DataFrame()
        intervals = pd.read_csv(path / "intervals.csv")
    return run, intervals[intervals["trial_id"].isin(run.failed["trial_id"])]


def _locate(name: Name) -> Path:
    path, reference = paths.locate(name), paths.reference(str(name))
    return reference if not os.path.exists(path) and os.path.isdir(reference) else path


def _experiment(run: Run, name: Name, experiment: str) -> Run:
    held = list(dict.fromkeys([*run.trials["experiment"], *run.failed["experiment"]]))
    if not held:
        raise LabError(f"{name} holds no trials, so there is nothing to compare.")
    if experiment and experiment not in held and held != ["import"]:
        raise LabError(f"{name} has no experiment {experiment}. It has: {', '.join(held)}.")
    chosen = run.experiment(experiment if experiment in held else held[0])
    if len(held) > 1 and not experiment:
        note = (
            f"{Path(name).name} holds the experiments {', '.join(held)}. The first is used; `experiment` picks another."
        )
        return replace(chosen, manifest={**chosen.manifest, "notes": [note]})
    return chosen


def _with_clocks(trials: pd.DataFrame, run: Run) -> pd.DataFrame:
    """`started` is the time of day from which a recording counts. After a restart, a capture counts anew."""
    if (trials["experiment"] == "watch").all():
        return trials.assign(started=run.manifest.get("started"))
    if "source" in trials and trials["driver"].isna().all():
        is_first = trials["trial_id"] == trials.groupby("source")["trial_id"].transform("min")
        return trials.assign(started=trials["source"].astype(str).map(captures.named_time).where(is_first))
    return trials


def _factors(trials: pd.DataFrame, run: Run) -> list[str]:
    plan = run.manifest.get("experiments", {}).get(trials["experiment"].iloc[0], {})
    return [name for name in plan.get("factors", []) if name in trials and name not in ("threads", WORKLOAD)]


def _varying(trials: pd.DataFrame, run: Run) -> list[str]:
    """The factors that tell this run's arms apart."""
    factors = _factors(trials, run)
    if "source" in factors and trials.groupby("threads", dropna=False)["source"].nunique().max() == 1:
        factors.remove("source")  # a sweep with a file for each thread count
    if "source" in trials and trials.groupby("source")["driver"].nunique().max() > 1:
        factors.append("driver")  # one file holds the runs of two tools
    return [name for name in dict.fromkeys(factors) if trials[name].nunique(dropna=False) > 1]


def _within(trials: pd.DataFrame, factors: list[str]) -> list[str]:
    """The factors that would otherwise pass for repeats. Files are left out, as `by` is there to pool them."""
    named = [name for name in dict.fromkeys(factors) if name not in ("source", *_OWN)]
    within = [name for name in named if trials.groupby("arm")[name].nunique().max() > 1]
    if WORKLOAD in trials and trials.groupby(["arm", "threads", *within], dropna=False)[WORKLOAD].nunique().max() > 1:
        within.append(WORKLOAD)
    return within


def _count_queries_alike(tables: dict[str, pd.DataFrame]) -> list[str]:
    """Before 1.0, sysbench leaves BEGIN and COMMIT out of its queries. Beside other runs, they are put back."""
    trials, intervals = tables["trials"], tables["intervals"]
    if "other_qps" not in trials or trials["other_qps"][trials["qps"].notna()].notna().all():
        return []
    factor = (1 + trials["other_qps"] / trials["qps"].where(trials["qps"] > 0)).fillna(1)
    trials["qps"] *= factor
    intervals["qps"] = intervals["qps"] * intervals["trial_id"].map(factor.set_axis(trials["trial_id"]))
    return ["The QPS of sysbench 0.4 and 0.5 includes BEGIN and COMMIT here, as that of the other runs does."]


def _without_copies(trials: pd.DataFrame, factors: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """Files that are pooled into one arm may hold the same run."""
    if WORKLOAD not in trials:
        return trials, []
    same = [name for name in dict.fromkeys(["arm", *factors, *_FIGURES]) if name in trials and name != "source"]
    copies = trials.duplicated(same) & trials[WORKLOAD].notna() & (trials["status"] == "ok")
    places = trials.loc[copies, ["source", "line", "arm"]].itertuples(index=False)
    notes = [
        f"{file}, line {line:.0f}: the run is a copy of another of {arm}, and is left out."
        for file, line, arm in places
    ]
    return trials[~copies], notes


def _names(trials: pd.DataFrame, columns: list[str]) -> list[str]:
    return [_arm_name(row) for row in trials[columns].to_dict("records")] if columns else [""] * len(trials)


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
