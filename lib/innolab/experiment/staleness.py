"""Notice that a notebook's parameters have changed under a study, and name the cell to run again."""

import ast
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from innolab.errors import LabError
from innolab.experiment import parameters as params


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
        self._set_up_until: int | None = None
        self._stale = before._readers_of(self._changed(before._values, before._files)) if before else []  # noqa: SLF001

    def check(self, read_afresh: Collection[Path] = ()) -> bool:
        """Raises if a change has not reached this study. Returns whether one of the files `read_afresh` has changed."""
        since = self._history()[self._opened :]
        self._set_up_until = self._set_up_until or len(self._history()) - 1
        assigned = {name: self._namespace.get(name) for cell in since for name in self._parameters_in(cell)}
        now = params.resolve(self._declared, self._given | assigned)
        changed = [name for name in now if now[name] != self._values[name]]
        files = self._stamps()
        edited = [key for key in files if files[key] != self._files.get(key)]
        what = [f"The parameter {name}" for name in changed]
        what += [f"{file.name}, which {name} names," for name, file in edited if file not in read_afresh]
        if what and self._opened:
            raise LabError(
                f"{what[0]} has changed since the study was opened. Run cell [{self._opened - 1}], which calls "
                "lab.Study, and the cells below it again."
            )
        for cell, name in self._stale:
            if not any(_names_set(cell) & _names_set(later) for later in since):
                raise LabError(
                    f"The cell that begins `{cell.strip().splitlines()[0][:60]}` last ran before {name} changed. "
                    "Run it and the cells below it again."
                )
        self._files = files
        return any(file in read_afresh for _, file in edited)

    def _history(self) -> list[str]:
        return self._namespace.get("In", [])

    def _stamps(self) -> dict[tuple[str, Path], tuple[int, int]]:
        named = [(name, file) for name, value in self._values.items() for file in params.files_named(value)]
        return {(name, file): (file.stat().st_size, file.stat().st_mtime_ns) for name, file in named}

    def _changed(self, values: Mapping[str, Any], files: Mapping[tuple[str, Path], tuple[int, int]]) -> set[str]:
        edited = {name for (name, file), stamp in self._files.items() if files.get((name, file)) != stamp}
        return edited | {name for name in self._values if self._values[name] != values.get(name)}

    def _readers_of(self, names: Collection[str]) -> list[tuple[str, str]]:
        """The cells between this study's opening and its first measurement that made variables from the parameters."""
        since = self._history()[self._opened :]
        owed = [(cell, name) for cell, name in self._stale if not any(_names_set(cell) & _names_set(c) for c in since)]
        cells = filter(_names_set, self._history()[self._opened : self._set_up_until or self._opened])
        return owed + [(cell, name) for cell in cells for name in names if re.search(rf"\.{name}\b", cell)]

    def _parameters_in(self, cell: str) -> list[str]:
        """What a cell sets, if it is the parameters cell or only gives parameters plain values."""
        body = _parsed(cell).body
        values = [node.value for node in body if isinstance(node, ast.Assign)]
        names = params.assigned_names(cell) if body and len(values) == len(body) else []
        plain = not any(isinstance(node, ast.Name) for value in values for node in ast.walk(value))
        known = [name for name in names if name in self._declared]
        return known if len(known) > 2 and "mode" in known or (plain and known == names) else []


def _parsed(cell: str) -> ast.Module:
    try:
        return ast.parse(cell)
    except SyntaxError:
        return ast.Module([], [])


def _names_set(cell: str) -> set[str]:
    statements = [node for node in _parsed(cell).body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}
