"""A run's tables in memory."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from innolab.results import schema, sources
from innolab.results.sources import Source


@dataclass(frozen=True, eq=False)
class Run:
    """The tables of a run, or of one experiment in it. Failed trials appear in `failed` and nowhere else,
    and superseded ones in `superseded`."""

    _tables: Mapping[str, pd.DataFrame] = field(repr=False)
    manifest: Mapping[str, Any] = field(repr=False)
    _traced: tuple[str, ...] | None = field(default=None, repr=False)  # the experiments, if its tables name sources

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each arm in each repeat."""
        return sources.marked(self._with_status("ok"), self._sources)

    @property
    def failed(self) -> pd.DataFrame:
        return self._with_status("failed")

    @property
    def superseded(self) -> pd.DataFrame:
        """Trials of an experiment that was changed and measured again."""
        return self._with_status("superseded")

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
        table = self._tables.get(name, schema.empty(name))
        if table.empty and name in schema.KNOWN:
            table = schema.empty(name, table.columns)
        if "trial_id" not in table:
            return sources.marked(table.copy(), [] if self._traced is None else [self.source(f"{name}.csv")])
        trials = self.trials
        plans = self.manifest.get("experiments", {}).values()
        factors = ["experiment", "repeat", "engine", "driver", "threads", "host", "source"]
        factors += [factor for plan in plans for factor in plan["factors"]]
        joined = [column for column in dict.fromkeys(factors) if column in trials and column not in table]
        return sources.marked(table.merge(trials[["trial_id", *joined]], on="trial_id"), self._sources)

    def traced(self, without: Collection[str] = ()) -> "Run":
        """As a study hands it out: each table says which experiments or recorded table it came from.

        The trials of the experiments in `without` count as superseded.
        """
        trials = self._tables["trials"]
        trials = trials.assign(status=trials["status"].mask(trials["experiment"].isin(without), "superseded"))
        current = tuple(name for name in self.manifest.get("experiments", {}) if name not in without)
        return replace(self, _tables={**self._tables, "trials": trials}, _traced=current)

    def source(self, name: str) -> Source:
        if name.endswith(".csv"):
            return sources.source(name, self._tables.get(name.removesuffix(".csv"), schema.empty("")))
        trials = self._tables["trials"]
        own = trials[(trials["experiment"] == name) & (trials["status"] == "ok")]
        return sources.source(name, own[["trial_id", "duration_s", "tps"]].astype(float))

    @cached_property
    def _sources(self) -> list[Source]:
        return list(map(self.source, self._traced or ()))

    def experiment(self, name: str) -> "Run":
        """The part of the run that one call of `Study.measure` made."""
        trials = self._tables["trials"]
        trials = trials[(trials["experiment"] == name) & (trials["status"] != "superseded")]
        plans = self.manifest.get("experiments", {})
        own = plans.get(name, {}).get("factors", [])
        foreign = {factor for plan in plans.values() for factor in plan["factors"]} - {*own, *schema.COLUMNS["trials"]}
        trials = trials.drop(columns=[c for c in trials if c in foreign and trials[c].isna().all()])
        # Other experiments leave empty cells in a factor's column, which turns its integers into floats.
        floats = [c for c in (*own, "threads") if c in trials and trials[c].dtype == float]
        trials = trials.astype({c: int for c in floats if (trials[c] % 1 == 0).all()}).infer_objects()
        return replace(
            self, _tables={**self._tables, "trials": trials}, _traced=None if self._traced is None else (name,)
        )

    def _with_status(self, status: str) -> pd.DataFrame:
        trials = self._tables["trials"]
        if len(chosen := trials[trials["status"] == status]):
            return chosen.reset_index(drop=True)
        plans = self.manifest.get("experiments", {}).values()
        return schema.empty("trials", [*trials, *(factor for plan in plans for factor in plan["factors"])])
