"""A run's tables in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

# The columns that every run folder has. Factors and further measurements are added beside them.
COLUMNS = {
    "trials": [
        *("trial_id", "experiment", "repeat", "status", "engine", "driver", "threads", "duration_s", "tps", "qps"),
        *("errors", "p50_ms", "p95_ms", "p99_ms", "max_ms", "client_cpu_us", "server_cpu_us"),
    ],
    "intervals": ["trial_id", "t_s", "phase", "tps", "qps"],
    "metrics": ["trial_id", "t_s", "metric", "value"],
    "latency": ["trial_id", "upper_ms", "count"],
    "findings": ["figure_id", "claim", "article_value", "measured", "ci_low", "ci_high", "verdict", "reason"],
}


@dataclass(frozen=True, eq=False)
class Run:
    """The tables of a run, or of one experiment in it. Failed trials appear in `failed` and nowhere else."""

    _tables: Mapping[str, pd.DataFrame] = field(repr=False)
    manifest: Mapping[str, Any] = field(repr=False)

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each arm in each repeat."""
        return self._with_status("ok")

    @property
    def failed(self) -> pd.DataFrame:
        return self._with_status("failed")

    @property
    def intervals(self) -> pd.DataFrame:
        return self.table("intervals")

    @property
    def metrics(self) -> pd.DataFrame:
        return self.table("metrics")

    @property
    def latency(self) -> pd.DataFrame:
        return self.table("latency")

    @property
    def findings(self) -> pd.DataFrame:
        return self.table("findings")

    def table(self, name: str) -> pd.DataFrame:
        """The table NAME.csv, with each row's repeat and factors joined on. It is empty where there is none."""
        table = self._tables.get(name, pd.DataFrame(columns=COLUMNS.get(name, ["trial_id"])))
        if "trial_id" not in table:
            return table.copy()
        trials = self.trials
        plans = self.manifest.get("experiments", {}).values()
        factors = ["experiment", "repeat", "engine", "driver", "threads", "host", "source"]
        factors += [factor for plan in plans for factor in plan["factors"]]
        joined = [column for column in dict.fromkeys(factors) if column in trials and column not in table]
        return table.merge(trials[["trial_id", *joined]], on="trial_id")

    def experiment(self, name: str) -> "Run":
        """The part of the run that one call of `Study.measure` made."""
        trials = self._tables["trials"]
        trials = trials[trials["experiment"] == name]
        plans = self.manifest.get("experiments", {})
        own = plans.get(name, {}).get("factors", [])
        foreign = {factor for plan in plans.values() for factor in plan["factors"]} - {*own, *COLUMNS["trials"]}
        trials = trials.drop(columns=[c for c in trials if c in foreign and trials[c].isna().all()])
        if trials.empty and name in plans:  # every arm was left out, and the analysis still expects their columns
            trials = trials.reindex(
                columns=list(dict.fromkeys([*trials, *own, "transport", "limit", "series", "version"]))
            )
        # Other experiments leave empty cells in a factor's column, which turns its integers into floats.
        whole = [
            c for c in (*own, "threads") if c in trials and trials[c].dtype == float and (trials[c] % 1 == 0).all()
        ]
        trials = trials.astype(dict.fromkeys(whole, int)).infer_objects()
        return replace(self, _tables={**self._tables, "trials": trials})

    def _with_status(self, status: str) -> pd.DataFrame:
        trials = self._tables["trials"]
        return trials[trials["status"] == status].reset_index(drop=True)
