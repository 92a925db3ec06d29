"""Replay notebooks on their reference runs, and keep what comes of it: their outputs, findings and figures.

Usage: ./lab exec python tools/refresh.py [STUDY]...
The measurements themselves are never touched. Every version of a picture stays in the repository for good, so a
stored picture is replaced only by one that looks different.
"""

import base64
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import nbformat
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from nbformat import NotebookNode
from PIL import Image, ImageChops

from innolab import paths
from innolab.cli import notebooks
from innolab.cli.execution import execute

ROOT = Path(__file__).parents[1]
UNSEEN = 16  # of a colour's 255 levels: rounding at the edge of a line stays below this, and a changed digit does not


def refresh(study: str) -> None:
    notebook = nbformat.read(notebooks.studies()[study], as_version=4)
    seeded = notebooks.load(study)
    _code(seeded)[0].source += "\nimport numpy; numpy.random.seed(0)"  # for the jitter in seaborn's strip plots
    with tempfile.TemporaryDirectory() as scratch:
        folder = execute(seeded, {"mode": "replay"}, Path(scratch))
        take_outputs(nbformat.read(folder / "executed.ipynb", as_version=4), notebook)
        if (reference := paths.reference(study)).exists():
            take_figures(folder / "figures", reference / "figures", linked_pictures(reference / "figures"))
            if (folder / "findings.csv").exists():
                shutil.copy(folder / "findings.csv", reference)
    nbformat.write(notebook, notebooks.studies()[study])


def take_outputs(executed: NotebookNode, notebook: NotebookNode) -> None:
    CoalesceStreamsPreprocessor().preprocess(executed, {})  # how printed text is cut up is a matter of timing
    stored = [data["image/png"] for data in _pictures(notebook)]
    for data in _pictures(executed):
        new = base64.b64decode(data["image/png"])
        data["image/png"] = next((old for old in stored if look_alike(base64.b64decode(old), new)), data["image/png"])

    fresh = [cell for cell in _code(executed) if "injected-parameters" not in cell.metadata.get("tags", [])]
    for number, (cell, ran) in enumerate(zip(_code(notebook), fresh, strict=True), 1):
        cell.outputs = ran.outputs
        for counted in (cell, *(output for output in cell.outputs if "execution_count" in output)):
            counted.execution_count = number
    for cell in notebook.cells:
        cell.metadata = {key: cell.metadata[key] for key in ("jupyter", "tags") if cell.metadata.get(key)}


def linked_pictures(stored: Path) -> set[str]:
    """The pictures in that folder that a page links to. The notebook shows the others, so they are not kept twice."""
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("runbooks/*.md")))
    return set(re.findall(rf"data/reference/{stored.parent.name}/figures/([\w.-]+\.png)", pages))


def take_figures(fresh: Path, stored: Path, linked: Collection[str]) -> None:
    for old in stored.glob("*"):
        new = fresh / old.name
        if old.name not in linked or not new.exists() or not look_alike(old.read_bytes(), new.read_bytes()):
            old.unlink()
    for name in linked:
        if (fresh / name).exists() and not (stored / name).exists():
            stored.mkdir(exist_ok=True)
            shutil.copy(fresh / name, stored)


def look_alike(one: bytes, other: bytes) -> bool:
    first, second = (Image.open(io.BytesIO(png)) for png in (one, other))
    if first.size != second.size:
        return False
    difference = ImageChops.difference(first.convert("RGBA"), second.convert("RGBA"))
    return max(band.getextrema()[1] for band in difference.split()) < UNSEEN


def _code(notebook: NotebookNode) -> Sequence[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _pictures(notebook: NotebookNode) -> Sequence[NotebookNode]:
    shown = [output.get("data", {}) for cell in _code(notebook) for output in cell.outputs]
    return [data for data in shown if "image/png" in data]


if __name__ == "__main__":
    for name in sys.argv[1:] or notebooks.studies():
        refresh(name)
