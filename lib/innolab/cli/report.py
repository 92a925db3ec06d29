"""An executed notebook, as it is kept in the run folder."""

import re
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter

from innolab import progress
from innolab.results import folder as store


def keep(notebook: nbformat.NotebookNode, folder: Path) -> Path:
    notebook.metadata.pop("papermill", None)  # it holds local paths
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if progress.EVENT not in output.get("data", {})]
    return _write(folder / "executed.ipynb", nbformat.writes(notebook))


def write(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Until this is done, a finished run counts as one to resume."""
    keep(notebook, folder)
    title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
    page, _ = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True).from_notebook_node(
        notebook, {"metadata": {"name": title}}
    )
    head, body = page.split("</head>", 1)
    head = re.sub(r"<script\b.*?</script>", "", head, flags=re.DOTALL)  # they load from the internet, and go unused
    _write(folder / "report.html", f"{head}</head>{body}")
    if (folder / "manifest.json").exists() and (manifest := store.read_manifest(folder)).pop("report_due", False):
        store.write_manifest(folder, manifest)


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with store.replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return path
