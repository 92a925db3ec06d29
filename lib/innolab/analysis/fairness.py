"""Whether two arms did the work that was asked, without which the faster one has shown nothing."""

import math
import re
from collections import defaultdict

import numpy as np
import pandas as pd

RATE_KEPT = 0.95  # the share of the offered rate that must have been started
_SEVERAL = 3
_WHOLE_MIX = "its transactions"


def doubt(top: pd.DataFrame, bottom: pd.DataFrame, column: str, of: str, to: str) -> str:
    """Why `column` cannot be compared between the two sides' trials, or nothing if it can."""
    if top.empty or bottom.empty or column in ("failed_pct", "errors", "retries", "backlog"):
        return ""
    if _chosen_apart(top, bottom):
        return f"{of} and {to} come from experiments with different clients (see reply_batch); measure them in one"
    for name, side, other_name, other in ((of, top, to, bottom), (to, bottom, of, top)):
        if why := _fails_more(side, other):
            return f"{name} did other work than {other_name}: {why}"
        if why := shortfall(side, latency=column.endswith("_ms")):
            return f"in {name}, {why}"
    return ""


def shortfall(trials: pd.DataFrame, latency: bool = True) -> str:
    """What makes these trials' figures reflect the length of the trial, and not the server."""
    # Once among several trials, that is a pause like any other, and it widens the interval by itself.
    if "outlasted" in trials and trials["outlasted"].count() > (len(trials) >= _SEVERAL):
        return f"the statement at {trials['outlasted'].dropna().iloc[0]} took longer than the whole trial"
    if latency and {"rate", "tps"} <= set(trials) and trials["rate"].notna().any():
        started = trials["tps"] / (1 - _column(trials, "failed_pct") / 100) / trials["rate"].astype(float)
        if (kept := started.mean()) < RATE_KEPT:
            return (
                f"the rate was not kept: the server took {kept:.0%} of the {trials['rate'].max():,.0f} transactions "
                "offered a second, so the queue and its latency grew for as long as the trial lasted"
            )
    return ""


def _chosen_apart(top: pd.DataFrame, bottom: pd.DataFrame) -> bool:
    """Whether one experiment took its replies in pairs and the other did not, though both asked for the same client."""
    if not all({"experiment", "reply_batch", "io"} <= set(side) for side in (top, bottom)):
        return False
    ours, theirs = (set(side["reply_batch"][side["io"] != "epoll"].dropna()) for side in (top, bottom))
    return set(top["experiment"]).isdisjoint(bottom["experiment"]) and (ours, theirs) in (({1}, {2}), ({2}, {1}))


def _fails_more(side: pd.DataFrame, other: pd.DataFrame) -> str:
    ours, theirs = _failures(side), _failures(other)
    for what, (share, tries) in ours.items():
        usual, their_tries = theirs.get(what, (0, 1))
        noise = math.sqrt(share * (1 - share) / tries + usual * (1 - usual) / their_tries)
        least = 0.001 if what == _WHOLE_MIX else 0.05  # a rare script may be most of the work
        if share - usual > max(least, 2 * noise, min(0.02, usual / 4)):
            return f"{share:.1%} of {what} failed, against {usual:.1%}"
    return ""


def _failures(trials: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """The share that failed and the number tried, of all transactions and of each script that ever failed."""
    shares = _column(trials, "failed_pct") / 100
    completed = _column(trials, "tps") * _column(trials, "duration_s")
    found = {_WHOLE_MIX: (float(shares.mean()), float((completed / (1 - shares)).sum()) or math.inf)}
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for text in trials["failed_scripts"].dropna() if "failed_scripts" in trials else ():
        for script, *numbers in re.findall(r"(?:^|; )(.+?): (\d+) of (\d+)", text):
            counts[f"the runs of {script}"] += list(map(int, numbers))
    return found | {what: (failed / tries, tries) for what, (failed, tries) in counts.items()}


def _column(trials: pd.DataFrame, name: str) -> pd.Series:
    return trials[name].astype(float).fillna(0) if name in trials else pd.Series(0.0, trials.index)
