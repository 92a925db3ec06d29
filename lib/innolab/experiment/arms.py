"""Arms: the combinations of factors that an experiment compares."""

import itertools
from collections.abc import Iterable
from typing import Any

Arm = dict[str, Any]


def grid(**factors: Iterable[Any]) -> list[Arm]:
    """Every combination of the factors' levels. An arm is a plain dict, so lists of them can be added and filtered."""
    levels = [[one] if isinstance(one, str) or not isinstance(one, Iterable) else one for one in factors.values()]
    return [dict(zip(factors, combination, strict=True)) for combination in itertools.product(*levels)]
