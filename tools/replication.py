"""Each claim's result beside that of an earlier run of its study, which data/earlier_findings.csv keeps."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

import innolab as lab
from innolab.analysis.findings import measured_text, outcome

EARLIER = Path(__file__).parents[1] / "data/earlier_findings.csv"
RELEASE = "829c9e8"  # whose reference runs those are
AGREES, OTHER_SIZE, DISAGREES = "the runs agree", "same verdict, other size", "the runs disagree"
UNJUDGED, ONE_RUN = "not judged in both runs", "only one run"
_TEXT = ["figure_id", "unit", "match", "answer"]


def beside_the_earlier(found: pd.DataFrame) -> pd.DataFrame:
    """`found` has findings with the time at which their run `started`. They gain `earlier`, `agreement` and `span`."""
    earlier = pd.read_csv(EARLIER)
    earlier[_TEXT] = earlier[_TEXT].astype(object).fillna("")
    by_claim = {row.claim: row for row in earlier.itertuples()}
    rows = [_compared(new, by_claim.get(new.claim)) for new in found.itertuples()]
    return found.join(pd.DataFrame(rows, found.index, ["earlier", "agreement", "span"]))


def _compared(new: Any, old: Any) -> tuple[str, str, str]:
    if old is None or old.started == new.started:
        return "", ONE_RUN, ""
    value = measured_text(old.measured, old.ci_low, old.ci_high, old.unit)
    earlier = ", ".join(filter(None, (value, outcome(old.verdict, old.match, old.answer))))
    if "not_testable" in (new.verdict, _in_todays_words(old, new)):
        return earlier, UNJUDGED, ""
    span = _span(new, old) if _further_apart_than_chance(new, old) else ""
    if (new.verdict, new.answer) != (_in_todays_words(old, new), old.answer):
        return earlier, DISAGREES, span
    return earlier, OTHER_SIZE if span else AGREES, span


def _in_todays_words(old: Any, new: Any) -> str:
    """That release said `reproduced` for a count, and `not_testable` for a result against an article."""
    if old.verdict == "reproduced" and old.figure_id and math.isnan(old.measured):
        return "traced"
    if old.verdict == "not_testable" and old.figure_id == "3.6m-baseline" and new.verdict != "not_testable":
        return "differs_here"  # the only claim of which it said so for want of a control
    return old.verdict


def _further_apart_than_chance(*rows: Any) -> bool:
    """By the 95% interval of their difference, which is on a logarithmic scale for ratios."""
    one, other = (lab.Estimate(row.measured, row.ci_low, row.ci_high, unit=row.unit) for row in rows)
    apart = math.log(one.value / other.value) if one.is_ratio and other.is_ratio else one.value - other.value
    return abs(apart) > math.hypot(one.half_width, other.half_width)


def _span(*rows: Any) -> str:
    ends = min(row.ci_low for row in rows), max(row.ci_high for row in rows)
    return " to ".join(measured_text(end, math.nan, math.nan, rows[0].unit) for end in ends)
