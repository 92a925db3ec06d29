"""The data that a finding or a figure rests on, which must be this run's as it stands now."""

from collections.abc import Mapping
from typing import Any

from innolab.analysis.intervals import Estimate
from innolab.errors import LabError
from innolab.results import sources
from innolab.results.run import Run
from innolab.results.sources import Source
from innolab.study import cells


class Basis:
    def __init__(self, namespace: Mapping[str, Any], run: Run) -> None:
        self._namespace, self.run = namespace, run
        self.handed_out: set[Source] = set()
        self.cut_short = ""  # the last experiment or table, if it was not measured to its end

    def holds(self, source: Source) -> bool:
        return self.run.source(source.name) == source

    def of(self, value: object) -> frozenset[Source]:
        """The value's own sources, and those of the variables that the running cell names.

        A plain number has none, and nor has a join of two experiments. Such a value rests on all that the study has.
        """
        cell = "".join(cells.history(self._namespace)[-1:])
        found, made_here = set(self._checked("This", value)), cells.names_set(cell)
        for name in sorted(cells.names_read(cell)):
            variable = self._namespace.get(name)
            if name in made_here:  # it may be left from this cell's last run, and be about to be set again
                found |= set(filter(self.holds, _sources(variable)))
            else:
                found |= self._checked(f"The variable {name}", variable)
        if not found and self.cut_short and value is not None:
            raise LabError(f"{self.cut_short} was not measured to its end. Run its cell again, and then this one.")
        return frozenset(found or filter(self.holds, self.handed_out))

    def _checked(self, what: str, value: object) -> frozenset[Source]:
        if stale := sorted(source.name for source in _sources(value) if not self.holds(source)):
            raise LabError(
                f"{what} comes from an earlier measurement of {stale[0]}, and not from this run as it stands. "
                f"Run the cell that measures {stale[0]} and the cells below it again."
            )
        return _sources(value)


def _sources(value: object) -> frozenset[Source]:
    return (
        value.sources if isinstance(value, Estimate) else sources.of(value.trials if isinstance(value, Run) else value)
    )
