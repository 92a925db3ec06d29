"""A notebook's handle on its run: parameters in, tables, figures and findings out."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from innolab import paths, progress
from innolab.analysis import articles, findings, style
from innolab.analysis.intervals import Estimate
from innolab.errors import LabError
from innolab.experiment import parameters as params
from innolab.experiment import summary
from innolab.results import folder as store
from innolab.results.run import COLUMNS, Run


class Study:
    """Checks the parameters found in `namespace`, and opens the run folder: a new one, an unfinished one, or a replay.

    Each keyword declares one of the notebook's own parameters. With `reopen`, a finished run can be added to.
    With `measures=False` the notebook only analyses other runs, and has no run of its own to replay.
    """

    def __init__(
        self,
        name: str,
        namespace: Mapping[str, Any],
        /,
        *,
        reopen: bool = False,
        measures: bool = True,
        **declared: params.Parameter,
    ) -> None:
        declared = params.COMMON | declared
        values = params.resolve(declared, namespace)
        if values["figure"]:
            articles.figure(values["figure"])
        self._name, self._findings = name, findings.Findings()
        self._measurer = None
        if values["mode"] == "replay" or not measures:
            self._folder = Path(values["run_dir"]).expanduser() if values["run_dir"] else paths.reference(name)
            self._manifest = self._stored_manifest() if measures else {"parameters": {}, "hosts": {}}
            stored = self._manifest["parameters"]
            asked = [key for key in stored if key in declared and namespace.get(key) not in (None, declared[key].quick)]
            if ignored := [key for key in asked if values[key] != stored[key]]:
                progress.note(
                    f"A replay keeps the stored run's parameters, so these are ignored: {', '.join(ignored)}."
                )
            values |= stored
            self._output = Path(os.environ[progress.OUTPUT]) if progress.OUTPUT in os.environ else None
        else:
            from innolab.experiment.measurer import Measurer  # replay needs none of this, nor Linux

            not_recorded = [key for key, parameter in declared.items() if not parameter.recorded]
            self._measurer = Measurer(name, values, not_recorded, reopen)
            values["engines"] = list(self._measurer.engines)
            self._folder = self._output = self._measurer.journal.folder
            self._manifest = self._measurer.journal.manifest
            progress.send(folder=str(self._folder))
        self.parameters = SimpleNamespace(**values)
        style.apply()

    @property
    def host(self) -> Mapping[str, Any]:
        """Facts about the machine that the run was measured on."""
        return next(iter(self._manifest["hosts"].values()), {})

    @property
    def engines(self) -> Mapping[str, str]:
        """The name or path behind each label in `parameters.engines`. It is empty in a replay."""
        return self._measurer.engines if self._measurer else {}

    @property
    def run(self) -> Run:
        """Everything that the run holds so far."""
        return store.read_run(self._folder)

    def measure(
        self,
        name: str,
        arms: Sequence[Mapping[str, Any]],
        /,
        *,
        repeats: int = 3,
        slice_s: float | None = None,
        group_by: Sequence[str] = (),
        block_by: Sequence[str] = (),
        tolerant: bool = False,
        **options: Any,
    ) -> Run:
        """Run an experiment and return its tables. In a replay, return the stored ones.

        With `slice_s`, arms that agree on the factors in `group_by` are up together and take turns in paired slices.
        Without it each arm runs alone and unbroken. See runbooks/adding-a-study.md for the other options.
        """
        if self._measurer:
            self._measurer.measure(name, arms, options, repeats, slice_s, tuple(group_by), tuple(block_by), tolerant)
        elif name in self._manifest["experiments"]:
            print(summary.describe(name, self._manifest["experiments"][name]))
        else:
            raise self._not_stored(f"experiment {name!r}")
        return self.run.experiment(name)

    def record(self, name: str, observe: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Call `observe` once, on an idle host, and keep its table as NAME.csv. In a replay, read that table."""
        if name in COLUMNS or not re.fullmatch(r"\w+", name):
            raise LabError(f"{name!r} cannot name a table. Use letters and digits, and none of {', '.join(COLUMNS)}.")
        if not (self._folder / f"{name}.csv").exists():
            if not self._measurer:
                raise self._not_stored(f"table {name}.csv")
            store.write_table(self._folder, name, self._measurer.call(observe))
        return self.run.table(name)

    def claim(
        self,
        claim: str,
        estimate: Estimate | None,
        *,
        figure_id: str = "",
        expect: str = "higher",
        null: float = 1.0,
        margin: float = 0.05,
        untestable: str | None = None,
        note: str = "",
    ) -> pd.DataFrame:
        """Judge a claim and store the finding. It expects the estimate `higher` or `lower` than `null`, or the `same`.

        `untestable` gives the reason why this run cannot decide it, and what would.
        """
        finding = findings.judge(claim, estimate, figure_id, expect, null, margin, untestable, note)
        if self.parameters.profile == "smoke" and finding.verdict != "not_testable":
            finding = replace(finding, verdict="inconclusive", reason="The smoke profile only proves the plumbing.")
        self._findings.add(finding)
        if self._output:
            self._output.mkdir(parents=True, exist_ok=True)
            store.write_table(self._output, "findings", self._findings.table())
        return findings.for_display([finding])

    def figure(self, name: str, data: pd.DataFrame, note: str = "") -> None:
        """Caption the current figure, save it under `name` and show it. `data` holds the plotted numbers."""
        hardware = f"Measured on {self.host['cpus']} CPUs ({self.host['cpu_model']})." if self.host else ""
        smoke = "Smoke profile: not a result." if self.parameters.profile == "smoke" else ""
        target = self._output and self._output / "figures" / name
        style.finish_figure(
            " ".join(filter(None, (hardware, smoke, note))), target, data if name == self.parameters.figure else None
        )

    def save(self, name: str, text: str) -> None:
        """Keep a text file beside the findings."""
        if self._output:
            self._output.mkdir(parents=True, exist_ok=True)
            with store.replacing(self._output / name) as scratch:
                scratch.write_text(text, encoding="utf-8")

    def finish(self) -> pd.DataFrame:
        """Mark the run as finished, unless failed trials are still to be measured again, and return the findings."""
        if self._measurer:
            self._measurer.finish()
        return findings.for_display(self._findings.rows)

    def _stored_manifest(self) -> dict[str, Any]:
        manifest = store.read_manifest(self._folder)
        if manifest.get("study") != self._name:
            raise LabError(f"{self._folder} is not a run of {self._name}. To analyse any run, use compare_runs.")
        return manifest

    def _not_stored(self, what: str) -> LabError:
        return LabError(
            f"The run in {paths.shown(self._folder)} has no {what}, so it cannot be replayed. Use mode=run."
        )
