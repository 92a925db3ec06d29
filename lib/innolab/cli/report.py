"""An executed notebook, as it is kept in the run folder."""

import ast
from itertools import accumulate
from pathlib import Path
from typing import Any

import nbformat

from innolab import progress
from innolab.report import page
from innolab.results import folder as store
from innolab.store.request import anonymous
from innolab.study import cells


def keep(notebook: nbformat.NotebookNode, folder: Path) -> Path:
    notebook.metadata.pop("papermill", None)  # it holds local paths
    given: dict[str, Any] = {}
    for cell in notebook.cells:
        if {"parameters", "injected-parameters"} & set(cell.metadata.get("tags", [])):
            cell.source = _anonymous(cell.source, given)
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if progress.EVENT not in output.get("data", {})]
    folder.mkdir(parents=True, exist_ok=True)
    store.write_text(path := folder / "executed.ipynb", nbformat.writes(notebook))
    return path


def write(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Until this is done, a finished run counts as one to resume."""
    keep(notebook, folder)
    page.write(notebook, folder)
    if (folder / "manifest.json").exists() and (manifest := store.read_manifest(folder)).pop("report_due", False):
        store.write_manifest(folder, manifest)


def _anonymous(source: str, given: dict[str, Any]) -> str:
    """The cell with its values as the manifest has them. `given` gathers those of the cells so far."""
    nodes = cells.assigned(source)
    for name, node in nodes.items():
        try:
            given[name] = ast.literal_eval(node)
        except ValueError:  # papermill writes infinity as a call, and a person may join texts
            given[name] = ast.unparse(node)
    shown, text = anonymous(given), source.encode()  # a node's columns count bytes
    starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    for name, node in sorted(nodes.items(), key=lambda item: (item[1].lineno, item[1].col_offset), reverse=True):
        if shown[name] != given[name] and node.end_lineno and node.end_col_offset:
            begin, end = starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset
            text = text[:begin] + repr(shown[name]).encode() + text[end:]
    return text.decode()
