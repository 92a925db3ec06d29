"""Arms: the combinations of factors that an experiment compares."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from innolab.errors import listed

Arm = dict[str, Any]


class _Grid(list[Arm]):
    factors: tuple[str, ...]


def factors_of(arms: Iterable[Mapping[str, Any]]) -> list[str]:
    """A grid knows its factors even when it has no arms, so that its empty tables keep their columns."""
    return list(dict.fromkeys([*(name for arm in arms for name in arm), *getattr(arms, "factors", ())]))


def grid(**factors: Iterable[Any]) -> list[Arm]:
    """Every combination of the factors' levels. An arm is a plain dict, so lists of them can be added and filtered."""
    levels = [[one] if isinstance(one, Mapping) else listed(one) for one in factors.values()]  # a mix is one workload
    arms = _Grid(dict(zip(factors, combination, strict=True)) for combination in itertools.product(*levels))
    arms.factors = tuple(factors)
    return arms
