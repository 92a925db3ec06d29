"""From an estimate to a verdict."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real

import pandas as pd

from innolab.analysis import articles
from innolab.analysis.intervals import Estimate, with_unit
from innolab.analysis.precision import FEWEST
from innolab.errors import LabError
from innolab.results import schema

_CAUTION = 2  # an interval from fewer than FEWEST repeats must decide at this many times its width
_USUAL_SPREAD = 0.15  # and a ratio also at this spread, which identical servers can show back to back
_UNDECIDED = "not yet decided"
_NO_CONTROL = "But no control in this run shows that the experiment could have found the article's effect."


@dataclass(frozen=True)
class Claim:
    """The arguments of Study.claim."""

    text: str
    figure_id: str = ""
    expect: str = "higher"
    null: float = 1.0
    margin: float = 0.05
    untestable: str | None = None
    note: str = ""
    article: float | None = None
    mechanism: bool = False
    words: tuple[str, str] | None = None
    control: Estimate | None = None
    source: str = ""
    traced: bool = False
    label: str = ""  # of `article` in data/articles/effects.csv, where the figure's own statement covers it

    @property
    def is_published(self) -> bool:
        return bool(self.figure_id) or (self.article is not None and not self.words)


@dataclass(frozen=True)
class Finding:
    figure_id: str
    claim: str
    article_value: str
    measured: float
    ci_low: float
    ci_high: float
    verdict: str
    reason: str
    match: str
    answer: str
    unit: str = ""


def judge(claim: Claim, estimate: Estimate | None, smoke: bool = False) -> Finding:
    if claim.expect not in ("higher", "lower", "same"):
        raise LabError(f"expect must be higher, lower or same, not {claim.expect!r}.")
    estimate, answer = estimate or Estimate(), _UNDECIDED
    stated = _stated(claim, estimate)
    if claim.untestable:
        verdict, reason = "not_testable", claim.untestable
    elif estimate.doubt:
        verdict, reason = "inconclusive", f"No verdict, because {estimate.doubt}."
    elif math.isnan(estimate.value):
        verdict, reason = "not_testable", "This run lacks the arms that it compares; the plans above name any left out."
    elif smoke:
        verdict, reason = "inconclusive", "The smoke profile only proves the plumbing."
    elif math.isnan(estimate.low):
        verdict, reason = "inconclusive", "One repeat gives no interval. Run more repeats."
    else:
        verdict, reason = _verdict(estimate, claim)
        cautious = _cautious(estimate)
        if verdict != _verdict(cautious, claim)[0]:
            verdict = "inconclusive"
            reason += f" But so few can agree this well by luck. Run {FEWEST} or more."
        if verdict == "contradicted" and claim.is_published:
            could_have, why = _by_the_control(claim)
            verdict, reason = verdict if could_have else "differs_here", f"{reason} {why}"
        answer = _answer(cautious, claim, verdict)
        if verdict == "reproduced" and claim.traced:
            verdict = "traced"
    value, low, high = (float(f"{number:.5g}") for number in (estimate.value, estimate.low, estimate.high))
    return Finding(
        claim.figure_id,
        claim.text,
        stated,
        measured=value,
        ci_low=low,
        ci_high=high,
        verdict=verdict,
        reason=(f"{claim.note} {reason}" if claim.untestable else f"{reason} {claim.note}").strip(),  # a command last
        match=_match(estimate, claim) if claim.is_published and verdict == "reproduced" else "",
        answer=answer if claim.words else "",
        unit="" if math.isnan(value) else estimate.unit,
    )


def _stated(claim: Claim, estimate: Estimate) -> str:
    """What was published: the figure's statement, and the claim's own number with its source."""
    parts = [articles.figure(claim.figure_id)["article_states"]] if claim.figure_id else []
    if claim.article is None:
        if claim.source:
            raise LabError("source says where the number in `article` was published, so give that number too.")
    elif not isinstance(claim.article, Real) or not math.isfinite(claim.article):
        raise LabError(f"article must be one number, or the label of one that a figure states, not {claim.article!r}.")
    elif estimate.is_ratio and claim.article <= 0:
        raise LabError(f"The estimate is a ratio, so article must be a ratio too, and above 0, not {claim.article:g}.")
    elif claim.source or not claim.label:
        parts.append(f"{claim.article:.12g}" + (f" ({claim.source})" if claim.source else ""))
    return "; ".join(parts)


def observed(claim: str, holds: bool | None, why: str, figure_id: str = "", smoke: bool = False) -> Finding:
    """A yes or no times nothing and has no control, so it neither reproduces an article nor contradicts it."""
    unjudged = judge(Claim(claim, figure_id), None if holds is None else Estimate(1.0), smoke)
    if holds is None or (figure_id and smoke):
        return replace(unjudged, measured=math.nan)
    if not figure_id:
        verdict, answer = ("reproduced", "yes") if holds else ("contradicted", "no")
    elif holds:
        verdict, answer = "traced", ""
    else:
        verdict, answer, why = "differs_here", "", f"It does not hold here. {_NO_CONTROL} {why}".strip()
    return Finding(figure_id, claim, unjudged.article_value, math.nan, math.nan, math.nan, verdict, why, "", answer)


def _verdict(estimate: Estimate, claim: Claim) -> tuple[str, str]:
    subject, null = f"The interval from {estimate.n} repeats", claim.null
    if claim.expect == "same":
        low, high = null - claim.margin, null + claim.margin
        if low <= estimate.low and estimate.high <= high:
            return "reproduced", f"{subject} lies within {low:g} to {high:g}."
        if estimate.high < low or high < estimate.low:
            return "contradicted", f"{subject} lies outside {low:g} to {high:g}."
        return "inconclusive", f"{subject} reaches beyond {low:g} to {high:g}."
    if estimate.low <= null <= estimate.high:
        return "inconclusive", f"{subject} includes {null:g}."
    above = estimate.low > null
    verdict = "reproduced" if above == (claim.expect == "higher") else "contradicted"
    return verdict, f"{subject} lies {'above' if above else 'below'} {null:g}."


def _by_the_control(claim: Claim) -> tuple[bool, str]:
    """Whether the experiment could have found the article's effect, and how the control shows it."""
    control = claim.control
    if not control or math.isnan(control.low):
        return False, _NO_CONTROL
    gives = f"control, which gives {measured_text(control.value, control.low, control.high, control.unit)},"
    if control.doubt or _verdict(_cautious(control), claim)[0] != "reproduced":
        return False, f"But the {gives} does not show the effect either."
    if claim.article is not None and (
        (claim.expect == "higher" and control.high < claim.article)
        or (claim.expect == "lower" and control.low > claim.article)
    ):
        return False, f"But even the {gives} falls short of the article's {claim.article:g}."
    return True, f"The {gives} shows that the experiment could have found the effect."


def _cautious(estimate: Estimate) -> Estimate:
    """The interval that a verdict has to survive. A few repeats that agree exactly show only a coarse measure."""
    if not 0 < estimate.n < FEWEST:
        return estimate
    if estimate.low == estimate.high:
        return replace(estimate, low=-math.inf, high=math.inf)
    width = _CAUTION * estimate.half_width
    if not estimate.is_ratio:
        return replace(estimate, low=estimate.value - width, high=estimate.value + width)
    factor = math.exp(max(width, 1.96 * _USUAL_SPREAD / math.sqrt(estimate.n)))
    return replace(estimate, low=estimate.value / factor, high=estimate.value * factor)


def _match(estimate: Estimate, claim: Claim) -> str:
    if claim.mechanism:
        return "mechanism"
    if claim.article is None:
        return "direction"
    if claim.expect == "same":
        return "size" if abs(claim.article - claim.null) <= claim.margin else "direction"
    if estimate.is_ratio and not 0.5 <= estimate.value / claim.article <= 2:  # by logarithms alone, 20 would match 400
        return "direction"
    ours, theirs = (math.log(v) if estimate.is_ratio else v - claim.null for v in (estimate.value, claim.article))
    return "size" if theirs and 0.5 <= ours / theirs <= 2 else "direction"


def _answer(estimate: Estimate, claim: Claim, verdict: str) -> str:
    better, worse = claim.words or ("", "")
    equal = 1 if estimate.is_ratio else 0
    if verdict == "reproduced":
        return better
    against = verdict in ("contradicted", "differs_here")
    if against and (estimate.high < equal if claim.expect == "higher" else estimate.low > equal):
        return worse
    if equal - claim.margin <= estimate.low and estimate.high <= equal + claim.margin:
        return "no difference"
    return f"not {better} by enough" if against else _UNDECIDED


def table(findings: Sequence[Finding]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, findings), columns=schema.KNOWN["findings"])


def measured_text(measured: float, low: float, high: float, unit: str = "") -> str:
    def short(number: float) -> str:
        return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.4g}" if 0.9 < number < 1.1 else f"{number:.3g}"

    interval = "" if math.isnan(low) else f" [{short(low)}, {short(high)}]"
    return "" if math.isnan(measured) else with_unit(short(measured), unit) + interval


def outcome(verdict: str, match: str, answer: str) -> str:
    """A finding in a few words."""
    return answer or verdict.replace("_", " ") + (f" in {match}" if match else "")


def in_a_sentence(finding: Finding, article: float | None) -> str:
    here = measured_text(finding.measured, finding.ci_low, finding.ci_high, finding.unit)
    where = "This machine's figure, which is no evidence either way" if finding.verdict == "not_testable" else "Here"
    values = [f"{where}: {here}."] * bool(here) + ([] if article is None else [f"The article's: {article:.3g}."])
    said = outcome(finding.verdict, finding.match, finding.answer).upper()
    if finding.match == "size" and article is not None and not finding.ci_low <= article <= finding.ci_high:
        at_the_edge = f"{article:.3g}" in (f"{finding.ci_low:.3g}", f"{finding.ci_high:.3g}")
        said += f", roughly: the article's value lies {'at the edge of' if at_the_edge else 'outside'} our interval"
    return " ".join([f"{said}. Claim: {finding.claim}.", *values])


def for_display(rows: Sequence[Finding]) -> pd.DataFrame:
    measured = [measured_text(row.measured, row.ci_low, row.ci_high, row.unit) for row in rows]
    shown = table(rows).assign(measured=measured).set_axis([row.figure_id for row in rows])
    names = {"article_value": "the article", "measured": "here [95%]", "reason": "why"}
    shown = shown[["claim", "article_value", "measured", "verdict", "match", "answer", "reason"]]
    unused = [name for name in ("article_value", "match", "answer") if not shown[name].any()]
    own_question = len(rows) > 0 and all(row.answer for row in rows)
    return shown.drop(columns=unused + ["verdict"] * own_question).rename(columns=names)
