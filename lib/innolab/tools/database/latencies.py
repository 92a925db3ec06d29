"""Each statement's latency in an experiment that ran one at a time, and the time that this leaves out."""

from collections.abc import Collection

import pandas as pd

from innolab.measuring import limits
from innolab.results import sources
from innolab.results.run import Run

OTHERS = "all other statements together"
# A server stops now and then, as when it extends a file, and that falls on whichever statement is running. So an
# execution counts for at most this many times what the same execution took on the same side in the other repeats.
_HICCUP = 3
_MOST_APART = 200  # each further interval would widen all the others
_KEYS = ["repeat", "script", "side"]


def means(run: Run, judged: Collection[str]) -> pd.DataFrame:
    """A row for each repeat, statement and side. The costliest statements stand alone, and the rest are added up."""
    if run.table("reached").empty:  # each script had trials of its own
        trials = run.trials[run.trials.script.isin(judged)] if "script" in run.trials else run.trials.assign(script="")
        return trials.assign(executions=(trials.tps * trials.duration_s).round().astype(int))
    table = _totals(run).query("script in @judged")
    costliest = table.groupby("script").total_ms.sum().nlargest(_MOST_APART).index
    table = table.assign(script=table.script.where(table.script.isin(costliest), OTHERS)).groupby(_KEYS).sum()
    table["mean_ms"] = ((table.total_ms - table.over_ms) / table.executions).round(6)
    return sources.marked(table[["executions", "mean_ms"]].reset_index(), sources.of(run.trials))


def left_out(run: Run) -> list[str]:
    """Sentences, without their full stops."""
    found = [f"Some trials failed: {reason}" for reason in run.failed.reason.unique()]
    if len(reached := run.table("reached")):
        if (steps := reached.steps.min()) < (logged := reached.logged.max()):
            found.append(f"Only the first {steps:,} of {logged:,} statements were timed. Raise `minutes` for more")
        totals = _totals(run)
        sides, each = (totals.groupby(by)[["over_ms", "total_ms"]].sum() for by in ("side", ["script", "side"]))
        share, shares = sides.over_ms / sides.total_ms, each.over_ms / each.total_ms
        if shares.max() > 0:
            script, side = shares.idxmax()
            found.append(
                f"An execution counts for at most {_HICCUP} times its median over the repeats. That left out "
                f"{share['before']:.1%} of the time before the change and {share['after']:.1%} after it, and at most "
                f"{shares.max():.1%} of one statement's time (“{script}”, {side} the change)"
            )
    return found + [text.removesuffix(".") for text in [limits.disturbance(run.trials)] if text]


def _totals(run: Run) -> pd.DataFrame:
    """`over_ms` is the time beyond the cap. A trial lists only each statement's longest executions."""
    listed = run.table("longest")[[*_KEYS, "step", "ms"]]
    every = listed[["script", "side", "step"]].drop_duplicates()
    every = every.merge(listed.groupby(_KEYS, as_index=False).agg(at_most=("ms", "min")))
    every = every.merge(run.table("reached")[["repeat", "side", "steps"]]).query("step < steps").merge(listed, "left")
    times = every.ms.fillna(every.at_most).groupby([every.side, every.step])
    every["over_ms"] = (every.ms - _HICCUP * times.transform("quantile", 0.5, "higher")).clip(lower=0)
    table = run.table("scripts").eval("executions = transactions\ntotal_ms = transactions * mean_ms")
    return table[[*_KEYS, "executions", "total_ms"]].merge(every.groupby(_KEYS, as_index=False).over_ms.sum())
