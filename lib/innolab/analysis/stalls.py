"""Find a trial's stalls."""

import numpy as np
import pandas as pd

from innolab.analysis.causes import HELD_UP, UNNAMED, at_work, causes
from innolab.analysis.outages import outages
from innolab.analysis.rates import rates
from innolab.results.run import Run

STALLED_BELOW = 0.7  # of the offered rate or, in a closed loop, of the level around it
_STOPPED_BELOW = 0.1  # of the best two seconds within ten minutes; that is no new level
_AROUND_S = 10
_LEAST_LOST_S = 0.3
_LEAST_IN_A_STEP = 20  # transactions, or chance alone would empty some steps
_COLUMNS = ["trial_id", "start_s", "end_s", "stall_s", "worst_tps", "cause", "lost_s", "evidence"]
_WATCHED_BELOW, _WATCHED_AROUND_S, _WATCHED_LEAST_LOST_S = 0.5, 30, 1.0
_WATCHED_LEAST_LEVEL = 20  # statements a second
_LONE_LEAST_LOST_S = 2.0
_LEAST_QUEUE = 3  # threads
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


def stalls(run: Run, disk_mb_per_s: float | None = None) -> pd.DataFrame:
    """One row for each unbroken stretch of low throughput, with its cause, the evidence, and the work lost in seconds.

    The cause is "checkpoint limit", "no free pages", "disk saturated", "row locks", "table or metadata locks",
    "user locks", "server down" or "none of these", and "unknown" without counters.
    A sign that is common while all is well is no cause.
    Given the disk's measured capacity, saturation is judged by it and not by the time that it was busy.
    A server that was only watched has its statements for throughput, and no stall where nobody was waiting.
    """
    counters, steps, intervals, rows = rates(run), run.table("steps"), run.intervals, []
    for trial in run.trials.to_dict("records"):
        own, finer, seconds = (table[table["trial_id"] == trial["trial_id"]] for table in (counters, steps, intervals))
        if len(seconds):
            found = _find(finer if len(finer) else _measured(seconds), trial.get("rate"))
        elif own["questions_per_s"].notna().any():
            found = _in_counters(own)
        else:
            continue
        server = run.manifest.get("servers", {}).get(trial.get("server_id"), {})
        io_capacity = float(server.get("settings", {}).get("innodb_io_capacity", 0))
        for stall, why in zip(found.to_dict("records"), causes(found, own, disk_mb_per_s, io_capacity), strict=True):
            if stall.get("waited", True) or why["cause"] not in UNNAMED:
                rows.append({"trial_id": trial["trial_id"], **stall, **why})
    rows = sorted([*rows, *outages(run.trials, counters)], key=lambda row: (row["trial_id"], row["start_s"]))
    numbers = dict.fromkeys(_COLUMNS, float) | {"trial_id": int, "cause": object, "evidence": object}
    return pd.DataFrame(rows, columns=_COLUMNS).astype(numbers)


def _in_counters(counters: pd.DataFrame) -> pd.DataFrame:
    """An application's own load is less even than a benchmark's, so it takes a deeper and longer dip to be a stall.

    `waited` is false where no sample fell inside the dip, so that only a cause can show it to be a stall.
    """
    steps = counters.assign(duration_s=counters["t_s"].diff(), tps=counters["questions_per_s"]).dropna(subset="tps")
    level, usual_s = _level(steps, _WATCHED_AROUND_S), steps["duration_s"].median()
    # A quiet server has no level to fall from, and nor has one that was stalled throughout. A queue shows it even so.
    waiters = counters[["row_lock_waiters", "table_lock_waiters", "user_lock_waiters"]].sum(axis=1)
    queued = waiters.rolling(2).min() >= (at_work(counters) / 2).clip(lower=_LEAST_QUEUE)
    level = level.where(level >= _WATCHED_LEAST_LEVEL, np.where(queued[steps.index], np.inf, np.nan))
    found = _dips(steps, level, _WATCHED_BELOW, _WATCHED_LEAST_LOST_S)
    running = at_work(counters).set_axis(counters["t_s"]).dropna()
    waited, quiet = [], []
    for stall in found.itertuples():
        inside = running[(running.index > stall.start_s + 0.01) & (running.index < stall.end_s - 0.01)]
        before = running[(running.index <= stall.start_s + 0.01)].tail(_WATCHED_AROUND_S).median()
        busy = inside >= max(before, 1)
        unanswered = stall.stall_s > HELD_UP * usual_s * (len(inside) + 1)
        # At a few dozen statements a second chance makes such dips too, with one thread that happens to be running.
        lone = inside.max() <= 1 and (not busy.all() or stall.lost_s < _LONE_LEAST_LOST_S)
        # A load that ebbs away slowly falls under the level of the busy minutes, but no threads pile up.
        lately = steps["tps"][steps["t_s"] <= stall.start_s + 0.01].tail(_WATCHED_AROUND_S).median()
        ebbed = stall.worst_tps >= _WATCHED_BELOW * lately and inside.median() < _LEAST_QUEUE
        quiet.append(bool(len(inside) and (busy.mean() < 0.5 or lone or ebbed) and not unanswered))
        waited.append(bool(len(inside) or unanswered or running.empty))
    return found.assign(waited=waited)[~np.array(quiet, dtype=bool)]


def _measured(intervals: pd.DataFrame) -> pd.DataFrame:
    if "duration_s" not in intervals or intervals["duration_s"].isna().any():
        intervals = intervals.assign(duration_s=intervals["t_s"].diff().bfill().fillna(intervals["t_s"]))
    return intervals[intervals["phase"] == "measure"]


def _find(steps: pd.DataFrame, rate: float | None) -> pd.DataFrame:
    steps = _coarse_enough(steps[steps["tps"].notna() & (steps["duration_s"] > 0)])
    level = rate if rate and not np.isnan(rate) else _level(steps, _AROUND_S)
    return _dips(steps, level, STALLED_BELOW, _LEAST_LOST_S)


def _dips(steps: pd.DataFrame, level: pd.Series | float, below: float, least_lost_s: float) -> pd.DataFrame:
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


def _level(steps: pd.DataFrame, around_s: float) -> pd.Series:
    """The median around each step. A median follows a lasting change of speed at once, and ignores a short dip."""
    tps, step_s = steps["tps"], steps["duration_s"].median() if len(steps) else 1

    def median(values: pd.Series, seconds: float, fewest: int) -> pd.Series:
        return values.rolling(max(fewest, round(seconds / step_s)) | 1, center=True, min_periods=1).median()

    best = median(tps, 2, 1).rolling(max(9, round(2 * _BEST_WITHIN_S / step_s)), center=True, min_periods=1).max()
    return median(tps[tps >= _STOPPED_BELOW * best], around_s, 9).reindex(tps.index).ffill().bfill()
