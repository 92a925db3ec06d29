"""95% intervals. The unit of replication is the repeat: rows within one repeat never narrow an interval."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from innolab.results import sources
from innolab.results.sources import Source

RATIO = "ratio"
# A column's name ends in its unit, or is one.
_UNITS = {"pct": "%", "per_s": "a second", "s": "s", "ms": "ms", "us": "µs", "ns": "ns", "mb": "MB", "bytes": "bytes"}
_UNITS |= {"qps": "QPS", "tps": "TPS", "tpmc": "tpmC"}


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, from `n` repeats. What the data cannot give is NaN.

    It is a ratio unless it has another `unit`, which may be empty.
    """

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    n: int = 0
    _: KW_ONLY
    unit: str = RATIO
    doubt: str = ""  # why it can bear no verdict, however narrow it is
    sources: frozenset[Source] = field(default=frozenset(), repr=False, compare=False)

    @property
    def is_ratio(self) -> bool:
        return self.unit == RATIO and not self.low <= 0

    @property
    def half_width(self) -> float:
        """For a ratio as a share of it, so that the width says nothing of where the ratio lies."""
        return math.log(self.high / self.low) / 2 if self.is_ratio else (self.high - self.low) / 2

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not measured"
        interval = "no interval" if math.isnan(self.low) else f"95% interval {self.low:.4g} to {self.high:.4g}"
        text = f"{with_unit(f'{self.value:.4g}', self.unit)} ({interval}, {self.n} repeat{'s' * (self.n != 1)})"
        return f"{text}, but {self.doubt}" if self.doubt else text


def unit_of(column: object) -> str:
    return next((unit for ending, unit in _UNITS.items() if f"_{column}".endswith(f"_{ending}")), "")


def with_unit(number: str, unit: str) -> str:
    return number if unit in (RATIO, "") else f"{number}%" if unit == "%" else f"{number} {unit}"


def mean(values: Iterable[float]) -> Estimate:
    """The mean of one value from each repeat, with Student's interval. It has the unit that ends its column's name."""
    sample = np.array(list(values), dtype=float)
    sample = sample[np.isfinite(sample)]
    if len(sample) < 2:
        found = Estimate(float(sample[0]), n=1) if len(sample) else Estimate()
    else:
        found = _student(sample.mean(), sample.var(ddof=1) / len(sample), len(sample) - 1, len(sample))
    return replace(found, unit=unit_of(getattr(values, "name", "")), sources=sources.of(values))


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
