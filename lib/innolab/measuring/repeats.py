"""Repeats by need: what an experiment's claims ask for, and how far its trials are from that."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from innolab import progress
from innolab.analysis.comparisons import ratio
from innolab.analysis.intervals import Estimate
from innolab.analysis.precision import repeats_needed
from innolab.errors import LabError
from innolab.planning.arms import factors_of
from innolab.results.run import Run

Estimator = Callable[[pd.DataFrame], Estimate | Iterable[Estimate]]
_USUAL_PRECISION = 0.03


@dataclass(frozen=True)
class Goal:
    estimate: Estimator
    precision: float

    def estimates(self, trials: pd.DataFrame) -> list[Estimate]:
        """Those that more repeats could settle."""
        found = self.estimate(trials)
        return [one for one in ([found] if isinstance(found, Estimate) else found) if one.n and not one.doubt]

    def missing(self, estimate: Estimate) -> int:
        return max(0, repeats_needed(estimate, self.precision) - estimate.n)

    def affordable(self, trials: pd.DataFrame, seconds: float) -> int:
        """How many repeats to add now: half of those that seem to be missing, as far as the time goes."""
        missing = max(map(self.missing, self.estimates(trials)), default=0)
        return min(math.ceil(missing / 2), max(0, int(seconds / _repeat_s(trials)))) if missing else 0

    def shortfalls(self, trials: pd.DataFrame) -> dict[Estimate, str]:
        """For each estimate that is not yet precise enough, a sentence for its finding."""
        return {one: self._in_words(one, _repeat_s(trials)) for one in self.estimates(trials) if self.missing(one)}

    def _in_words(self, estimate: Estimate, repeat_s: float) -> str:
        form = "±{:.1%}" if estimate.is_ratio else "±{:.3g}"
        reached = f"It has {form.format(estimate.half_width)}. " if estimate.n > 1 else ""
        more = self.missing(estimate)
        wanted = form.format(self.precision) if estimate.n > 1 else "the precision asked for"
        return (
            f"{reached}To be sure of {wanted} would take about {more} more repeat{'s' * (more != 1)}, or "
            f"{progress.duration(more * repeat_s)}: run this again with more `minutes`, and with its folder as run_dir."
        )


def goal(estimate: Estimator | None, precision: float | None, arms: Sequence[Mapping[str, Any]]) -> Goal | None:
    """Without an `estimate`, it is the throughput of each factor's levels against its first, among these `arms`."""
    if estimate is None and len(arms) > 1:
        estimate, precision = partial(_each_level, factors_of(arms)), precision or _USUAL_PRECISION
    if estimate is None and precision is None:
        return None
    if not callable(estimate) or not precision or precision <= 0:
        raise LabError("Give `estimate`, a function of the trials, together with a `precision` above zero.")
    return Goal(estimate, precision)


def _each_level(factors: Sequence[str], trials: pd.DataFrame) -> list[Estimate]:
    levels = {name: trials.sort_values("arm_id")[name].dropna().unique() for name in factors}
    return [ratio(trials, "qps", {name: level}, {name: own[0]}) for name, own in levels.items() for level in own[1:]]


def added_s(run: Run) -> float:
    """The time that the run's experiments have spent on repeats beyond those that they began with."""
    first = {name: plan.get("first_repeats", plan["repeats"]) for name, plan in run.manifest["experiments"].items()}
    return sum(float(t["wall_s"][t["repeat"] > t["experiment"].map(first)].sum()) for t in (run.trials, run.failed))


def _repeat_s(trials: pd.DataFrame) -> float:
    return float(trials["wall_s"].sum() / trials["repeat"].nunique())
