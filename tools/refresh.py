"""Replay notebooks on their reference runs, and keep what comes of it: their outputs, findings and figures.

Usage: ./lab exec python tools/refresh.py [STUDY]...
The measurements themselves are never touched.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import nbformat

from innolab import paths
from innolab.cli import notebooks
from innolab.cli.execution import execute


def refresh(study: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = execute(notebooks.load(study), {"mode": "replay"}, Path(scratch))
        notebook = nbformat.read(folder / "executed.ipynb", as_version=4)
        if (reference := paths.reference(study)).exists():
            shutil.rmtree(reference / "figures", ignore_errors=True)
            shutil.copytree(folder / "figures", reference / "figures")
            if (folder / "findings.csv").exists():
                shutil.copy(folder / "findings.csv", reference)
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.tags]
    for cell in notebook.cells:
        cell.metadata = {key: cell.metadata[key] for key in ("jupyter", "tags") if cell.metadata.get(key)}
    for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        for counted in (cell, *(output for output in cell.outputs if "execution_count" in output)):
            counted.execution_count = number
    nbformat.write(notebook, notebooks.studies()[study])


if __name__ == "__main__":
    for name in sys.argv[1:] or notebooks.studies():
        refresh(name)
