"""Which experiments and recorded tables are current. Only those bear a finding or a figure."""

from innolab.analysis.intervals import Estimate
from innolab.errors import LabError
from innolab.results import sources
from innolab.results.run import Run
from innolab.results.sources import Source


class Basis:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.outdated: set[str] = set()
        self.read_whole = False  # through Study.run, which also has what only an earlier kernel asked for
        self._asked: list[str] = []  # in the order in which they were first handed out
        self._cut_short: set[str] = set()

    def outdate(self, name: str) -> None:
        """What was asked for after it may have been chosen from its results, or share an edited setting with it."""
        self.outdated |= {name, *self._from(name)}
        self._cut_short.add(name)

    def hand_out(self, name: str) -> None:
        if name not in self._asked:
            self._asked.append(name)
        self.outdated.discard(name)
        self._cut_short &= set(self._asked) - set(self._from(name))

    def holds(self, source: Source) -> bool:
        handed_out = self.read_whole or source.name in self._asked
        return handed_out and source.name not in self.outdated and self.run.source(source.name) == source

    def of(self, value: object) -> frozenset[Source]:
        """A plain number has no sources, and nor has a join of two experiments. It rests on all that is current."""
        found = _sources(value)
        if stale := sorted(source.name for source in found if not self.holds(source)):
            raise LabError(
                f"This comes from an earlier measurement of {stale[0]}, and not from this run as it stands. "
                f"Run the cell that measures {stale[0]} and the cells below it again."
            )
        if not found and self._cut_short and value is not None:
            name = min(self._cut_short).removesuffix(".csv")
            raise LabError(f"{name} was not measured to its end. Run its cell and the cells below it again.")
        return found or frozenset(self.run.source(name) for name in self._asked if name not in self.outdated)

    def _from(self, name: str) -> list[str]:
        return self._asked[self._asked.index(name) :] if name in self._asked else []


def _sources(value: object) -> frozenset[Source]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return frozenset(one for part in parts if not isinstance(part, dict | list) for one in _sources(part))
    if isinstance(value, Estimate):
        return value.sources
    return sources.of(value.trials if isinstance(value, Run) else value)
