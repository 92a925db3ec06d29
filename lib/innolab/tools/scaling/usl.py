"""Gunther's Universal Scalability Law: X(n) = λn / (1 + σ(n − 1) + κn(n − 1))."""

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from innolab.analysis.intervals import mean

_LEVELS, _REPEATS, _WORST_MISFIT = 5, 3, 0.15


def fit_usl(trials: pd.DataFrame, x: str, y: str = "qps") -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """Fit each repeat on its own, so that the intervals hold restart-to-restart variation.

    Returns the three coefficients with intervals, the residuals, and None; or empty tables and why it is withheld.
    """

    def withheld(reason: str) -> tuple[pd.DataFrame, pd.DataFrame, str]:
        return pd.DataFrame(), pd.DataFrame(), reason

    points = trials.groupby(["repeat", x], as_index=False)[y].mean()
    if (levels := points[x].nunique()) < _LEVELS:
        return withheld(f"three coefficients need at least {_LEVELS} levels of {x}, and there are {levels}")
    points = points[points.groupby("repeat")[x].transform("size") == levels]
    if points["repeat"].nunique() < _REPEATS:
        return withheld(f"an interval needs at least {_REPEATS} complete repeats")
    fits = np.array([_fit(part[x].to_numpy(float), part[y].to_numpy(float)) for _, part in points.groupby("repeat")])
    points["fitted"] = _law(points[x].to_numpy(float), fits.mean(axis=0))
    points["residual"] = points[y] / points["fitted"] - 1
    if (misfit := points.groupby(x)["residual"].mean().abs().max()) > _WORST_MISFIT:
        return withheld(f"the law does not describe this curve: it misses one level by {misfit:.0%}")
    rows = [(e.value, max(0.0, e.low), e.high) for e in map(mean, fits.T)]
    return pd.DataFrame(rows, ["lambda", "sigma", "kappa"], ["value", "ci_low", "ci_high"]), points, None


def _law(n: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    single, contention, crosstalk = coefficients
    return single * n / (1 + contention * (n - 1) + crosstalk * n * (n - 1))


def _fit(n: np.ndarray, throughput: np.ndarray) -> np.ndarray:
    start = np.array([(throughput / n).max(), 0.05, 1e-4])
    bounds = ([0, 0, 0], [np.inf, 1, 1])
    return least_squares(lambda c: _law(n, c) / throughput - 1, start, bounds=bounds, x_scale=start).x
