"""A run's stalls with their causes, whether the lab gave the load or only watched it."""

import numpy as np
import pandas as pd

from innolab.analysis.rates import rates
from innolab.analysis.stalls import dips, in_load, level_around
from innolab.live.causes import HELD_UP, UNNAMED, at_work, causes
from innolab.live.outages import outages
from innolab.results.run import Run

_COLUMNS = ["trial_id", "start_s", "end_s", "stall_s", "worst_tps", "cause", "lost_s", "evidence"]
_WATCHED_BELOW, _WATCHED_AROUND_S, _WATCHED_LEAST_LOST_S = 0.5, 30, 1.0
_WATCHED_LEAST_LEVEL = 20  # statements a second
_LONE_LEAST_LOST_S = 2.0
_LEAST_QUEUE = 3  # threads


def stalls(run: Run, disk_mb_per_s: float | None = None) -> pd.DataFrame:
    """One row for each unbroken stretch of low throughput, with its cause, the evidence, and the work lost in seconds.

    The cause is "checkpoint limit", "no free pages", "disk saturated", "row locks", "table or metadata locks",
    "user locks", "server down" or "none of these", and "unknown" without counters.
    A sign that is common while all is well is no cause.
    Given the disk's measured capacity, saturation is judged by it and not by the time that it was busy.
    A server that was only watched has its statements for throughput, and no stall where nobody was waiting.
    """
    counters, of_load, rows = rates(run), in_load(run), []
    for trial in run.trials.to_dict("records"):
        own = counters[counters["trial_id"] == trial["trial_id"]]
        if trial["trial_id"] in of_load:
            found = of_load[trial["trial_id"]]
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
    level, usual_s = level_around(steps, _WATCHED_AROUND_S), steps["duration_s"].median()
    # A quiet server has no level to fall from, and nor has one that was stalled throughout. A queue shows it even so.
    waiters = counters[["row_lock_waiters", "table_lock_waiters", "user_lock_waiters"]].sum(axis=1)
    queued = waiters.rolling(2).min() >= (at_work(counters) / 2).clip(lower=_LEAST_QUEUE)
    level = level.where(level >= _WATCHED_LEAST_LEVEL, np.where(queued[steps.index], np.inf, np.nan))
    found = dips(steps, level, _WATCHED_BELOW, _WATCHED_LEAST_LOST_S)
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
