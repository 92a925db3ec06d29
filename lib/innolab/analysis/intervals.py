"""95% intervals. The unit of replication is the repeat: rows within one repeat never narrow an interval."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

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
    doubt: ClassVar[str] = ""  # why it can bear no verdict, however narrow it is

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not measured"
        interval = "no interval" if math.isnan(self.low) else f"95% interval {self.low:.4g} to {self.high:.4g}"
        return f"{self.value:.4g} ({interval}, {self.n} repeat{'s' * (self.n != 1)})"


@dataclass(frozen=True)
class Doubtful(Estimate):
    doubt: str = ""  # type: ignore[misc]

    def __str__(self) -> str:
        return f"{super().__str__()}, but {self.doubt}"


def is_ratio(estimate: Estimate) -> bool:
    """A ratio's interval is symmetric in its logarithm, and any other in the value itself."""
    product, total = estimate.low * estimate.high, estimate.low + estimate.high
    return estimate.low > 0 and abs(math.sqrt(product) - estimate.value) < abs(total / 2 - estimate.value)


def half_width(estimate: Estimate) -> float:
    """For a ratio as a share of it, so that the width says nothing of where the ratio lies."""
    if is_ratio(estimate):
        return math.log(estimate.high / estimate.low) / 2
    return (estimate.high - estimate.low) / 2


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


def welch(top: pd.Series, bottom: pd.Series) -> Estimate:
    """The difference of two independent samples' means."""
    difference, n = top.mean() - bottom.mean(), min(len(top), len(bottom))
    if n < 2:
        return Estimate(difference, n=n)
    a, b = top.var() / len(top), bottom.var() / len(bottom)
    freedom = (a + b) ** 2 / (a**2 / (len(top) - 1) + b**2 / (len(bottom) - 1)) if a + b else n - 1
    return _student(difference, a + b, freedom, n)


def _student(value: float, variance: float, freedom: float, n: int) -> Estimate:
    half = stdtrit(freedom, 0.975) * math.sqrt(variance)
    return Estimate(float(value), float(value - half), float(value + half), n)
