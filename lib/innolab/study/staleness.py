"""Notice that a notebook's parameters have changed under a study, and name the cell to run again."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from innolab import files, progress
from innolab.errors import LabError
from innolab.study import cells
from innolab.study import parameters as params
from innolab.study.cells import names_set


class Watch:
    def __init__(
        self, namespace: Mapping[str, Any], declared: Mapping[str, params.Parameter], before: "Watch | None"
    ) -> None:
        """`before` watched the study that this one replaces in the same kernel."""
        self._namespace, self._declared = namespace, declared
        self._given = {name: namespace[name] for name in declared if name in namespace}
        self._values = params.resolve(declared, self._given)
        self._files = self._stamps()
        self._opened = len(self._history())
        self._seen = 0  # of the cells run since
        self._set_up_until: int | None = None
        self._stale = before._readers_of(self._changed(before._values, before._files)) if before else []  # noqa: SLF001

    def check(self, read_afresh: Collection[Path] = ()) -> bool:
        """Raises if a change has not reached this study. Returns whether one of the files `read_afresh` has changed."""
        since = self._history()[self._opened :]
        self._set_up_until = self._set_up_until or len(self._history()) - 1
        stamps = self._stamps()
        edited = [key for key in stamps if stamps[key] != self._files.get(key, stamps[key])]
        what = [f"{file.name}, which {name} names," for name, file in edited if file not in read_afresh]
        again = f"Run cell [{self._opened - 1}], which calls lab.Study, and the cells below it again."
        tagged = [names for cell in self._history()[: self._opened] if (names := self._parameters_in(cell))]
        for number, cell in enumerate(since):
            names = self._parameters_in(cell)
            if any(earlier <= names for earlier in tagged):
                what += [f"The parameter {name}" for name in self._differing(names)]
            elif number >= self._seen and (changed := self._differing(names)):  # perhaps a variable of the same name
                progress.note(f"The study does not see this new value of {changed[0]}. To use it: {again}")
        self._seen = len(since)
        if what and self._opened:
            raise LabError(f"{what[0]} has changed since the study was opened. {again}")
        for cell, name in self._stale:
            if not any(names_set(cell) & names_set(later) for later in since):
                raise LabError(
                    f"The cell that begins `{cell.strip().splitlines()[0][:60]}` last ran before {name} changed. "
                    "Run it and the cells below it again."
                )
        self._files = stamps
        return any(file in read_afresh for _, file in edited)

    def _history(self) -> list[str]:
        return cells.history(self._namespace)

    def _stamps(self) -> dict[tuple[str, Path], str]:
        inputs = {name: value for name, value in self._values.items() if self._declared[name].recorded}
        return {(name, file): files.digest(file) for name, value in inputs.items() for file in files.named_in(value)}

    def _changed(self, values: Mapping[str, Any], stamps: Mapping[tuple[str, Path], str]) -> set[str]:
        edited = {name for (name, file), stamp in self._files.items() if stamps.get((name, file)) != stamp}
        return edited | {name for name in self._values if self._values[name] != values.get(name)}

    def _readers_of(self, names: Collection[str]) -> list[tuple[str, str]]:
        """The cells between this study's opening and its first measurement that made variables from the parameters."""
        since = self._history()[self._opened :]
        owed = [(cell, name) for cell, name in self._stale if not any(names_set(cell) & names_set(c) for c in since)]
        set_up = filter(names_set, self._history()[self._opened : self._set_up_until or self._opened])
        return owed + [(cell, name) for cell in set_up for name in names if _reads(cell, name)]

    def _parameters_in(self, cell: str) -> set[str]:
        return cells.plain_values(cell).keys() & self._declared.keys()

    def _differing(self, names: Collection[str]) -> list[str]:
        given = {name: self._namespace.get(name) for name in names}
        return [name for name in sorted(names) if repr(given[name]) != repr(self._given.get(name))]


def _reads(cell: str, parameter: str) -> bool:
    return parameter in cells.names_read(cell) or bool(re.search(rf"\.{parameter}\b", cell))
