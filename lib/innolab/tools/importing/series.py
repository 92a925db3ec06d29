"""The time series worth drawing in a comparison, with those of the runs that died."""

from collections.abc import Mapping

import pandas as pd

from innolab.results.run import Run
from innolab.tools.importing.headings import THROUGHPUTS
from innolab.tools.live.stalls import stalls

_LABELS = ["trial_id", "arm", "variant", "threads", "status"]


def tables(trials: pd.DataFrame, intervals: pd.DataFrame) -> Mapping[str, pd.DataFrame]:
    """The tables "series" and "stalls", for each variant's first run at each thread count and each run that died.

    Their key is `trial`, as a Run leaves the failed trials out of any table that has a `trial_id`.
    """
    intervals = intervals[intervals["phase"] == "measure"]
    timed = trials[trials["trial_id"].isin(intervals["trial_id"])].sort_values("trial_id")
    chosen = timed[(timed["status"] == "failed") | ~timed.duplicated(["variant", "threads", "status"])]
    intervals = intervals[intervals["trial_id"].isin(chosen["trial_id"])]
    series = chosen[_LABELS].merge(intervals.reindex(columns=["trial_id", "t_s", *THROUGHPUTS]))
    # A script without transactions has only its queries to stall.
    has_tps = intervals["tps"].gt(0).groupby(intervals["trial_id"]).transform("any").astype(bool)
    paced = intervals.assign(tps=intervals["tps"].where(has_tps, intervals["qps"]))
    found = stalls(Run({"trials": chosen.assign(status="ok"), "intervals": paced}, {}))
    found = found.drop(columns=["cause", "evidence", "also", "blocker", "began"])
    return {
        name: table.rename(columns={"trial_id": "trial"}) for name, table in (("series", series), ("stalls", found))
    }


def hangs(series: pd.DataFrame) -> list[str]:
    """A sentence on each run that died after it had stopped getting anything done."""
    notes = []
    for _, own in series[series["status"] == "failed"].groupby("trial"):
        working = own["t_s"][own[list(THROUGHPUTS)].gt(0).any(axis=1)]
        since = working.max() if len(working) else 0
        if since < own["t_s"].max():
            notes.append(f"A run of {own['variant'].iloc[0]} hung: it completed nothing from {since:g} s on.")
    return notes
