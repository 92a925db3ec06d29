"""A run's counters, as rates."""

import pandas as pd

from innolab.results import sources
from innolab.results.metrics import GAUGES, TOTALS
from innolab.results.run import Run


def _evened(gaps: pd.Series) -> pd.Series:
    """Uptime counts whole seconds, so samples taken every 1.1 s seem to be now 1 s apart and now 2."""
    if len(gaps) < 10 or (gaps % 1 > 0).any():
        return gaps
    regular = (gaps - gaps.median()).abs() <= 1
    return gaps.mask(regular, gaps[regular].mean())


def rates(run: Run) -> pd.DataFrame:
    """metrics.csv with a column for each metric. Gauges stay as they are; a counter becomes NAME_per_s.

    A metric that the engine or the host lacks is an empty column.
    """
    metrics = run.metrics
    metrics = metrics[~metrics["metric"].str.startswith(("errors_", "transactions_"))]
    wide = metrics.pivot_table("value", ["trial_id", "t_s"], "metric").rename_axis(columns=None)
    wide = wide.reindex(columns=sorted({*wide, *GAUGES, *TOTALS})).astype(float).reset_index()
    totals = [name for name in wide.columns[2:] if name not in GAUGES]
    steps = wide.groupby("trial_id")[["t_s", *totals]].diff()
    if len(steps):
        steps["t_s"] = steps["t_s"].groupby(wide["trial_id"]).transform(_evened)
    per_second = steps[totals].div(steps["t_s"], axis=0).add_suffix("_per_s")
    factors = metrics.drop(columns=["t_s", "metric", "value"]).drop_duplicates("trial_id")
    table = factors.merge(pd.concat([wide.drop(columns=totals), per_second], axis=1), on="trial_id")
    return sources.marked(table, sources.of(metrics))
