"""The stalls that lie between samples: a recording has one trial for each life of its server."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

_LEAST_UNANSWERED_S = 3  # a watch that is stopped in the middle of a sample has not had its answer either


def outages(trials: pd.DataFrame, counters: pd.DataFrame) -> Iterator[dict[str, Any]]:
    samples = counters.dropna(subset="uptime_s").groupby("trial_id")[["t_s", "uptime_s"]]
    first, last = samples.first(), samples.last()
    lives = trials.reindex(columns=["trial_id", "run", "experiment", "source", "driver", "unanswered_s"])
    lives = lives[lives["driver"].isna() & lives["trial_id"].isin(first.index)]
    for _, recording in lives.groupby(["run", "experiment", "source"], dropna=False):
        ids = sorted(recording["trial_id"])
        for earlier, later in zip(ids, ids[1:], strict=False):
            start_s, uptime_s = last["t_s"][earlier], first["uptime_s"][later]
            if (recording["experiment"] == "watch").all():
                gap_s = first["t_s"][later] - start_s
                yield _outage(earlier, start_s, gap_s, f"The server restarted, and gave no answer for {gap_s:.0f} s.")
            elif uptime_s < last["uptime_s"][earlier]:
                words = f"The server restarted. The capture has no clock, but its gap is at least {uptime_s:.0f} s."
                yield _outage(earlier, start_s, uptime_s, words)
        if (gap_s := recording["unanswered_s"].max()) >= _LEAST_UNANSWERED_S:
            words = f"The server gave no answer for the last {gap_s:.0f} s. It was down, frozen or out of reach."
            yield _outage(ids[-1], last["t_s"][ids[-1]], gap_s, words)


def _outage(trial_id: int, start_s: float, seconds: float, evidence: str) -> dict[str, Any]:
    times = {"start_s": start_s, "end_s": start_s + seconds, "stall_s": seconds, "lost_s": seconds}
    return {"trial_id": trial_id, **times, "worst_tps": 0, "cause": "server down", "evidence": evidence}
