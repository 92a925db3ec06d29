"""From an estimate to a verdict."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import pandas as pd

from innolab.analysis import articles
from innolab.analysis.intervals import Estimate
from innolab.errors import LabError
from innolab.results.run import COLUMNS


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


@dataclass
class Findings:
    rows: list[Finding] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        """A cell that is run again replaces its finding."""
        self.rows = [row for row in self.rows if (row.figure_id, row.claim) != (finding.figure_id, finding.claim)]
        self.rows.append(finding)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.rows), columns=COLUMNS["findings"])


def judge(
    claim: str,
    estimate: Estimate | None,
    figure_id: str,
    expect: str,
    null: float,
    margin: float,
    untestable: str | None,
    note: str,
) -> Finding:
    if expect not in ("higher", "lower", "same"):
        raise LabError(f"expect must be higher, lower or same, not {expect!r}.")
    estimate = estimate or Estimate()
    if untestable:
        verdict, reason = "not_testable", untestable
    elif math.isnan(estimate.value):
        verdict, reason = "not_testable", "This run lacks the arms that it compares; the plans above name any left out."
    elif math.isnan(estimate.low):
        verdict, reason = "inconclusive", "One repeat gives no interval. Run more repeats."
    else:
        verdict, reason = _verdict(estimate, expect, null, margin)
    stated = articles.figure(figure_id)["article_states"] if figure_id else ""
    value, low, high = (float(f"{number:.5g}") for number in (estimate.value, estimate.low, estimate.high))
    reason = f"{note} {reason}" if untestable else f"{reason} {note}"  # a command to copy comes last
    return Finding(figure_id, claim, stated, value, low, high, verdict, reason.strip())


def _verdict(estimate: Estimate, expect: str, null: float, margin: float) -> tuple[str, str]:
    subject = f"The interval from {estimate.n} repeats"
    if expect == "same":
        low, high = null - margin, null + margin
        if low <= estimate.low and estimate.high <= high:
            return "reproduced", f"{subject} lies within {low:g} to {high:g}."
        if estimate.high < low or high < estimate.low:
            return "contradicted", f"{subject} lies outside {low:g} to {high:g}."
        return "inconclusive", f"{subject} reaches beyond {low:g} to {high:g}."
    if estimate.low <= null <= estimate.high:
        return "inconclusive", f"{subject} includes {null:g}."
    above = estimate.low > null
    verdict = "reproduced" if above == (expect == "higher") else "contradicted"
    return verdict, f"{subject} lies {'above' if above else 'below'} {null:g}."


def measured_text(measured: float, low: float, high: float) -> str:
    def short(number: float) -> str:
        return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}" if 0.9 < number < 1.1 else f"{number:.3g}"

    return (
        "" if math.isnan(measured) else short(measured) + ("" if math.isnan(low) else f" [{short(low)}, {short(high)}]")
    )


def for_display(rows: Iterable[Finding]) -> pd.DataFrame:
    shown = [
        (row.claim, row.article_value, measured_text(row.measured, row.ci_low, row.ci_high), row.verdict, row.reason)
        for row in rows
    ]
    table = pd.DataFrame(shown, columns=["claim", "the article", "here [95%]", "verdict", "why"])
    table.index = pd.Index([row.figure_id for row in rows])
    return table if table["the article"].any() else table.drop(columns="the article")
