"""Percentiles from histograms."""

import numpy as np
import pandas as pd

_WIDEST_BUCKET = 33 / 32


def percentile(latency: pd.DataFrame, q: float) -> float:
    """The q-th percentile in ms of rows from latency.csv. Several trials' rows are merged, never averaged."""
    counts = latency.groupby("upper_ms")["count"].sum()
    counts = counts[counts > 0]
    if counts.empty:
        return np.nan
    upper, total = counts.index.to_numpy(float), counts.cumsum().to_numpy(float)
    rank = total[-1] * q / 100
    i = min(int(np.searchsorted(total, rank)), len(upper) - 1)
    lower = max(upper[i - 1] if i else 0, upper[i] / _WIDEST_BUCKET)
    return float(upper[i] - (upper[i] - lower) * (total[i] - rank) / counts.iloc[i])
