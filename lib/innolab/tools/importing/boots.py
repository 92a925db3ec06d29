"""Runs or logs from boots with and without the kernel's mitigations, as the two sides of one comparison."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from innolab import paths
from innolab.errors import LabError
from innolab.results.folder import read_run
from innolab.results.run import Run
from innolab.tools.importing.gather import gather_runs
from innolab.tools.importing.importer import Name

_SIDES = {False: "mitigated", True: "unmitigated"}
_SAME_SIZE = 1.1  # times the queries in a transaction; retries add a few
_COLUMNS = ["boot", "transport", "threads", "repeat", "qps", "caveat"]
_LOGGED = "The logs do not show that the hardware and the server were the same, and the boots are told by their names."
_ONE_BOOT = "One side has a single boot, so the interval leaves out the variation from one boot to the next."


def gather_boots(run: Run, others: Sequence[Name], experiment: str = "boot") -> pd.DataFrame:
    """Trials whose column `boot` is `mitigated` or `unmitigated`. The table is empty without `others`.

    Other runs of the same study are compared with `run`, and each is labelled by the state that it recorded. Logs,
    imported or not, record none, so they are compared with each other, and the unmitigated ones are named `off`.
    `caveat` says what the comparison cannot show.
    """
    if not others:
        return pd.DataFrame(columns=_COLUMNS)
    folders = [paths.locate(name) for name in others]
    opened = [read_run(folder) for folder in folders if (folder / "manifest.json").exists()]
    if not any(other.manifest.get("hosts") for other in opened):
        return _of_logs(others)
    if len(opened) < len(others):
        raise LabError("Give either other runs of this study, or the logs of two boots, and not some of each.")
    for name, other in zip(others, opened, strict=True):
        if other.manifest.get("study") != run.manifest["study"] or other.experiment(experiment).trials.empty:
            raise LabError(f"{name} is not a finished run of this study, so it cannot be compared.")
        theirs = _conditions(other, experiment)
        for what, ours in _conditions(run, experiment).items():
            if theirs[what] != ours:
                raise LabError(
                    f"{name} differs in its {what}: {theirs[what]}, not {ours}. Only mitigations may differ."
                )
    return _of_runs([run, *opened], experiment)


def _of_logs(names: Sequence[Name]) -> pd.DataFrame:
    trials = gather_runs(names).trials
    off = trials["arm"].map(lambda arm: bool(re.search(r"(?<![a-z])off(?![a-z])", arm.lower())))
    if off.nunique() < 2:
        raise LabError(
            "Logs do not say which boot they are from. Put the word off into the name of those without mitigations, "
            f"and of no others. These are called: {'; '.join(trials['arm'].unique())}."
        )
    size = trials["qps"] / trials["tps"].where(trials["tps"] > 0)
    if size.max() > _SAME_SIZE * size.min() or trials["driver"].dropna().nunique() > 1:
        raise LabError(
            "These logs are of different workloads: they differ in the tool, or in the queries of a transaction. "
            "Only mitigations may differ."
        )
    throughput = trials["qps"] if trials["qps"].notna().all() else trials["tps"]  # never some of each
    trials = trials.assign(boot=off.map(_SIDES), qps=throughput, caveat=_LOGGED).reindex(columns=_COLUMNS)
    # A sweep is often a file for each number of connections, and those together are one repeat.
    repeat = trials.groupby(["boot", "threads"]).cumcount() + 1
    return trials.assign(transport=trials["transport"].astype(object).fillna("as logged"), repeat=repeat)


def _of_runs(runs: Sequence[Run], experiment: str) -> pd.DataFrame:
    states = [_host(run)["mitigations"] for run in runs]
    if all(state == states[0] for state in states):
        raise LabError("All these runs had the same mitigations. Make one under another kernel command line.")
    if len(set(map(str, states))) > 2:
        raise LabError("These runs had more than two sets of mitigations. Compare two at a time.")
    least = min(states, key=lambda state: str(state).count("Mitigation") - str(state).count("Vulnerable"))
    trials = pd.concat(
        run.experiment(experiment).trials.assign(boot=_SIDES[state == least], run=number)
        for number, (run, state) in enumerate(zip(runs, states, strict=True))
    )
    several = trials.groupby("boot")["run"].nunique().min() > 1
    if several:  # then a whole boot is one observation
        trials = trials.groupby(["boot", "transport", "threads", "run"], as_index=False)[["qps"]].mean()
        trials["repeat"] = trials["run"]
    return trials.assign(caveat="" if several else _ONE_BOOT)[_COLUMNS].reset_index(drop=True)


def _host(run: Run) -> dict[str, Any]:
    return next(iter(run.manifest["hosts"].values()))


def _conditions(run: Run, experiment: str) -> dict[str, object]:
    host, trials = _host(run), run.experiment(experiment).trials
    return {
        "hardware": (host["cpu_model"], host["cpus"], host["memory_gb"]),
        "kernel": host["kernel"],
        "engine": sorted(set(trials["version"])),
        "workload": (run.manifest["experiments"][experiment]["workloads"], sorted(set(trials["driver"]))),
    }
