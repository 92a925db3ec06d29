"""Find write stalls in a trial's seconds, and say what each one ran into."""

import numpy as np
import pandas as pd

from innolab.results.metrics import GAUGES
from innolab.results.run import Run

STALLED_BELOW = 0.7  # of the offered rate or, in a closed loop, of the trial's upper-quartile interval
_COLUMNS = ["trial_id", "start_s", "end_s", "stall_s", "worst_tps", "cause"]


def rates(run: Run) -> pd.DataFrame:
    """metrics.csv with a column for each metric. Gauges stay as they are; a counter becomes NAME_per_s."""
    metrics = run.metrics
    metrics = metrics[~metrics["metric"].str.startswith(("errors_", "transactions_"))] if len(metrics) else metrics
    if metrics.empty:
        return pd.DataFrame(columns=["trial_id", "t_s"])
    wide = metrics.pivot_table("value", ["trial_id", "t_s"], "metric").rename_axis(columns=None).reset_index()
    totals = [name for name in wide.columns[2:] if name not in GAUGES]
    steps = wide.groupby("trial_id")[["t_s", *totals]].diff()
    per_second = steps[totals].div(steps["t_s"], axis=0).add_suffix("_per_s")
    factors = metrics.drop(columns=["t_s", "metric", "value"]).drop_duplicates("trial_id")
    return factors.merge(pd.concat([wide.drop(columns=totals), per_second], axis=1), on="trial_id")


def summary(intervals: pd.DataFrame, rate: float | None) -> dict[str, float]:
    """The steadiness columns of trials.csv, from one trial's intervals."""
    measured = _measured(intervals, rate)
    return {
        "stall_s": float(measured["duration_s"][measured["stalled"]].sum()),
        "worst_tps": float(measured["tps"].min()),
        "tps_cv": float(measured["tps"].std() / measured["tps"].mean()),
    }


def stalls(run: Run, disk_mb_per_s: float | None = None) -> pd.DataFrame:
    """One row for each unbroken stretch of low throughput, with its cause.

    The cause is "checkpoint limit", "no free pages", "disk saturated" or "none of these", and "unknown" without
    counters. Given the disk's measured capacity, saturation is judged by it and not by the time that it was busy.
    """
    counters, trials, rows = rates(run), run.trials.set_index("trial_id"), []
    for trial_id, intervals in run.intervals.groupby("trial_id"):
        measured = _measured(intervals, trials.loc[trial_id].get("rate"))
        own = counters[counters["trial_id"] == trial_id].dropna(axis=1, how="all")
        for _, stall in measured[measured["stalled"]].groupby((~measured["stalled"]).cumsum()):
            start, end = stall["t_s"].iloc[0] - stall["duration_s"].iloc[0], stall["t_s"].iloc[-1]
            cause = _cause(own[own["t_s"].between(start - 0.5, end + 0.5)], disk_mb_per_s) if len(own) else "unknown"
            rows.append((trial_id, start, end, stall["duration_s"].sum(), stall["tps"].min(), cause))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _measured(intervals: pd.DataFrame, rate: float | None) -> pd.DataFrame:
    if "duration_s" not in intervals or intervals["duration_s"].isna().any():
        intervals = intervals.assign(duration_s=intervals["t_s"].diff().bfill().fillna(intervals["t_s"]))
    measured = intervals[intervals["phase"] == "measure"]
    usual = rate if rate and not np.isnan(rate) else measured["tps"].quantile(0.75)
    return measured.assign(stalled=measured["tps"] < STALLED_BELOW * usual)


def _cause(during: pd.DataFrame, disk_mb_per_s: float | None) -> str:
    def peak(name: str, per: str | None = None) -> float:
        if name not in during or (per and per not in during):
            return np.nan
        return float((during[name] / (during[per] if per else 1)).max())

    # The age is sampled once a second and falls as soon as flushing starts, so near the limit counts as at it.
    if peak("checkpoint_age_bytes", "async_limit_bytes") >= 0.95:
        return "checkpoint limit"
    pool_full = "free_pages" in during and during["free_pages"].min() <= 0.002 * peak("pool_pages")
    if peak("free_page_waits_per_s") > 0 or (pool_full and peak("pool_misses_per_s") > 0):
        return "no free pages"
    if (
        peak("disk_write_bytes_per_s") >= 0.8 * 2**20 * disk_mb_per_s
        if disk_mb_per_s
        else peak("disk_busy_s_per_s") >= 0.9
    ):
        return "disk saturated"
    return "none of these"
