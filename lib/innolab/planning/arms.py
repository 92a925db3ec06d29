"""Arms: the combinations of factors that an experiment compares."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from innolab.errors import listed

Arm = dict[str, Any]


class _Grid(list[Arm]):
    factors: tuple[str, ...]


class Watched(dict[str, Any]):
    """An arm as a function gets it. It notes which factors are looked at, and to use it whole is to look at all."""

    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        self.read.add(str(name))
        return super().__contains__(name)

    def __iter__(self) -> Iterator[str]:  # with its own, Python copies it through __getitem__
        return super().__iter__()

    def __eq__(self, other: object) -> bool:
        return dict(self) == other

    def __ne__(self, other: object) -> bool:
        return dict(self) != other

    def __repr__(self) -> str:
        return repr(dict(self))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()


def factors_of(arms: Iterable[Mapping[str, Any]]) -> list[str]:
    """A grid knows its factors even when it has no arms, so that its empty tables keep their columns."""
    return list(dict.fromkeys([*(name for arm in arms for name in arm), *getattr(arms, "factors", ())]))


def grid(**factors: Iterable[Any]) -> list[Arm]:
    """Every combination of the factors' levels. An arm is a plain dict, so lists of them can be added and filtered."""
    levels = [[one] if isinstance(one, Mapping) else listed(one) for one in factors.values()]  # a mix is one workload
    arms = _Grid(dict(zip(factors, combination, strict=True)) for combination in itertools.product(*levels))
    arms.factors = tuple(factors)
    return arms
