"""A study's findings and figures so far. Each stands for as long as its data does, and until its cell is run again."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from innolab import kernel
from innolab.analysis import findings
from innolab.analysis.findings import Finding
from innolab.analysis.pictures import Picture
from innolab.report import page
from innolab.results import folder as store
from innolab.results.sources import Source


class Answer(NamedTuple):
    text: str = ""
    figure: str = ""


@dataclass(frozen=True)
class _Entry:
    made: Finding | Picture | Answer
    sources: frozenset[Source]
    cell: kernel.Execution | None
    stated: tuple[str, float | None] = ("", None)  # the article's label and value for a finding's estimate


class Conclusions:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, ...], _Entry] = {}  # a finding by its figure and claim, a figure by its name

    @property
    def rows(self) -> list[Finding]:
        return [entry.made for entry in self._entries.values() if isinstance(entry.made, Finding)]

    @property
    def pictures(self) -> dict[str, Picture]:
        return {key[0]: entry.made for key, entry in self._entries.items() if isinstance(entry.made, Picture)}

    def add(
        self,
        made: Finding | Picture | Answer,
        sources: frozenset[Source],
        stated: tuple[str, float | None] = ("", None),
    ) -> None:
        now = kernel.execution()
        self._drop(lambda old: bool(now and old.cell and old.cell.cell_id == now.cell_id and old.cell != now))
        key: tuple[str, ...] = ()  # of the answer
        if isinstance(made, Finding):
            key = made.figure_id, made.claim
        elif isinstance(made, Picture):
            key = (made.name,)
        self._entries.pop(key, None)
        self._entries[key] = _Entry(made, sources, now, stated)

    def withdraw(self, holds: Callable[[Source], bool]) -> int:
        """Drop what rests on data that the run no longer holds, and return how many findings that was."""
        before = len(self.rows)
        self._drop(lambda entry: not all(map(holds, entry.sources)))
        return before - len(self.rows)

    def publish(self, name: str, folder: Path | None) -> None:
        """Show and save the figure of that name, if there is one, with the verdicts on it."""
        if not (picture := self.pictures.get(name)):
            return
        own = [(row, *self._entries[name, row.claim].stated) for row in self.rows if row.figure_id == name]
        verdicts = [findings.in_a_sentence(row, value) for row, _, value in own]
        picture.publish(folder and folder / "figures", verdicts)

    def report(self, folder: Path, title: str) -> Path:
        """For a run in JupyterLab, whose kernel does not have the notebook's text."""
        answer = next((entry.made for entry in self._entries.values() if isinstance(entry.made, Answer)), Answer())
        shown = {name: picture.shown for name, picture in self.pictures.items() if picture.shown}
        return page.write(folder, title, answer, shown)

    def compared_with(self, folder: Path) -> tuple[bool, bool]:
        """Whether these findings hold one that the folder does not, and whether it holds one that these do not."""
        ours, stored = _gist(findings.table(self.rows)), _gist(store.read_run(folder).findings)
        return bool(ours - stored), bool(stored - ours)

    def _drop(self, outdated: Callable[[_Entry], bool]) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if not outdated(entry)}


def _gist(table: pd.DataFrame) -> set[tuple[str, ...]]:
    numbers = table[["measured", "ci_low", "ci_high"]].astype(float).to_numpy()
    return set(zip(table.claim, table.verdict, map(str, numbers), strict=True))
