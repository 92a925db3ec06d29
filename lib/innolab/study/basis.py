"""The data that a finding or a figure rests on, which must be this run's as it stands now."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

from innolab.analysis.intervals import Estimate
from innolab.errors import LabError
from innolab.results import sources
from innolab.results.run import Run
from innolab.results.sources import Source
from innolab.store import description
from innolab.study import cells
from innolab.workloads.datasets import Dataset

_INPUTS = (dict, list, str, int, float, FunctionType, Dataset)


class Basis:
    def __init__(self, namespace: Mapping[str, Any], run: Run) -> None:
        self._namespace, self.run = namespace, run
        self.handed_out: set[Source] = set()
        self.cut_short = ""  # the last experiment or table, if it was not measured to its end
        self._inputs: dict[str, dict[str, str]] = {}  # of each, a digest of every variable that its cell took in
        self._outdated: set[str] = set()

    def holds(self, source: Source) -> bool:
        return source.name not in self._outdated and self.run.source(source.name) == source

    def measured(self, name: str, replaced: bool) -> None:
        """If an edited variable has replaced this measurement, the others that took in its old value are outdated."""
        cell = cells.running(self._namespace)
        variables = {key: self._namespace.get(key) for key in cells.names_read(cell) - cells.names_set(cell)}
        now = {key: description.digest(value) for key, value in variables.items() if isinstance(value, _INPUTS)}
        edited = {
            (key, was) for key, was in self._inputs.get(name, {}).items() if replaced and now.get(key, was) != was
        }
        self._outdated |= {other for other, inputs in self._inputs.items() if edited & inputs.items()}
        self._outdated.discard(name)
        self._inputs[name] = now

    def of(self, value: object) -> frozenset[Source]:
        """The value's own sources, and those of the variables that the running cell names.

        A plain number has none, and nor has a join of two experiments. Such a value rests on all that the study has.
        """
        cell = cells.running(self._namespace)
        found, made_here = set(self._checked("This", value)), cells.names_set(cell)
        for name in sorted(cells.names_read(cell)):
            variable = self._namespace.get(name)
            if name in made_here:  # it may be left from this cell's last run, and be about to be set again
                found |= set(filter(self.holds, _sources(variable)))
            else:
                found |= self._checked(f"The variable {name}", variable)
        if not found and self.cut_short and value is not None:
            name = self.cut_short.removesuffix(".csv")
            raise LabError(f"{name} was not measured to its end. Run its cell again, and then this one.")
        return frozenset(found or filter(self.holds, self.handed_out))

    def _checked(self, what: str, value: object) -> frozenset[Source]:
        if stale := sorted(source.name for source in _sources(value) if not self.holds(source)):
            raise LabError(
                f"{what} comes from an earlier measurement of {stale[0]}, and not from this run as it stands. "
                f"Run the cell that measures {stale[0]} and the cells below it again."
            )
        return _sources(value)


def _sources(value: object) -> frozenset[Source]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return frozenset(one for part in parts if not isinstance(part, dict | list) for one in _sources(part))
    if isinstance(value, Estimate):
        return value.sources
    return sources.of(value.trials if isinstance(value, Run) else value)
