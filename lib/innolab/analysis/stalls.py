"""Find a trial's stalls."""

import numpy as np
import pandas as pd

from innolab.analysis.causes import causes
from innolab.analysis.rates import rates
from innolab.results.run import Run

STALLED_BELOW = 0.7  # of the offered rate or, in a closed loop, of the level around it
_STOPPED_BELOW = 0.1  # of the best two seconds; however long it lasts, that is no new level
_AROUND_S = 10
_LEAST_LOST_S = 0.3
_LEAST_IN_A_STEP = 20  # transactions, or chance alone would empty some steps
_COLUMNS = ["trial_id", "start_s", "end_s", "stall_s", "worst_tps", "cause", "lost_s"]


def summary(intervals: pd.DataFrame, steps: pd.DataFrame, rate: float | None) -> dict[str, float]:
    """The steadiness columns of trials.csv, from one trial's seconds and its finer steps, if it has any."""
    seconds = _measured(intervals)
    found = _find(steps if len(steps) else seconds, rate)
    return {
        "stall_s": float(found["stall_s"].sum()),
        "lost_pct": float(100 * found["lost_s"].sum() / seconds["duration_s"].sum()),
        "worst_tps": float(seconds["tps"].min()),
        "tps_cv": float(seconds["tps"].std() / seconds["tps"].mean()),
    }


def stalls(run: Run, disk_mb_per_s: float | None = None) -> pd.DataFrame:
    """One row for each unbroken stretch of low throughput, with its cause and the seconds' worth of work lost.

    The cause is "checkpoint limit", "no free pages", "disk saturated" or "none of these", and "unknown" without
    counters. A sign that is common while all is well is no cause.
    Given the disk's measured capacity, saturation is judged by it and not by the time that it was busy.
    """
    counters, trials, steps, rows = rates(run), run.trials.set_index("trial_id"), run.table("steps"), []
    for trial_id, intervals in run.intervals.groupby("trial_id"):
        finer = steps[steps["trial_id"] == trial_id]
        own = counters[counters["trial_id"] == trial_id]
        found = _find(finer if len(finer) else _measured(intervals), trials.loc[trial_id].get("rate"))
        server = run.manifest.get("servers", {}).get(trials.loc[trial_id].get("server_id"), {})
        io_capacity = float(server.get("settings", {}).get("innodb_io_capacity", 0))
        for stall, cause in zip(found.itertuples(), causes(found, own, disk_mb_per_s, io_capacity), strict=True):
            rows.append((trial_id, stall.start_s, stall.end_s, stall.stall_s, stall.worst_tps, cause, stall.lost_s))
    numbers = dict.fromkeys(_COLUMNS, float) | {"trial_id": int, "cause": object}
    return pd.DataFrame(rows, columns=_COLUMNS).astype(numbers)


def _measured(intervals: pd.DataFrame) -> pd.DataFrame:
    if "duration_s" not in intervals or intervals["duration_s"].isna().any():
        intervals = intervals.assign(duration_s=intervals["t_s"].diff().bfill().fillna(intervals["t_s"]))
    return intervals[intervals["phase"] == "measure"]


def _find(steps: pd.DataFrame, rate: float | None) -> pd.DataFrame:
    steps = _coarse_enough(steps[steps["tps"].notna() & (steps["duration_s"] > 0)])
    level = rate if rate and not np.isnan(rate) else _level(steps)
    low = steps["tps"] < STALLED_BELOW * level
    steps = steps.assign(
        start_s=steps["t_s"] - steps["duration_s"], lost=steps["duration_s"] * (1 - steps["tps"] / level)
    )
    found = steps[low].groupby((~low).cumsum()[low])
    found = found.agg(
        start_s=("start_s", "min"),
        end_s=("t_s", "max"),
        stall_s=("duration_s", "sum"),
        worst_tps=("tps", "min"),
        lost_s=("lost", "sum"),
    )
    return found[found["lost_s"] >= _LEAST_LOST_S].round(3)


def _coarse_enough(steps: pd.DataFrame) -> pd.DataFrame:
    """Steps joined until each usually holds enough transactions, but to no more than a second."""
    done = steps["tps"] * steps["duration_s"]
    if steps.empty or not done.any():
        return steps
    size = max(1, min(int(np.ceil(_LEAST_IN_A_STEP / done.mean())), round(1 / steps["duration_s"].median())))
    joined = steps.assign(done=done).groupby(np.arange(len(steps)) // size)
    joined = joined.agg({"t_s": "max", "duration_s": "sum", "done": "sum"})
    return joined.assign(tps=joined["done"] / joined["duration_s"])


def _level(steps: pd.DataFrame) -> pd.Series:
    """The median around each step. A median follows a lasting change of speed at once, and ignores a short dip."""
    tps, step_s = steps["tps"], steps["duration_s"].median() if len(steps) else 1

    def median(values: pd.Series, seconds: float, fewest: int) -> pd.Series:
        return values.rolling(max(fewest, round(seconds / step_s)) | 1, center=True, min_periods=1).median()

    running = tps[tps >= _STOPPED_BELOW * median(tps, 2, 1).max()]
    return median(running, _AROUND_S, 9).reindex(tps.index).ffill().bfill()
