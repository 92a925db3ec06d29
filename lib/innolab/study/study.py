"""A notebook's handle on its run: parameters in, tables, figures and findings out."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import pandas as pd

from innolab import files, kernel, paths, progress
from innolab.analysis import articles, comparisons, findings, pictures, plots, style
from innolab.analysis.intervals import Estimate
from innolab.errors import LabError, listed
from innolab.measuring import limits
from innolab.measuring import repeats as by_need
from innolab.planning.arms import factors_of
from innolab.planning.design import Design, Pairing
from innolab.results import folder as store
from innolab.results import schema, sources
from innolab.results.run import Run
from innolab.servers import emulated_disk
from innolab.store import description, folders
from innolab.study import parameters as params
from innolab.study import staleness, surroundings
from innolab.study.basis import Basis
from innolab.study.conclusions import Conclusions
from innolab.study.replayed import Replayed

if TYPE_CHECKING:
    from innolab.study.measured import Measured
    from innolab.study.reporting import Confirmed


class Study:
    """Checks the parameters found in `namespace`, and opens the run folder: a new one, an unfinished one, or a replay.

    A keyword gives one of the notebook's parameters its limits, or its values under the other profiles. With `reopen`,
    a finished run can be added to. With `measures=False` the notebook only analyses other runs, and has none to replay.
    """

    def __init__(
        self,
        name: str,
        namespace: dict[str, Any],
        /,
        *,
        reopen: bool = False,
        measures: bool = True,
        **declared: params.Parameter,
    ) -> None:
        kernel.stop_quietly()
        plain = params.of_the_notebook(namespace, params.COMMON | declared)
        declared = params.COMMON | params.completed(declared, namespace, paths.reference(name)) | plain
        values, around = params.resolve(declared, namespace), surroundings.of(namespace)
        self._figure = values["figure"]
        if self._figure not in ("", articles.MANY_CORES):
            articles.figure(self._figure)
        self._conclusions, self._shortfalls, self._apart = Conclusions(), dict[Estimate, str](), around.output
        self._session = around.session
        self._measured: Measured | None = None
        self._replayed: Replayed | Confirmed | None = None
        inputs = {key: value for key, value in values.items() if declared[key].recorded}
        self._stored = paths.locate(values["run_dir"]) if values["run_dir"] else paths.reference(name)
        if around.report_of:
            from innolab.study import reporting  # which needs Linux

            self._stored = around.report_of
            self._replayed = reporting.Confirmed(name, values, declared, self._stored)
            values["engines"] = list(self._replayed.engines)
        elif not measures:
            if values["run_dir"] and values["mode"] == "run":
                self._apart = folders.for_an_analysis(self._stored.absolute())
        elif values["mode"] == "replay":
            self._replayed = Replayed(name, self._stored)
            values = params.as_stored(declared, values, self._replayed.manifest["parameters"])
            values["figure"] = self._replayed.manifest.get("figure", "")  # the cells must ask for what they did then
        else:
            from innolab.study import measured  # which needs Linux

            params.announce(declared, namespace, values)
            self._measured = measured.Measured(name, values, declared, reopen, around)
            values["engines"] = list(self._measured.engines)
        namespace.update({key: values[key] for key in plain})  # the cells read these as plain variables
        self._watch = staleness.Watch(namespace, declared if around.session else (), inputs)
        self._basis = Basis(store.read_run(self._folder) if measures else Run({"trials": schema.empty("trials")}, {}))
        if self._measured or around.report_of:
            self._withdraw()  # what an earlier kernel concluded
        self.parameters = SimpleNamespace(**values)
        style.apply()

    @property
    def host(self) -> Mapping[str, Any]:
        """Facts about the machine that the run was measured on."""
        return next(iter(self._basis.run.manifest.get("hosts", {}).values()), {})

    @property
    def engines(self) -> Mapping[str, str]:
        """The name or path behind each label in `parameters.engines`. It is empty in a replay."""
        return opened.engines if (opened := self._measured or self._replayed) else {}

    @property
    def unexamined(self) -> Mapping[str, str]:
        """The tables that the run's machine could not record, each with the reason."""
        return self._basis.run.manifest.get("unexamined", {})

    @property
    def run(self) -> Run:
        """Everything that the run holds so far, without the experiments that are no longer current."""
        self._basis.read_whole = True
        return store.read_run(self._folder).traced(without=self._basis.outdated)

    def measure(
        self,
        name: str,
        arms: Sequence[Mapping[str, Any]],
        /,
        *,
        repeats: int | None = None,
        slice_s: float | None = None,
        group_by: Sequence[str] = (),
        block_by: Sequence[str] = (),
        tolerant: bool = False,
        paired: Pairing = None,
        estimate: by_need.Estimator | None = None,
        precision: float | None = None,
        family: str = "",
        **options: Any,
    ) -> Run:
        """Run an experiment and return its tables. In a replay, or if nothing has changed, return the stored ones.

        The arms are paired where that is valid, and without `repeats` they are repeated until their ratios are within
        ±3%. See runbooks/adding-a-study.md for the options.
        """
        careful = self.parameters.profile != "smoke"
        with self._asking(name):
            goal = by_need.goal(estimate, precision, arms if repeats is None else ())
            repeats = (3 if careful else 1) if repeats is None else repeats
            splits = listed(group_by), listed(block_by)
            design = Design(repeats, slice_s, *splits, tolerant, self.parameters.seed, careful, paired)
            workload_edited = self._watch.check(read_afresh=files.named_in(options.get("workload")))
            if self._replayed:
                self._replayed.measure(name, arms, options, design)
            elif self._measured:
                if workload_edited:
                    self._measured.follow_files()
                self._measured.measure(name, arms, options, design, family, goal if careful else None)
        run = self._basis.run.traced().experiment(name)
        self._shortfalls |= goal.shortfalls(run.trials) if goal and careful else {}
        return run

    def control(self, arms: Sequence[Mapping[str, Any]], /, name: str = "control", **options: Any) -> Run:
        """As measure(), for arms that do have a claim's effect. A run that lacks them still replays, with no trials."""
        if isinstance(self._replayed, Replayed) and name not in self._replayed.manifest["experiments"]:
            progress.note(f"{name}: this run has none, so a result against the article is not a contradiction.")
            return Run({"trials": schema.empty("trials")}, {"experiments": {name: {"factors": factors_of(arms)}}})
        return self.measure(name, arms, **options)

    def record(
        self, name: str, observe: Callable[[], pd.DataFrame], otherwise: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Call `observe` on an idle host, and keep its table as NAME.csv.

        In a replay, or if neither the function nor a value that it reads has changed, read that table.
        Given `otherwise`, a machine that cannot observe it at all, as where tracing is forbidden, returns that.
        """
        if name in schema.COLUMNS or not re.fullmatch(r"\w+", name):
            taken = ", ".join(schema.COLUMNS)
            raise LabError(f"{name!r} cannot name a table. Use letters and digits, and none of {taken}.")
        with self._asking(f"{name}.csv"):
            self._watch.check()
            if self._measured:
                self._measured.record(name, observe, optional=otherwise is not None)
            elif self._replayed and (otherwise is None or name not in self.unexamined):
                self._replayed.record(name, observe)
        if otherwise is not None and name in self.unexamined:
            progress.note(f"{name}: not examined. {self.unexamined[name]}")
            return otherwise.copy()
        return self._basis.run.traced().table(name)

    def compare(self, trials: pd.DataFrame, column: str, factor: str) -> pd.DataFrame:
        """Draw each level of `factor` against its first, store the figure and the findings, and return the ratios."""
        basis = self._basis.of(trials)
        own = [source.name for source in sources.of(trials) or basis]
        if not comparisons.has_columns(trials, column, factor) or trials[factor].nunique() < 2:
            raise LabError(f"These trials do not have {column} at two levels of {factor}, so nothing can be compared.")
        factors = dict.fromkeys(name for plan in self._plans(own) for name in plan["factors"])
        others = [name for name in factors if name != factor and name in trials and trials[name].nunique() > 1]
        in_order = trials.sort_values("arm_id") if "arm_id" in trials else trials
        first, *levels = in_order[factor].dropna().unique().tolist()
        table = comparisons.ratios(in_order, column, factor, first, by=others)
        plots.plot_comparison(in_order, table, column, factor, first, others)
        self.figure(re.sub(r"[^\w.-]+", "_", "-".join([*sorted(own), column, factor])), table)
        for level in levels:
            estimate = comparisons.ratio(trials, column, {factor: level}, {factor: first})
            rows = table[table[factor] == level]
            note = f"It is the mean over the levels of {' and '.join(others)}." * bool(others)
            note += " The levels differ from each other: see the figure." * bool(rows.ci_low.max() > rows.ci_high.min())
            claim = f"{column} with {factor} = {level}, divided by that with {first} ({', '.join(sorted(own))})"
            said = self.claim(claim, estimate, margin=0.03, words=("higher", "lower"), note=note).iloc[0]
            print(f"{said['answer'].capitalize()}: {claim}, is {said['here [95%]']}. {said['why']}")
        return table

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
        control: Estimate | None = None,
        source: str = "",
        traced: bool = False,
    ) -> pd.DataFrame:
        """Judge a claim and store the finding. It expects the estimate `higher` or `lower` than `null`, or the `same`.

        `untestable` gives the reason why this run cannot decide it, and what would. `article` is the article's own
        value of the estimate, or its label in data/articles/effects.csv, and `source` says who published it.
        `mechanism` says that another experiment than the article's shows its cause, and `traced` that the estimate
        only counts that cause. An article is contradicted only with a `control`: the same estimate from arms of this
        run that do have the effect, at the article's size.
        For a question of one's own, `words` such as ("faster", "slower") are shown in place of the verdict.
        """
        if estimate and not untestable:
            trials = self._basis.run.trials
            own = trials[trials["experiment"].isin([source.name for source in estimate.sources])]
            note = " ".join(filter(None, (note, self._shortfalls.get(estimate), limits.disturbance(own))))
        if isinstance(article, str) and not figure_id:
            raise LabError(f"article={article!r} is a label, which needs a figure_id. Without one, give the number.")
        label, article = (article, articles.effect(figure_id, article)) if isinstance(article, str) else ("", article)
        terms = (figure_id, expect, null, margin, untestable, note, article, mechanism, words, control, source, traced)
        asked = findings.Claim(claim, *terms, label=label)
        finding = findings.judge(asked, estimate, smoke=self.parameters.profile == "smoke")
        shown = self._conclude(finding, [estimate, control] if control else estimate, article)
        if source and not figure_id and article is not None and estimate and estimate.n:
            self._draw_published(finding, estimate, article, source, null)
        return shown

    def observe(
        self,
        claim: str,
        holds: bool | None,
        why: str = "",
        figure_id: str = "",
        answer: str = "",
        untestable: str | None = None,
    ) -> pd.DataFrame:
        """Store a finding that needs no interval, because the server says yes or no. `answer` replaces that word."""
        if untestable:
            return self.claim(claim, None, figure_id=figure_id, untestable=untestable)
        finding = findings.observed(claim, holds, why, figure_id, self.parameters.profile == "smoke")
        if answer:
            finding = dataclasses.replace(finding, answer=answer, reason=why)
        return self._conclude(finding, holds)

    def figure(self, name: str, data: pd.DataFrame, note: str = "", caveat: str = "") -> None:
        """Caption the current figure, save it under `name` and show it. `data` holds the plotted numbers.

        `note` names a stand-in, in one short sentence on the picture. `caveat` is text beside it, as are the machine,
        the article and the verdicts on the figure, including those that follow.
        """
        self._watch.check()
        basis = self._basis.of(data)
        hardware = f"Measured on {self.host['cpus']} CPUs ({self.host['cpu_model']})." if self.host else ""
        smoke = "Smoke profile: not a result." if self.parameters.profile == "smoke" else ""
        plans = self._plans([source.name for source in sources.of(data) or basis])
        disks = _disks(plans, data)
        stand_ins = " ".join(filter(None, (smoke, disks, note)))
        remarks = [caveat, hardware]
        if stated := articles.figures().get(name):
            remarks.append(f"After {articles.citation(name)}, which states: {stated['article_states']}.")
        asked_for = self._figure in (name, articles.MANY_CORES)
        self._conclusions.add(pictures.Picture(name, remarks, data if asked_for else None, stand_ins), basis)
        self._conclusions.publish(name, self._output)

    def answer(self, text: str, figure: str = "") -> None:
        """Show the sentence with which the report opens, and name the figure that goes below it."""
        self._watch.check()
        self._basis.of(text)
        if figure and figure not in self._conclusions.pictures:
            raise LabError(f"There is no figure {figure!r} yet. Store it with study.figure first.")
        kernel.show(text, {kernel.ANSWER: figure})
        progress.send(note=text)

    def save(self, name: str, text: str | pd.DataFrame) -> None:
        """Keep a text file, or a table as CSV, beside the findings."""
        self._basis.of(text)
        if self._output:
            self._output.mkdir(parents=True, exist_ok=True)
            if isinstance(text, pd.DataFrame):
                store.write_table(self._output, name.removesuffix(".csv"), text)
            else:
                store.write_text(self._output / name, text)
            self._basis.run = store.read_run(self._folder) if self._measured else self._basis.run

    def finish(self) -> pd.DataFrame:
        """Mark the run as finished, unless failed trials are still to be measured again, and return the findings.

        In JupyterLab it first writes the report, from a pass over the saved notebook that measures nothing.
        """
        self._watch.check()
        if self._measured:
            if self._session and self._session.suffix == ".ipynb":
                self._report(self._session, self._measured)
            self._measured.finish()
        return findings.for_display(self._conclusions.rows)

    def _draw_published(
        self, finding: findings.Finding, estimate: Estimate, article: float, source: str, null: float
    ) -> None:
        """A number that belongs to no registered figure gets a picture of its own."""
        plots.plot_beside_published(finding.claim, estimate, article, source, null)
        words = "-".join(re.findall(r"[a-z\d]+", finding.claim.lower())[:5])
        name = f"published-{words}-{description.digest(finding.claim)[:4]}"
        numbers = sources.marked(findings.table([finding]), estimate.sources)
        self.figure(
            name, numbers, caveat=f"{findings.in_a_sentence(finding, article)} {finding.reason} After {source}."
        )

    def _report(self, notebook: Path, measured: "Measured") -> None:
        from innolab.study import reporting

        reporting.write(notebook, measured.journal)
        progress.note(f"Report: {paths.portable(measured.folder / 'report.html')}")
        if count := self._conclusions.keep_only_those_in(measured.folder):
            progress.note(
                f"Findings that the saved notebook does not give are left out: {count}. "
                "To include an edit, save the notebook and run all its cells."
            )

    @property
    def _folder(self) -> Path:
        return self._measured.folder if self._measured else self._stored

    @property
    def _output(self) -> Path | None:
        return self._measured.folder if self._measured else self._apart

    def _plans(self, names: Sequence[str]) -> list[Mapping[str, Any]]:
        return [plan for name, plan in self._basis.run.manifest.get("experiments", {}).items() if name in names]

    @contextmanager
    def _asking(self, name: str) -> Iterator[None]:
        """An experiment or a table stops being current before it changes, and whenever the request for it fails."""
        if not (self._measured or self._replayed):
            raise LabError("This study was opened with measures=False, so it has no run to measure into.")

        def outdate() -> None:
            self._basis.outdate(name)
            self._withdraw()

        if self._measured:
            self._measured.journal.on_change = outdate
        try:
            yield
        except BaseException:
            outdate()
            raise
        finally:
            if self._measured:
                self._basis.run = store.read_run(self._folder)
                self._withdraw()  # what rested on the others of its family
        self._basis.hand_out(name)

    def _withdraw(self) -> None:
        """Take back what is no longer current. A finished run keeps its files, which agree with its own data."""
        if count := self._conclusions.withdraw(self._basis.holds):
            progress.note(f"  Findings on the earlier data are withdrawn: {count}. Run the cells below again.")
        if self._output and not (self._measured and self._measured.manifest["concluded"]):
            self._store_findings()
            figures = [file for file in self._output.glob("figures/*") if file.stem not in self._conclusions.pictures]
            for file in (*figures, self._output / "report.html", self._output / "executed.ipynb"):
                file.unlink(missing_ok=True)

    def _conclude(self, finding: findings.Finding, value: object, stated: float | None = None) -> pd.DataFrame:
        self._watch.check()
        self._conclusions.add(finding, self._basis.of(value), stated)
        self._store_findings()
        self._conclusions.publish(finding.figure_id, self._output)
        return findings.for_display([finding])

    def _store_findings(self) -> None:
        if self._measured and self._measured.manifest["concluded"]:
            if not self._conclusions.adds_to(self._measured.folder):
                return
            self._measured.journal.protect()
        if self._output:
            self._output.mkdir(parents=True, exist_ok=True)
            store.write_table(self._output, "findings", findings.table(self._conclusions.rows))


def _disks(plans: Sequence[Mapping[str, Any]], data: pd.DataFrame) -> str:
    """The sentence that names the emulated disks behind a figure of `data`, which came from some of these plans."""
    each = {frozenset(plan.get("emulated_disks", [])) for plan in plans}
    named, lead = set().union(*each), "The disk is emulated"
    if named and "disk" in data:  # the figure's own rows say which of those disks it shows
        named = {disk.in_words() for disk in map(emulated_disk.parse, data["disk"].dropna().unique()) if disk}
    elif len(each) > 1 and not sources.of(data):
        lead = "Parts of this run have an emulated disk"
    return f"{lead}: {'; or '.join(sorted(named))}." if named else ""
