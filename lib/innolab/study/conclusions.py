"""A study's findings so far, each with the measurements that it was drawn from."""

from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from innolab.analysis import findings
from innolab.analysis.findings import Finding
from innolab.results import folder as store


class Conclusions:
    def __init__(self) -> None:
        self._sources: dict[Finding, frozenset[str]] = {}  # in the order of their claims
        self._recent: set[str] = set()
        self._claimed = False

    @property
    def rows(self) -> list[Finding]:
        return list(self._sources)

    def read(self, source: str) -> None:
        """A finding is taken to rest on the experiments and tables read since the claims before them."""
        self._recent, self._claimed = {source} | (set() if self._claimed else self._recent), False

    def add(self, finding: Finding) -> None:
        """A cell that is run again replaces its finding."""
        self._keep(row for row in self._sources if (row.figure_id, row.claim) != (finding.figure_id, finding.claim))
        self._sources[finding], self._claimed = frozenset(self._recent), True

    def withdraw(self, sources: Collection[str]) -> int:
        """Drop the findings that rest on superseded measurements, and return how many there were."""
        before = len(self._sources)
        self._keep(row for row, own in self._sources.items() if own.isdisjoint(sources))
        return before - len(self._sources)

    def compared_with(self, folder: Path) -> tuple[bool, bool]:
        """Whether these findings hold one that the folder does not, and whether it holds one that these do not."""
        ours, stored = _gist(findings.table(self.rows)), _gist(store.read_run(folder).findings)
        return bool(ours - stored), bool(stored - ours)

    def _keep(self, rows: Iterable[Finding]) -> None:
        self._sources = {row: self._sources[row] for row in rows}


def _gist(table: pd.DataFrame) -> set[tuple[str, ...]]:
    numbers = table[["measured", "ci_low", "ci_high"]].astype(float).to_numpy()
    return {
        (claim, verdict, str(three)) for claim, verdict, three in zip(table.claim, table.verdict, numbers, strict=True)
    }
