import numpy as np
import pandas as pd
import pytest

import innolab as lab
from innolab.analysis.findings import Claim, in_a_sentence, judge, measured_text, observed
from innolab.measuring.limits import limit


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [3, 12])
def test_intervals_cover_the_truth_95_times_in_100(repeats):
    random, truth, experiments, covered = np.random.default_rng(repeats), 1.05, 1000, 0
    for _ in range(experiments):
        drift = np.exp(np.cumsum(random.normal(0, 0.02, repeats * 40 * 2))).reshape(repeats, 40, 2)
        slices = random.permuted(drift, axis=2) * random.lognormal(0, 0.1, drift.shape)  # who goes first in each round
        qps = slices.mean(axis=1) * random.lognormal(0, 0.03, (repeats, 2)) * [1, truth]  # restart to restart
        trials = pd.DataFrame({"repeat": np.repeat(range(repeats), 2), "arm": ["a", "b"] * repeats, "qps": qps.ravel()})
        estimate = lab.ratio(trials, "qps", {"arm": "b"}, {"arm": "a"})
        covered += estimate.low <= truth <= estimate.high
    assert 0.93 <= covered / experiments <= 0.97


TRIALS = pd.DataFrame(
    {"repeat": [1, 1, 2, 2, 3, 3], "arm": [*"ababab"], "qps": [100, 110, 200, 230, 50, 52], "status": "ok"}
)


def test_more_rows_within_a_repeat_do_not_narrow_an_interval():
    once, many = (lab.ratio(pd.concat([TRIALS] * n), "qps", {"arm": "b"}, {"arm": "a"}) for n in (1, 50))
    assert (many.low, many.high, many.n) == pytest.approx((once.low, once.high, 3))


def test_failed_trials_and_other_hosts_are_never_paired():
    for spoiled in (TRIALS.assign(status=["failed"] + ["ok"] * 5), TRIALS.assign(host=["x"] + ["y"] * 5)):
        estimate = lab.ratio(spoiled, "qps", {"arm": "b"}, {"arm": "a"})
        assert (estimate.value, estimate.n) == pytest.approx(((230 / 200 * 52 / 50) ** 0.5, 2))


def test_the_unpaired_interval_is_welchs():
    from scipy.stats import ttest_ind

    logs = np.log(TRIALS.qps)
    expected = np.exp(ttest_ind(logs[1::2], logs[::2], equal_var=False).confidence_interval())
    estimate = lab.ratio(TRIALS, "qps", {"arm": "b"}, {"arm": "a"}, paired=False)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("estimate", "expect", "verdict"),
    [
        (lab.Estimate(1.1, 1.01, 1.2, 5), "higher", "reproduced"),
        (lab.Estimate(1.1, 1.01, 1.2, 5), "lower", "contradicted"),
        (lab.Estimate(1.1, 0.99, 1.2, 3), "higher", "inconclusive"),
        (lab.Estimate(1.0, 0.97, 1.03, 5), "same", "reproduced"),
        (lab.Estimate(1.0, 0.8, 1.2, 3), "same", "inconclusive"),
        (lab.Estimate(1.2, 1.1, 1.3, 5), "same", "contradicted"),
        (lab.Estimate(0.82, 0.7, 0.96, 3), "lower", "inconclusive"),  # so few repeats can agree by luck
        (lab.Estimate(0.86, 0.86 / 1.02, 0.86 * 1.02, 3), "lower", "inconclusive"),
        (lab.Estimate(0.2, 0.15, 0.267, 3), "lower", "reproduced"),
        (lab.Estimate(3, 3, 3, 3), "higher", "inconclusive"),
        (lab.Estimate(2.0, n=1), "higher", "inconclusive"),
        (lab.Estimate(), "higher", "not_testable"),
    ],
)
def test_verdicts(estimate, expect, verdict):
    assert judge(Claim("claim", expect=expect), estimate).verdict == verdict


@pytest.mark.parametrize(
    ("asked", "match"),
    [
        ({"article": 1.4}, "size"),
        ({"article": 2.7}, "direction"),
        ({}, "direction"),
        ({"mechanism": True}, "mechanism"),
    ],
)
def test_how_far_a_reproduced_claim_matches_its_article(asked, match):
    claim = Claim("claim", "3.6m-socket", **asked)
    assert judge(claim, around(1.25, 0.05)).match == match
    assert judge(claim, around(1.01, 0.05)).match == ""


@pytest.mark.parametrize(("here", "match"), [(40, "direction"), (250, "size"), (4000, "direction")])
def test_a_large_ratio_matches_in_size_only_within_a_factor_of_two(here, match):
    assert judge(Claim("claim", article=400), around(here, 0.05)).match == match


@pytest.mark.parametrize(
    ("control", "verdict", "why"),
    [
        (None, "differs_here", "no control"),
        (lab.Estimate(1.3, n=1), "differs_here", "no control"),
        (lab.Estimate(1.1, 0.9, 1.35, 8), "differs_here", "does not show the effect either"),
        (lab.Estimate(1.3, 1.25, 1.35, 8, doubt="one arm failed"), "differs_here", "does not show the effect either"),
        (lab.Estimate(1.13, 1.12, 1.14, 8), "differs_here", "falls short of the article's 1.26"),
        (lab.Estimate(1.25, 1.2, 1.3, 8), "contradicted", "could have found"),
    ],
)
def test_an_article_is_contradicted_only_with_a_control_of_its_size(control, verdict, why):
    claim = Claim("claim", "tpcc-tpmc", null=1.1, article=1.26, control=control)
    finding = judge(claim, around(1.02, 0.02))
    assert finding.verdict == verdict
    assert why in finding.reason
    assert judge(claim, around(1.2, 0.02)).verdict == "reproduced"


def test_a_yes_or_no_has_no_control_and_so_cannot_contradict_an_article():
    assert observed("claim", False, "", "500k-scaling").verdict == "differs_here"
    assert observed("claim", False, "").verdict == "contradicted"


def test_a_count_traces_an_articles_mechanism_and_does_not_reproduce_it():
    counted = Claim("claim", "leapfrog-lock-open", expect="lower", traced=True)
    for finding in (observed("claim", True, "", "500k-scaling"), judge(counted, around(0.1, 0.02))):
        assert (finding.verdict, finding.match) == ("traced", "")
    assert judge(counted, around(2, 0.02)).verdict == "differs_here"


@pytest.mark.parametrize(
    ("value", "width", "answer", "verdict"),
    [
        (1.2, 0.05, "faster", "reproduced"),
        (0.8, 0.05, "slower", "contradicted"),
        (1.01, 0.02, "no difference", "inconclusive"),
        (1.05, 0.2, "not yet decided", "inconclusive"),
    ],
)
def test_a_question_of_ones_own_is_answered_in_its_words(value, width, answer, verdict):
    finding = judge(Claim("claim", words=("faster", "slower")), around(value, width))
    assert (finding.answer, finding.verdict) == (answer, verdict)


def around(value, width):
    return lab.Estimate(value, value / (1 + width), value * (1 + width), 8)


def test_percentiles_come_from_the_merged_histogram():
    latency = pd.DataFrame({"trial_id": [1, 2, 2], "upper_ms": [1.0, 1.0, 100.0], "count": [900, 80, 20]})
    assert lab.percentile(latency, 95) == pytest.approx(1, rel=0.04)
    assert lab.percentile(latency, 99) == pytest.approx(100, rel=0.04)


@pytest.mark.parametrize(
    ("during", "cause"),
    [
        ({"checkpoint_age_bytes": 99, "disk_busy_s": 1}, "checkpoint limit"),
        ({"free_page_waits": 7}, "no free pages"),
        ({"disk_busy_s": 1}, "none of these"),
        ({}, "none of these"),
    ],
)
def test_a_stall_gets_its_cause(during, cause):
    calm = {"checkpoint_age_bytes": 40, "async_limit_bytes": 100, "free_page_waits": 0, "disk_busy_s": 0}
    each_second = pd.DataFrame([calm | during if t == 6 else calm for t in range(13)])
    assert stall_with(each_second).loc[:, :"lost_s"].values.tolist() == [[1, 5, 7, 2, 10, cause, 1.6]]


@pytest.mark.parametrize(
    ("always", "during", "cause"),
    [
        ({"checkpoint_age_bytes": 99}, {}, "none of these"),
        ({"disk_busy_s": 1}, {}, "none of these"),
        ({"checkpoint_age_bytes": 99}, {"free_page_waits": 5}, "no free pages"),
        ({"modified_age_bytes": 40}, {"checkpoint_age_bytes": 110, "pages_flushed": 900}, "none of these"),
        ({"modified_age_bytes": 99}, {"modified_age_bytes": 107}, "checkpoint limit"),
        ({}, {"checkpoint_age_bytes": 110}, "none of these"),
        ({}, {"checkpoint_age_bytes": 110, "pages_flushed": 900}, "checkpoint limit"),
        ({"modified_age_bytes": 90, "redo_capacity_bytes": 132}, {"checkpoint_age_bytes": 98}, "checkpoint limit"),
        ({"modified_age_bytes": 90, "redo_capacity_bytes": 132}, {"checkpoint_age_bytes": 90}, "none of these"),
    ],
)
def test_a_cause_is_absent_when_there_is_no_stall_and_goes_by_the_oldest_dirty_page(always, during, cause):
    usual = {"checkpoint_age_bytes": 40, "async_limit_bytes": 100, "sync_limit_bytes": 107} | always
    each_second = pd.DataFrame([usual | during if t == 6 else usual for t in range(13)], columns=SAMPLED)
    totals = ["pages_flushed", "free_page_waits", "disk_busy_s"]
    each_second[totals] = each_second[totals].fillna({"pages_flushed": 100}).fillna(0).cumsum()
    assert stall_with(each_second).cause.tolist() == [cause]


SAMPLED = [
    *("checkpoint_age_bytes", "modified_age_bytes", "async_limit_bytes", "sync_limit_bytes", "redo_capacity_bytes"),
    *("pages_flushed", "free_page_waits", "disk_busy_s"),
]


def stall_with(each_second):
    samples = each_second.rename_axis("t_s").reset_index().melt("t_s", var_name="metric").dropna()
    tables = {
        "trials": pd.DataFrame({"trial_id": [1], "status": "ok"}),
        "intervals": pd.DataFrame(
            {"trial_id": 1, "t_s": range(1, 13), "phase": "measure", "tps": [100] * 5 + [10, 30] + [100] * 5}
        ),
        "metrics": samples.assign(trial_id=1),
    }
    return lab.stalls(lab.Run(tables, {}))


def usl_trials(levels, wobble=lambda n: 1):
    n, random = np.tile(levels, 5), np.random.default_rng(1)
    qps = 1000 * n / (1 + 0.05 * (n - 1) + 0.001 * n * (n - 1)) * wobble(n) * random.lognormal(0, 0.02, len(n))
    return pd.DataFrame({"repeat": np.repeat(range(5), len(levels)), "n": n, "qps": qps})


def test_the_scalability_law_is_recovered():
    coefficients, residuals, withheld = lab.fit_usl(usl_trials([1, 2, 4, 8, 16, 32, 64]), "n")
    assert withheld is None and residuals.residual.abs().max() < 0.08
    assert coefficients.value.tolist() == pytest.approx([1000, 0.05, 0.001], rel=0.1)
    assert (coefficients.ci_low < coefficients.value).all() and (coefficients.value < coefficients.ci_high).all()


def test_the_scalability_law_is_withheld_where_the_data_cannot_carry_it():
    assert "at least 5 levels" in lab.fit_usl(usl_trials([1, 2]), "n")[2]
    assert "does not describe" in lab.fit_usl(usl_trials([1, 2, 4, 8, 16, 32], lambda n: 1 + (n == 4)), "n")[2]


@pytest.mark.parametrize(
    ("client", "server", "disk", "threads", "expected"),
    [
        (0.95, 3, 0, 64, "client CPU"),
        (0.5, 7.4, 0, 64, "server CPU"),
        (0.1, 1, 0.9, 64, "disk"),
        (0.2, 2, 0, 64, "locks"),
        (0.2, 2, np.nan, 64, "unknown"),
        (0.2, 0.6, 0, 1, "round trips"),
    ],
)
def test_what_limited_a_trial(client, server, disk, threads, expected):
    cpus = {"client_cpus": set(range(8)), "server_cpus": set(range(8)), "client_most": 1}
    assert (
        limit(client_busy=client, server_busy=server, disk_busy=disk, threads=threads, kept_rate=False, **cpus)
        == expected
    )


@pytest.mark.parametrize(("article", "place"), [(1.13, "outside"), (1.22, "inside"), (1.301, "at the edge of")])
def test_a_caption_says_when_the_articles_size_lies_outside_the_interval(article, place):
    finding = judge(Claim("claim", "3.6m-socket", article=article), lab.Estimate(1.25, 1.2, 1.3, 6))
    sentence = in_a_sentence(finding, article)
    assert sentence.startswith("REPRODUCED IN SIZE") and ("outside our interval" in sentence) == (place == "outside")
    assert ("at the edge of our interval" in sentence) == (place == "at the edge of")


def test_a_value_that_rounds_up_to_a_thousand_is_written_out():
    assert measured_text(1179.1, 999.6, 1391.0) == "1,179 [1,000, 1,391]"
