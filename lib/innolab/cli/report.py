"""An executed notebook, as it is kept in the run folder."""

import ast
from pathlib import Path

import nbformat

from innolab import progress
from innolab.cli import page
from innolab.results import folder as store
from innolab.store.request import anonymous
from innolab.study import cells


def keep(notebook: nbformat.NotebookNode, folder: Path) -> Path:
    notebook.metadata.pop("papermill", None)  # it holds local paths
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):  # as in the manifest, with no account or host
            given = {name: ast.unparse(value) for name, value in cells.assigned(cell.source).items()}
            lines = [f"{name} = {_anonymous(text)}" for name, text in given.items()]
            cell.source = "\n".join(["# Parameters", *lines])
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


def _anonymous(value: str) -> str:
    try:
        return repr(anonymous(ast.literal_eval(value)))
    except ValueError:  # papermill writes infinity as a call
        return value
