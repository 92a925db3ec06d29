"""The report of a run in JupyterLab comes from one pass over the saved notebook, in a fresh kernel."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from innolab import progress
from innolab.errors import LabError
from innolab.planning import setup, summary
from innolab.planning.design import Design, changed, identity
from innolab.results.folder import read_run
from innolab.store import description
from innolab.store.journal import Journal
from innolab.study import conclusions, measured
from innolab.study.parameters import Parameter


def write(notebook: Path, journal: Journal) -> None:
    """The findings, figures and files of that pass take the place of those that the cells have stored."""
    if not notebook.is_file():
        raise LabError(
            f"The report is made from the saved notebook, and {notebook.name} is not where this kernel began. "
            "Restart the kernel and run all cells. What was measured is kept."
        )
    with tempfile.TemporaryDirectory(prefix="innolab-") as scratch, progress.task("Writing the report"):
        output = Path(scratch, "report")
        command = [sys.executable, "-m", "innolab.cli.main", "report", *map(str, (notebook, journal.folder, output))]
        with subprocess.Popen(command, cwd=notebook.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
            try:
                problem = child.communicate()[1].decode().removeprefix("Error: ").partition("\n")[0]
            finally:
                child.terminate()  # after Stop, so that it shuts its kernel down
        if child.returncode or not (output / "findings.csv").exists():
            raise LabError(
                "There is no report, since the saved notebook does not lead to this run. "
                f"{problem or 'It opens no study.'} Save it and run all its cells."
            )
        if conclusions.stored_in(output) != conclusions.stored_in(journal.folder):
            journal.protect()
        shutil.rmtree(journal.folder / "figures", ignore_errors=True)
        shutil.copytree(output, journal.folder, dirs_exist_ok=True)


class Confirmed:
    """The run as that pass sees it. Unlike an ordinary replay, it has the notebook's own parameters and inputs."""

    def __init__(self, study: str, values: Mapping[str, Any], declared: Mapping[str, Parameter], folder: Path) -> None:
        self._run = read_run(folder)
        self.manifest = self._run.manifest
        asked = measured.request_of(study, values, declared, next(iter(self.manifest["hosts"].values())))
        if values["mode"] != "run" or not asked.began(self.manifest):
            raise LabError("It has other parameters.")
        self.engines = measured.labelled_engines(values)
        self._label = partial(measured.label, scheduler=values["scheduler"])

    def measure(self, name: str, arms: Sequence[Mapping[str, Any]], options: Mapping[str, Any], design: Design) -> None:
        if not (stored := self.manifest["experiments"].get(name)):
            raise LabError(f"The experiment {name} has not been measured.")
        trials = setup.trials(arms, options, self.engines, self._label)
        asked = identity(trials, design.settled(trials))
        if parts := [part for part in changed(stored.get("asked", {}), asked) if part != "instrument"]:
            raise LabError(f"The experiment {name} was measured with other {', '.join(parts)}.")
        own = self._run.experiment(name)
        tried = {pair for table in (own.trials, own.failed) for pair in zip(table["repeat"], table.arm_id, strict=True)}
        if len(tried) < stored["arms"] * max(design.repeats, stored["repeats"]):
            raise LabError(f"The experiment {name} was not measured to its end.")
        print(summary.describe(name, stored))

    def record(self, name: str, observe: Callable[[], Any]) -> None:
        stored = self.manifest.get("records", {}).get(name, {}).get("asked", {})
        if stored.get("function") != description.digest(observe):
            raise LabError(f"The table {name} was not recorded by its function as it stands.")
