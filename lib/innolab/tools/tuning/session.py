"""A tuning session's steps: try, search, confirm, prune and recommend. Every measurement is the study's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from innolab import progress
from innolab.analysis import findings
from innolab.analysis.comparisons import difference, ratio
from innolab.analysis.intervals import Estimate
from innolab.analysis.rates import rates
from innolab.errors import LabError
from innolab.results.run import Run
from innolab.study.study import Study
from innolab.tools.live.stalls import stalls
from innolab.tools.options.baseline import Baseline
from innolab.tools.tuning import proposals, recommendation, restarting
from innolab.tools.tuning.knobs import Knob
from innolab.tools.tuning.recommendation import parts
from innolab.tools.tuning.restarting import Restart
from innolab.tools.tuning.search import search
from innolab.workloads.datasets import sbtest

# objective: its column, that column in words, and its gain in words
_NOT_RESTARTED = (
    "The server was never restarted, so the repeats shared its caches, and the lines are untried in a file."
)
_OBJECTIVES = {
    "throughput": ("tps", "transactions per second", "throughput, tuned ÷ baseline"),
    "p99": ("p99_ms", "99th percentile latency (ms)", "p99 latency at {rate:g} a second, baseline ÷ tuned"),
    "stalls": (
        "stall_s",
        "seconds stalled",
        "seconds stalled out of {seconds:g} at {rate:g} a second, baseline less tuned",
    ),
}
_ROUNDS = 3  # of proposals
_BY_CHANCE = 1.2  # one single try can beat another by this much
_PRECISION = 0.05
_PROPOSALS = ["round", "setting", "value", "why", "tried_as"]


@dataclass
class Tuning:
    """`load` has the options of Study.measure that every trial shares. In a replay `baseline` is None."""

    study: Study
    baseline: Baseline | None
    load: Mapping[str, Any]
    objective: str = "throughput"
    min_gain: float = 0.03
    doubt: str | None = None  # why this load is not the user's, so that nothing can be recommended

    def __post_init__(self) -> None:
        if (self.objective == "throughput") == bool(self.load.get("rate")):
            raise LabError("The objectives p99 and stalls need a rate, as in -p rate 2000, and throughput takes none.")
        self.column, self.unit, measure = _OBJECTIVES[self.objective]
        self._measure = measure.format(**self.load)
        self._options = {**self.load, "sample": True, **(self.baseline.options if self.baseline else {"data": None})}
        self._scale: float = self.load["seconds"] if self.objective == "stalls" else 1
        self._even = 0 if self.objective == "stalls" else 1  # the gain of a change that does nothing

    def attempt(self, **settings: Any) -> Run:
        """One trial with these settings changed, unless the run holds it already."""
        name = " ".join(["try", *(f"{name}={value}" for name, value in sorted(settings.items()))])
        arms = [self._arm(settings)] if self.baseline else []
        run = self.study.measure(name, arms, repeats=1, tolerant=bool(settings), family="tries", **self._options)
        if not settings and run.trials.empty:
            raise LabError(f"The baseline could not be measured: {run.failed.reason.iloc[-1]}.")
        return run

    def history(self, until: Run | None = None) -> pd.DataFrame:
        """The tries so far, each with its diagnosis, and with the reason if it is set aside."""
        run = self.study.run
        tries = run.trials[run.trials.experiment.str.startswith("try")].set_index("trial_id")
        counters = self._counters(run).set_index("trial_id")
        tries["misses_per_tx"] = counters.pool_misses_per_s.groupby("trial_id").mean() / tries.tps
        tries["redo_full"] = (counters.checkpoint_age_bytes / counters.async_limit_bytes).groupby("trial_id").max()
        tries["stalled_on"] = stalls(run).groupby("trial_id").cause.agg(lambda causes: ", ".join(causes.unique()))
        tries["set_aside"] = [self._doubt(tries.loc[[one]], run) for one in tries.index]
        tries["in_force"] = tries.get("in_force", tries.changes).fillna(tries.changes)  # older runs did not record it
        tries[["risk", "was", "stalled_on"]] = tries[["risk", "was", "stalled_on"]].astype(object).fillna("")
        return tries.loc[: until.trials.trial_id.max()] if until and len(until.trials) else tries

    def ranked(self) -> pd.DataFrame:
        """The history, best first."""
        return self.history().sort_values([self.column, "p99_ms"], ascending=[self.objective != "throughput", True])

    def propose(self, budget_s: float) -> pd.DataFrame:
        """Try what the baseline's counters suggest, then what that try's suggest, and so on. Returns each reason."""
        if not self.baseline:
            return self._proposed()
        settings: dict[str, str] = {}
        rows, run, spent = [], self.attempt(), 0.0
        for number in range(1, _ROUNDS + 1):
            known = {**self.baseline.variables, **settings}
            found = proposals.propose(run.trials.iloc[0], self._counters(run), known, self.baseline.engine)
            refusals = {one.setting: self._refusal({one.setting: one.value}) for one in found}
            if allowed := {one.setting: one.value for one in found if not refusals[one.setting]}:
                run = self.attempt(**(settings := settings | allowed))
                spent += run.trials.wall_s.sum()
            for one in found:
                why = f"{one.why}. It is not tried: {refusals[one.setting]}" if refusals[one.setting] else one.why
                rows.append((number, one.setting, one.value, why, "".join(run.trials.changes) * bool(allowed)))
            if not allowed or run.trials.empty or spent >= budget_s:
                break
        self.study.save("proposals.csv", pd.DataFrame(rows, columns=_PROPOSALS).drop_duplicates(["setting", "value"]))
        return self._proposed()

    def search(self, space: Mapping[str, Knob], budget_s: float) -> None:
        """Try combinations of the knobs' levels. A try that fails or is set aside gets the worst score."""

        def score(settings: dict[str, Any]) -> tuple[float, float]:
            run = self.attempt(**settings)
            fair = len(run.trials) and not self._doubt(run.trials, self.study.run)
            value = run.trials[self.column].mean() * (1 if self.objective == "throughput" else -1)
            return value if fair else -math.inf, run.trials.wall_s.sum() + run.failed.wall_s.sum()

        if self.baseline:
            search(space, score, budget_s, self.study.parameters.seed)

    def nominee(self) -> str:
        """The lines of the best try, or nothing. The last of the proposals goes first unless it is clearly worse."""
        if self.doubt:
            return ""
        tries = self.ranked().query("in_force != 'baseline' and set_aside == ''")
        last = tries[tries.changes.isin(self._proposed().tried_as.dropna().tail(1))]
        values = [*last[self.column].head(1), *tries[self.column].head(1)]
        return "".join((last if len(last) and max(values) <= _BY_CHANCE * min(values) else tries).in_force.head(1))

    def confirm(self, lines: str, repeats: int) -> Run | None:
        """The baseline against these lines, in fresh paired trials."""
        goal = {"estimate": self.gain, "precision": _PRECISION * self._scale}
        return self._compare(f"confirm {lines}", "baseline", lines, repeats=repeats, **goal) if lines else None

    def gain(self, trials: pd.DataFrame) -> Estimate:
        over, under = ("tuned", "baseline") if self.objective == "throughput" else ("baseline", "tuned")
        compare = difference if self.objective == "stalls" else ratio  # seconds stalled are often 0, with no ratio
        return compare(trials, self.column, of={"arm": over}, to={"arm": under})

    def prune(self, confirmation: Run | None, repeats: int) -> pd.DataFrame:
        """What each line of a confirmed change adds to the others. A line that adds less than `min_gain` is dropped.

        The lines go one at a time, since either of two may be able to do the work alone.
        """
        kept = parts(self._tuned(confirmation).changes) if confirmation and len(confirmation.trials) else []
        shown, rows = confirmation and self._is_shown(self.gain(confirmation.trials)), []
        for line in kept[::-1]:
            rest, adds = [other for other in kept if other != line], Estimate()
            name = f"prune {line} from {'; '.join(kept)}"
            if shown and rest and (self.baseline or name in self.study.run.manifest["experiments"]):
                adds = self.gain(
                    self._compare(name, "; ".join(rest), "; ".join(kept), repeats=repeats, tolerant=True).trials
                )
            if not adds.doubt and adds.value < self._even + self.min_gain * self._scale:
                kept = rest
            rows.append((line, adds.value, adds.low, adds.high, line in kept))
        return pd.DataFrame(rows[::-1], columns=["line", "adds", "ci_low", "ci_high", "kept"]).astype({"kept": bool})

    def recommend(self, confirmation: Run | None) -> str:
        """Judge the confirmation, store the finding, and write recommended.cnf, whose text is returned."""
        tries, confirmation = self.ranked(), None if self.doubt else confirmation
        gain = self.gain(confirmation.trials) if confirmation else None
        tuned = self._tuned(confirmation) if confirmation and len(confirmation.trials) else None
        restart = self._restart(tuned) if tuned is not None and gain and self._is_shown(gain) else None
        refusal = [f"It is not recommended. {restart.refusal}"] if restart and restart.refusal else []
        notes = refusal + [
            f"The change weakens durability ({risk})." for risk in parts(None if tuned is None else tuned.risk)
        ]
        notes += [f"Set aside: {why}." for why in tries.set_aside[tries.set_aside != ""].unique()[:3]]
        nothing = "No change ran fairly and took effect." if len(tries) > 1 else "No setting was found worth trying."
        claim = self._claim()
        finding = self.study.claim(
            claim.text,
            gain,
            null=claim.null,
            margin=claim.margin,
            words=claim.words,
            untestable=None if confirmation else self.doubt or nothing,
            note=" ".join(notes),
        )
        if tuned is not None and gain and self._is_shown(gain) and not refusal:
            asked = tries.changes[(tries.in_force == tuned.changes) & (tries.changes != tuned.changes)]
            remarks = [f"Asked for as {lines}, which the server changed." for lines in asked[:1]]
            remarks += restart.in_words() if restart else []
            remarks += [_NOT_RESTARTED] if pd.isna(tuned.server_cpu_us) else []  # as of an existing server
            text = recommendation.for_a_gain(tuned, self._measure, gain, self.study.run.table("baseline"), remarks)
        else:
            tried = [] if tuned is None else [f"The change tried was {tuned.changes}. Gain in {self._measure}: {gain}."]
            first = self.study.run.experiment("try")
            advice = proposals.beyond_settings(first.trials.iloc[0], first.table("scripts"), self._counters(first))
            text = recommendation.for_none([*refusal, *tried, *([] if refusal else finding.why.head(1)), *advice])
        self.study.save("recommended.cnf", text)
        return text

    def _restart(self, tuned: pd.Series) -> Restart | None:
        """What came of restarting the baseline with the lines. The lab never restarts an existing server."""
        stored = self.study.run.table("restart").reindex(columns=Restart._fields).astype(object).fillna("")
        if list(stored.lines) == [tuned.changes]:
            return Restart(*stored.iloc[0])
        if not self.baseline or "existing" in self.baseline.options:
            return None
        restart = restarting.tried(self.baseline, tuned.changes, tuned.in_force, self.load.get("data") or sbtest())
        self.study.save("restart.csv", pd.DataFrame([restart]))
        return restart

    def _arm(self, wanted: Mapping[str, Any] | str) -> dict[str, Any]:
        """A setting that was reduced to fit is not tuned, or a value below the user's own could pass for a gain."""
        assert self.baseline
        arm = self.baseline.arm(wanted)
        for row in self.baseline.reduced([line.partition("=")[0] for line in parts(arm["changes"])]):
            raise LabError(
                f"{row.option} cannot be tuned here, since the baseline's was reduced {row.why}. "
                "Tune it on a machine that can hold the real value."
            )
        return arm

    def _claim(self) -> findings.Claim:
        return findings.Claim(
            f"The best try beats the baseline by more than {self.min_gain:.0%} ({self._measure})",
            null=self._even + self.min_gain * self._scale,
            margin=_PRECISION * self._scale,
            words=("steadier", "less steady") if self.objective == "stalls" else ("faster", "slower"),
        )

    def _is_shown(self, gain: Estimate) -> bool:
        return findings.judge(self._claim(), gain, self.study.parameters.profile == "smoke").verdict == "reproduced"

    def _compare(self, name: str, baseline: str, tuned: str, **design: Any) -> Run:
        sides = {"baseline": baseline, "tuned": tuned}
        arms = [{"arm": arm, **self._arm(lines)} for arm, lines in sides.items()] if self.baseline else []
        return self.study.measure(name, arms, paired=True, **design, **self._options)

    @staticmethod
    def _tuned(confirmation: Run) -> pd.Series:
        return confirmation.trials.sort_values("arm").iloc[-1]

    def _counters(self, run: Run) -> pd.DataFrame:
        counters = rates(run)
        return counters[counters.t_s > self.load["warmup_s"] + 0.5]

    def _doubt(self, trials: pd.DataFrame, run: Run) -> str:
        name = trials.changes.iloc[0]
        both = pd.concat([run.experiment("try").trials.assign(arm="the baseline"), trials.assign(arm=name)])
        return difference(both, self.column, of={"arm": name}, to={"arm": "the baseline"}).doubt

    def _refusal(self, settings: Mapping[str, str]) -> str:
        try:
            self._arm(settings)
        except LabError as error:
            progress.note(str(error))
            return str(error)
        return ""

    def _proposed(self) -> pd.DataFrame:
        return self.study.run.table("proposals").reindex(columns=_PROPOSALS)
