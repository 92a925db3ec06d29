"""How many repeats an estimate still needs. Only the width of its interval is looked at, never where it lies."""

import math
from itertools import count

from scipy.special import chdtri, stdtrit

from innolab.analysis.intervals import Estimate

FEWEST = 5  # repeats, below which their spread is too poorly known to stop on
_SURE = 0.8  # the spread is taken at this upper confidence bound, so that a luckily small one stops nothing


def repeats_needed(estimate: Estimate, precision: float) -> int:
    """In all, for a half-width of `precision`. It is at most `estimate.n` once that is reached."""
    if estimate.n < 2 or math.isnan(estimate.low):
        return FEWEST
    spread = estimate.half_width * math.sqrt(estimate.n) / stdtrit(estimate.n - 1, 0.975)
    start = max(FEWEST, int((1.96 * spread / precision) ** 2))
    return next(n for n in count(start) if _cautious_width(spread, n) <= precision)


def _cautious_width(spread: float, n: int) -> float:
    return float(stdtrit(n - 1, 0.975) * spread * math.sqrt((n - 1) / chdtri(n - 1, _SURE) / n))
