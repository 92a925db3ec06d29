"""95% intervals. The unit of replication is the repeat: rows within one repeat never narrow an interval."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, from `n` repeats. What the data cannot give is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    n: int = 0

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not measured"
        interval = "no interval" if math.isnan(self.low) else f"95% interval {self.low:.4g} to {self.high:.4g}"
        return f"{self.value:.4g} ({interval}, {self.n} repeat{'s' * (self.n != 1)})"


def mean(values: Iterable[float]) -> Estimate:
    """The mean of one value from each repeat, with Student's interval."""
    sample = np.array(list(values), dtype=float)
    sample = sample[np.isfinite(sample)]
    if len(sample) < 2:
        return Estimate(float(sample[0]), n=1) if len(sample) else Estimate()
    return _student(sample.mean(), sample.var(ddof=1) / len(sample), len(sample) - 1, len(sample))


def t_interval(values: Iterable[float]) -> tuple[float, float]:
    """For seaborn's `errorbar=`, whose bootstrap is far too narrow with a handful of repeats."""
    estimate = mean(values)
    return estimate.low, estimate.high


def ratio(
    trials: pd.DataFrame, column: str, of: Mapping[str, Any], to: Mapping[str, Any], paired: bool = True
) -> Estimate:
    """`column` in the arms that match `of`, over the arms that match `to`: a geometric mean over repeats.

    Paired, the ratio is taken within each repeat and host. Unpaired, for separate runs, it has Welch's interval.
    """
    top, bottom = _logs(trials, column, of), _logs(trials, column, to)
    if top.empty or bottom.empty:
        return Estimate()
    if paired:
        logs = mean((top - bottom).dropna().groupby("repeat").mean())
    else:
        logs = _welch(top.groupby("repeat").mean(), bottom.groupby("repeat").mean())
    with np.errstate(over="ignore"):
        value, low, high = map(float, np.exp([logs.value, logs.low, logs.high]))
    return Estimate(value, low, high, logs.n)


def ratios(
    trials: pd.DataFrame, column: str, factor: str, baseline: Any, by: Sequence[str] = (), paired: bool = True
) -> pd.DataFrame:
    """Each level of `factor` against its `baseline` level, for each combination of the columns in `by`."""
    rows = []
    for key, part in trials.groupby(list(by)) if by and len(trials) else [((), trials)]:
        for level in part[factor].dropna().unique() if len(part) else ():
            if level != baseline and (found := ratio(part, column, {factor: level}, {factor: baseline}, paired)).n:
                rows.append((*key, level, found.value, found.low, found.high, found.n))
    return pd.DataFrame(rows, columns=[*by, factor, "ratio", "ci_low", "ci_high", "repeats"])


def _logs(trials: pd.DataFrame, column: str, where: Mapping[str, Any]) -> pd.Series:
    if not {column, *where} <= set(trials):
        return pd.Series(dtype=float)
    for name, level in {**({"status": "ok"} if "status" in trials else {}), **where}.items():
        trials = trials[trials[name] == level]
    trials = trials[trials[column] > 0]
    keys = [trials[name].fillna("") for name in ("repeat", "host") if name in trials]
    return np.log(trials[column].astype(float)).groupby(keys).mean()


def _welch(top: pd.Series, bottom: pd.Series) -> Estimate:
    difference, n = top.mean() - bottom.mean(), min(len(top), len(bottom))
    if n < 2:
        return Estimate(difference, n=n)
    a, b = top.var() / len(top), bottom.var() / len(bottom)
    freedom = (a + b) ** 2 / (a**2 / (len(top) - 1) + b**2 / (len(bottom) - 1)) if a + b else n - 1
    return _student(difference, a + b, freedom, n)


def _student(value: float, variance: float, freedom: float, n: int) -> Estimate:
    half = stdtrit(freedom, 0.975) * math.sqrt(variance)
    return Estimate(float(value), float(value - half), float(value + half), n)
