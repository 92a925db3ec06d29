"""A notebook's handle on its run: parameters in, tables, figures and findings out."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from innolab import kernel, paths, progress
from innolab.analysis import articles, findings, style
from innolab.analysis.intervals import Estimate
from innolab.analysis.pictures import Picture, Size
from innolab.errors import LabError
from innolab.measuring import repeats as by_need
from innolab.planning import summary
from innolab.results import folder as store
from innolab.results.run import Run
from innolab.results.schema import COLUMNS
from innolab.servers import emulated_disk
from innolab.study import parameters as params
from innolab.study import staleness, surroundings
from innolab.study.conclusions import Conclusions


class Study:
    """Checks the parameters found in `namespace`, and opens the run folder: a new one, an unfinished one, or a replay.

    Each keyword declares one of the notebook's own parameters. With `reopen`, a finished run can be added to.
    With `measures=False` the notebook only analyses other runs, and has no run of its own to replay.
    """

    _watch: staleness.Watch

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
        kernel.stop_quietly()
        declared = params.COMMON | declared
        values, around = params.resolve(declared, namespace), surroundings.of(namespace)
        if values["figure"]:
            articles.figure(values["figure"])
        before = [one for key, one in namespace.items() if isinstance(one, Study) and not key.startswith("_")]
        self._watch = staleness.Watch(namespace, declared, before[-1]._watch if before else None)  # noqa: SLF001
        self._name, self._conclusions = name, Conclusions()
        self._shortfalls: dict[Estimate, str] = {}
        self._disks: set[str] = set()
        self._pictures: dict[str, Picture] = {}
        self._articles_values: dict[tuple[str, str], tuple[str, float | None]] = {}
        self._measurer = None
        self._stored = paths.locate(values["run_dir"]) if values["run_dir"] else paths.reference(name)
        self._apart = around.output
        if not measures:
            self._manifest: dict[str, Any] = {"parameters": {}, "hosts": {}, "experiments": {}}
            if values["run_dir"] and values["mode"] == "run":
                self._apart = _for_an_analysis(self._stored.absolute())
        elif values["mode"] == "replay":
            self._manifest = self._stored_manifest()
            stored = self._manifest["parameters"]
            asked = [key for key in stored if key in declared and namespace.get(key) not in (None, declared[key].quick)]
            if ignored := [key for key in asked if values[key] != stored[key]]:
                progress.note(
                    f"A replay keeps the stored run's parameters, so these are ignored: {', '.join(ignored)}."
                )
            values |= stored
            when = summary.moment(self._manifest["started"])
            print(f"Replaying the run that began {when}, from {paths.portable(self._stored)}")
        else:
            from innolab.study.measurer import Measurer  # replay needs none of this, nor Linux

            self._measurer = Measurer(name, values, declared, reopen, around)
            values["engines"] = list(self._measurer.engines)
            self._manifest = self._measurer.journal.manifest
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
        paired: bool = False,
        estimate: by_need.Estimator | None = None,
        precision: float | None = None,
        family: str = "",
        **options: Any,
    ) -> Run:
        """Run an experiment and return its tables. In a replay, or if nothing has changed, return the stored ones.

        Arms that agree on the factors in `group_by` are up together: in slices of `slice_s` or, with `paired`, in
        whichever way is valid for them. Otherwise each runs alone and unbroken. Repeats are added until
        `estimate(trials)` is within ±`precision`. See runbooks/adding-a-study.md for the other options.
        """
        goal, superseded = by_need.goal(estimate, precision), list[str]()
        workload_edited = self._watch.check(read_afresh=params.files_named(options.get("workload")))
        if self._measurer:
            if workload_edited:
                self._measurer.follow_files()
            design = {"repeats": repeats, "slice_s": slice_s, "tolerant": tolerant, "paired": paired}
            groups = {"group_by": tuple(group_by), "block_by": tuple(block_by)}
            try:
                self._measurer.measure(name, arms, options, design | groups, family, goal, superseded)
            finally:
                self._withdraw(superseded)
        elif name in self._manifest["experiments"]:
            print(summary.describe(name, self._manifest["experiments"][name]))
        else:
            raise self._not_stored(f"experiment {name!r}")
        run = self.run.experiment(name)
        self._conclusions.read(name)
        self._disks.update(self._manifest["experiments"][name].get("emulated_disks", []))
        self._shortfalls |= goal.shortfalls(run.trials) if goal and self.parameters.profile != "smoke" else {}
        return run

    def record(self, name: str, observe: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Call `observe` on an idle host, and keep its table as NAME.csv.

        In a replay, or if neither the function nor a value that it reads has changed, read that table.
        """
        if name in COLUMNS or not re.fullmatch(r"\w+", name):
            raise LabError(f"{name!r} cannot name a table. Use letters and digits, and none of {', '.join(COLUMNS)}.")
        self._watch.check()
        if not self._measurer and not (self._folder / f"{name}.csv").exists():
            raise self._not_stored(f"table {name}.csv")
        if self._measurer and self._measurer.record(name, observe):
            self._withdraw([f"{name}.csv"])
        self._conclusions.read(f"{name}.csv")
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
        article: float | str | None = None,
        mechanism: bool = False,
        words: tuple[str, str] | None = None,
    ) -> pd.DataFrame:
        """Judge a claim and store the finding. It expects the estimate `higher` or `lower` than `null`, or the `same`.

        `untestable` gives the reason why this run cannot decide it, and what would. `article` is the article's own
        value of the estimate, or its label in data/articles/effects.csv. `mechanism` says that another experiment
        than the article's shows its cause.
        For a question of one's own, `words` such as ("faster", "slower") are shown in place of the verdict.
        """
        self._watch.check()
        note = f"{note} {self._shortfalls.get(estimate, '') if estimate and not untestable else ''}".strip()
        label, article = (article, articles.effect(figure_id, article)) if isinstance(article, str) else ("", article)
        asked = findings.Claim(claim, figure_id, expect, null, margin, untestable, note, article, mechanism, words)
        finding = findings.judge(asked, estimate, smoke=self.parameters.profile == "smoke")
        self._conclusions.add(finding)
        self._store_findings()
        self._articles_values[figure_id, claim] = label, article
        if figure_id in self._pictures:
            self._publish(figure_id)
        return findings.for_display([finding])

    def observe(self, claim: str, holds: bool, why: str = "") -> pd.DataFrame:
        """Store a finding that needs no interval, because the server says yes or no."""
        self._watch.check()
        self._conclusions.add(finding := findings.observed(claim, bool(holds), why))
        self._store_findings()
        return findings.for_display([finding])

    def figure(self, name: str, data: pd.DataFrame, note: str = "") -> None:
        """Caption the current figure, save it under `name` and show it. `data` holds the plotted numbers.

        An article's figure also cites the article, and carries the verdicts on it, including those that follow.
        """
        self._watch.check()
        hardware = f"Measured on {self.host['cpus']} CPUs ({self.host['cpu_model']})." if self.host else ""
        smoke = "Smoke profile: not a result." if self.parameters.profile == "smoke" else ""
        named = self._disks
        if named and "disk" in data:  # the figure's own rows say which of the study's disks it shows
            named = {disk.in_words() for disk in map(emulated_disk.parse, data["disk"].dropna().unique()) if disk}
        disks = f"The disk is emulated: {'; or '.join(sorted(named))}." if named else ""
        remarks = [" ".join(filter(None, (hardware, disks, smoke, note)))]
        if stated := articles.figures().get(name):
            remarks.append(f"After {articles.citation(name)}, which states: {stated['article_states']}.")
        self._pictures[name] = Picture(name, remarks, data if name == self.parameters.figure else None)
        self._publish(name)

    def save(self, name: str, text: str | pd.DataFrame) -> None:
        """Keep a text file, or a table as CSV, beside the findings."""
        if self._output:
            self._output.mkdir(parents=True, exist_ok=True)
            if isinstance(text, pd.DataFrame):
                return store.write_table(self._output, name.removesuffix(".csv"), text)
            with store.replacing(self._output / name) as scratch:
                scratch.write_text(text, encoding="utf-8")

    def finish(self) -> pd.DataFrame:
        """Mark the run as finished, unless failed trials are still to be measured again, and return the findings."""
        self._watch.check()
        if self._measurer:
            self._measurer.finish()
        return findings.for_display(self._conclusions.rows)

    @property
    def _folder(self) -> Path:
        return self._measurer.journal.folder if self._measurer else self._stored

    @property
    def _output(self) -> Path | None:
        return self._measurer.journal.folder if self._measurer else self._apart

    def _publish(self, name: str) -> None:
        own = [row for row in self._conclusions.rows if row.figure_id == name]
        stated = [(row, *self._articles_values[name, row.claim]) for row in own]
        verdicts = [findings.in_a_sentence(row, value) for row, _, value in stated]
        sizes = [Size(label, value, row.measured, row.ci_low, row.ci_high) for row, label, value in stated if value]
        self._pictures[name].publish(self._output and self._output / "figures", verdicts, sizes)

    def _withdraw(self, sources: Sequence[str]) -> None:
        if count := self._conclusions.withdraw(sources):
            progress.note(f"  Findings that rested on them are withdrawn: {count}. Run the cells below to judge anew.")
        if sources:
            self._store_findings()

    def _store_findings(self) -> None:
        if self._measurer and self._manifest["concluded"]:
            adds, lacks = self._conclusions.compared_with(self._folder)
            if not adds:
                return
            if lacks:
                self._measurer.journal.protect()
        if self._output:
            self._output.mkdir(parents=True, exist_ok=True)
            store.write_table(self._output, "findings", findings.table(self._conclusions.rows))

    def _stored_manifest(self) -> dict[str, Any]:
        manifest = store.read_manifest(self._folder)
        if manifest.get("study") != self._name:
            raise LabError(f"{self._folder} is not a run of {self._name}. To analyse any run, use compare_runs.")
        return manifest

    def _not_stored(self, what: str) -> LabError:
        return LabError(
            f"The run in {paths.shown(self._folder)} has no {what}, so this notebook cannot replay it. "
            "Use mode=run, or open its tables with compare_runs or innolab.read_run."
        )


def _for_an_analysis(folder: Path) -> Path:
    if (folder / "manifest.json").exists():
        raise LabError(f"{folder} holds a run, whose findings are never overwritten. Choose a new run_dir.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LabError(f"Cannot use {folder} as the run folder: {error.strerror}. Choose another.") from None
    progress.note(f"This analysis is stored in {paths.portable(folder)}")
    progress.send(folder=str(folder))
    return folder
