"""Find a trial's stalls."""

import numpy as np
import pandas as pd

from innolab.results.run import Run

STALLED_BELOW = 0.7  # of the offered rate or, in a closed loop, of the level around it
_STOPPED_BELOW = 0.1  # of the best two seconds within ten minutes; that is no new level
_AROUND_S = 10
_LEAST_LOST_S = 0.3
_LEAST_IN_A_STEP = 20  # transactions, or chance alone would empty some steps
_BEST_WITHIN_S = 600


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


def in_load(run: Run) -> dict[int, pd.DataFrame]:
    """The stalls of each trial whose load was measured, by its id."""
    steps, intervals, found = run.table("steps"), run.intervals, {}
    steps = steps if "trial_id" in steps else intervals[:0]  # a notebook may store a table of its own under that name
    rate = run.trials.set_index("trial_id").reindex(columns=["rate"])["rate"]
    for number in intervals["trial_id"].unique():
        finer, seconds = (table[table["trial_id"] == number] for table in (steps, intervals))
        found[number] = _find(finer if len(finer) else _measured(seconds), rate[number])
    return found


def _measured(intervals: pd.DataFrame) -> pd.DataFrame:
    if "duration_s" not in intervals or intervals["duration_s"].isna().any():
        intervals = intervals.assign(duration_s=intervals["t_s"].diff().bfill().fillna(intervals["t_s"]))
    return intervals[intervals["phase"] == "measure"]


def _find(steps: pd.DataFrame, rate: float | None) -> pd.DataFrame:
    steps = _coarse_enough(steps[steps["tps"].notna() & (steps["duration_s"] > 0)])
    level = rate if rate and not np.isnan(rate) else level_around(steps, _AROUND_S)
    return dips(steps, level, STALLED_BELOW, _LEAST_LOST_S)


def dips(steps: pd.DataFrame, level: pd.Series | float, below: float, least_lost_s: float) -> pd.DataFrame:
    low = steps["tps"] < below * level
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
    return found[found["lost_s"] >= least_lost_s].round(3)


def _coarse_enough(steps: pd.DataFrame) -> pd.DataFrame:
    """Steps joined until each usually holds enough transactions, but to no more than a second."""
    done = steps["tps"] * steps["duration_s"]
    if steps.empty or not done.any():
        return steps
    size = max(1, min(int(np.ceil(_LEAST_IN_A_STEP / done.mean())), round(1 / steps["duration_s"].median())))
    joined = steps.assign(done=done).groupby(np.arange(len(steps)) // size)
    joined = joined.agg({"t_s": "max", "duration_s": "sum", "done": "sum"})
    return joined.assign(tps=joined["done"] / joined["duration_s"])


def level_around(steps: pd.DataFrame, around_s: float) -> pd.Series:
    """The median around each step. A median follows a lasting change of speed at once, and ignores a short dip."""
    tps, step_s = steps["tps"], steps["duration_s"].median() if len(steps) else 1

    def median(values: pd.Series, seconds: float, fewest: int) -> pd.Series:
        return values.rolling(max(fewest, round(seconds / step_s)) | 1, center=True, min_periods=1).median()

    best = median(tps, 2, 1).rolling(max(9, round(2 * _BEST_WITHIN_S / step_s)), center=True, min_periods=1).max()
    return median(tps[tps >= _STOPPED_BELOW * best], around_s, 9).reindex(tps.index).ffill().bfill()
