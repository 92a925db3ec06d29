"""Whether a claim's two runs agree."""

import math
import runpy

import pandas as pd
import pytest

from helpers import ROOT

TOOL = runpy.run_path(ROOT / "tools/replication.py")
EARLIER = pd.read_csv(TOOL["EARLIER"]).fillna({"figure_id": "", "unit": "", "match": "", "answer": ""})


def compared(figure_id, **changes):
    now = EARLIER[EARLIER.figure_id == figure_id].head(1).assign(**{"started": "later"} | changes)
    (row,) = TOOL["beside_the_earlier"](now).itertuples()
    return row.agreement, row.span


def around(value):
    return {"measured": value, "ci_low": value / 1.03, "ci_high": value * 1.03}


@pytest.mark.parametrize(
    ("changes", "agreement", "span"),
    [
        (around(1.25), "the runs agree", ""),  # the earlier run gave 1.22 [1.18, 1.26]
        (around(1.29), "same verdict, other size", "1.18 to 1.33"),  # though the two intervals touch
        (around(1.12) | {"verdict": "inconclusive"}, "the runs disagree", "1.087 to 1.26"),
        ({"verdict": "not_testable", "measured": math.nan}, "not judged in both runs", ""),
        ({"claim": "in other words"}, "only one run", ""),
        ({"started": lambda rows: rows.started}, "only one run", ""),
    ],
)
def test_a_claim_replicates_only_in_another_run_with_the_same_verdict(changes, agreement, span):
    assert compared("tpcc-tpmc", **changes) == (agreement, span)


def test_the_earlier_words_for_a_count_and_for_a_result_against_an_article_are_understood():
    assert compared("leapfrog-tables", verdict="traced")[0] == "the runs agree"
    assert compared("leapfrog-tables", verdict="differs_here")[0] == "the runs disagree"
    assert compared("3.6m-baseline", verdict="differs_here")[0] == "the runs agree"


def test_a_claims_words_identify_it():
    assert EARLIER.claim.is_unique
