"""Execute a study's notebook with papermill, relay its progress, and write its report."""

import json
import logging
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat

from innolab import paths, progress
from innolab.errors import LabError, did_you_mean
from innolab.experiment import parameters as params


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted((paths.home() / "notebooks").glob("*.ipynb"))}


def load(study: str) -> nbformat.NotebookNode:
    known = studies()
    path = Path(study) if study.endswith(".ipynb") and Path(study).is_file() else known.get(Path(study).stem)
    if not path:
        raise LabError(f"There is no study {study!r}.{did_you_mean(study, known)} Choose from {', '.join(known)}.")
    try:
        return nbformat.read(path, as_version=4)
    except (ValueError, nbformat.ValidationError):
        raise LabError(f"{path} is not a notebook.") from None


def only_for(notebook: nbformat.NotebookNode, figure_id: str) -> None:
    """Drop the cells that are tagged `for:...` something else."""

    def needed(cell: nbformat.NotebookNode) -> bool:
        purposes = [tag for tag in cell.metadata.get("tags", []) if tag.startswith("for:")]
        return not purposes or f"for:{figure_id}" in purposes

    notebook.cells = list(filter(needed, notebook.cells))


def check(notebook: nbformat.NotebookNode, values: Mapping[str, Any]) -> None:
    params.refuse_passwords(values)
    cells = [cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    params.refuse_unknown(values, params.assigned_names("\n".join(cells)))


def execute(notebook: nbformat.NotebookNode, values: Mapping[str, Any], output: Path) -> Path:
    """Returns the folder with the results: the run folder or, for a replay, `output`."""
    import papermill

    logging.getLogger("papermill").setLevel(logging.ERROR)
    logging.getLogger("traitlets").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="innolab-") as scratch, _relayed(Path(scratch, "events")) as heard:
        source, log = Path(scratch, "source.ipynb"), Path(scratch, "kernel.log")
        nbformat.write(notebook, source)
        os.environ[progress.OUTPUT] = str(output)
        try:
            with _stderr_to(log):
                executed = papermill.execute_notebook(
                    source, None, dict(values), kernel_name="python3", progress_bar=False, shutdown_kernel="immediate"
                )
        except papermill.PapermillExecutionError as error:
            ours = error.ename in ("LabError", "TrialFailed", "WontStart", "SqlError")
            place = f"The notebook failed in cell [{error.exec_count}] with {error.ename}: "
            raise LabError(("" if ours else place) + error.evalue) from None
        except RuntimeError as error:  # nbclient's DeadKernelError is one
            raise LabError(
                f"The notebook's kernel died ({error}). Finished trials are kept: the same command resumes the run."
            ) from None
        # papermill swallows Ctrl-C, and returns the notebook as far as it got
        if any(cell.metadata.papermill.status != "completed" for cell in executed.cells):
            raise KeyboardInterrupt
    folder = Path(heard.get("folder", output))
    _write_report(executed, folder)
    return folder


def _write_report(notebook: nbformat.NotebookNode, folder: Path) -> None:
    from nbconvert import HTMLExporter

    from innolab.results.folder import replacing

    notebook.metadata.pop("papermill", None)  # it holds local paths
    title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
    page, _ = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True).from_notebook_node(
        notebook, {"metadata": {"name": title}}
    )
    head, body = page.split("</head>", 1)
    head = re.sub(r"<script\b.*?</script>", "", head, flags=re.DOTALL)  # they load from the internet, and go unused
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (("executed.ipynb", nbformat.writes(notebook)), ("report.html", f"{head}</head>{body}")):
        with replacing(folder / name) as scratch:
            scratch.write_text(text, encoding="utf-8")


@contextmanager
def _stderr_to(log: Path) -> Iterator[None]:
    """The kernel inherits our standard error, and chatters on it."""
    saved = os.dup(2)
    with log.open("wb") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def _relayed(events: Path) -> Iterator[dict[str, str]]:
    """Print the kernel's progress events as they come. Yields the latest of each kind."""
    heard: dict[str, str] = {}
    over = threading.Event()

    def follow() -> None:
        with events.open(encoding="utf-8") as file:
            while True:
                last_round = over.wait(0.5)
                for line in file.readlines():
                    heard.update(event := json.loads(line))
                    _show(event)
                if last_round:
                    return _show({"status": ""})

    events.touch()
    os.environ[progress.EVENTS] = str(events)
    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield heard
    finally:
        over.set()
        follower.join()
        del os.environ[progress.EVENTS]


def _show(event: Mapping[str, str]) -> None:
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(
            "\r\033[K" + (event["note"] + "\n" if "note" in event else event.get("status", "")[:width]),
            end="",
            flush=True,
        )
    elif text := event.get("note") or event.get("status"):
        print(text, flush=True)
