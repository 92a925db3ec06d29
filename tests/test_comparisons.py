"""Ratios compare like with like, and say when the arms did not do the same work."""

import numpy as np
import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF
from innolab.analysis.findings import Claim, judge

SOCKET, TCP = {"transport": "socket"}, {"transport": "tcp"}


def table(arms, **columns):
    rows = [{"repeat": n, "arm_id": i, **arm} for n in range(1, 6) for i, arm in enumerate(arms)]
    trials = pd.DataFrame(rows).assign(status="ok", duration_s=10, **columns)
    return trials.assign(tps=trials.tps * (1 + trials.repeat / 10) * (1 + 0.001 * np.sin(trials.index)))


def arms_of(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


ENGINES = table(arms_of("engine transport tps", ("old", "socket", 900), ("new", "socket", 130), ("new", "tcp", 100)))


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("dropped", [[], ["arm_id"]])
def test_arms_are_matched_on_the_other_factors(paired, dropped):
    trials = ENGINES.assign(label=ENGINES.engine + ENGINES.transport).drop(columns=dropped)
    assert lab.ratio(trials, "tps", SOCKET, TCP, paired).value == pytest.approx(1.3, rel=0.01)
    assert lab.difference(trials, "tps", SOCKET, TCP, paired).value == pytest.approx(39, rel=0.01)


def test_a_repeat_that_lost_an_arm_loses_only_that_pair():
    trials = table([{**arm, "tps": arm["threads"] * (1 + (arm["transport"] == "socket"))} for arm in GRID])
    estimate = lab.ratio(trials.drop(index=0), "tps", SOCKET, TCP)
    assert (estimate.low, estimate.high, estimate.n) == pytest.approx((2, 2, 5), rel=0.01)


GRID = lab.grid(transport=["socket", "tcp"], threads=[1, 64])


def test_a_level_that_was_chosen_for_each_arm_is_not_matched():
    best = arms_of(
        "engine transport threads tps",
        ("a", "socket", 8, 4),
        ("a", "tcp", 64, 1),
        ("b", "socket", 64, 1),
        ("b", "tcp", 64, 1),
    )
    assert lab.ratio(table(best), "tps", SOCKET, TCP).value == pytest.approx(2, rel=0.01)


def test_a_measurement_that_happens_to_be_equal_on_both_sides_is_no_factor():
    trials = table(arms_of("transport tps", ("socket", 2), ("tcp", 1))).drop(columns="arm_id")
    assert lab.ratio(trials.assign(mean_ms=[9, 9, 8, 10, 8, 11, 7, 12, 7, 12]), "tps", SOCKET, TCP).n == 5


def test_each_trial_is_set_against_its_own_baseline():
    kept = lab.relative(ENGINES.set_axis([0] * len(ENGINES)), "tps", to=TCP)
    assert kept.tolist() == pytest.approx([np.nan, 1.3, 1] * 5, rel=0.01, nan_ok=True)


@pytest.mark.parametrize("compare", [lab.ratio, lab.difference])
def test_a_mistyped_column_is_reported(compare):
    with pytest.raises(lab.LabError, match="no column 'tsp'. Did you mean tps"):
        compare(ENGINES, "tsp", SOCKET, TCP)
    with pytest.raises(lab.LabError, match="Did you mean transport"):
        compare(ENGINES, "tps", {"transprot": "socket"}, TCP)
    assert compare(ENGINES, "tpmc", SOCKET, TCP).n == 0


def test_zeros_are_not_dropped_in_silence():
    trials = ENGINES.assign(stall_s=[1, 0, 2] + [1, 1, 2] * 4)
    assert "stall_s is 0 in 1 of 10 trials" in lab.ratio(trials, "stall_s", SOCKET, TCP).doubt
    assert lab.difference(trials, "stall_s", SOCKET, TCP).value == pytest.approx(-1.2)


@pytest.mark.parametrize(
    ("ours", "theirs", "column", "why"),
    [
        ({"failed_pct": 10}, {"failed_pct": 0}, "tps", "10.0% of its transactions failed, against 0.0%"),
        ({"failed_pct": 0.5}, {"failed_pct": 0}, "tps", "0.5% of its transactions failed"),
        ({"failed_pct": 90.1}, {"failed_pct": 90}, "tps", ""),
        ({"failed_scripts": "report: 3 of 3"}, {}, "tps", "100.0% of the runs of report failed"),
        ({"failed_scripts": "a: 90 of 900"}, {"failed_scripts": "b: 90 of 900"}, "tps", "of the runs of a failed"),
        ({"outlasted": "report, line 3"}, {}, "tps", "the statement at report, line 3 took longer"),
        ({"rate": 50_000}, {"rate": 50_000}, "p99_ms", "the rate was not kept"),
        ({"rate": 50_000}, {"rate": 50_000}, "tps", ""),
    ],
)
def test_an_arm_that_did_other_work_gets_no_verdict(ours, theirs, column, why):
    trials = table([{**SOCKET, "tps": 5000, **ours}, {**TCP, "tps": 1000, **theirs}]).eval("p99_ms = tps")
    finding = judge(Claim("claim"), lab.ratio(trials, column, SOCKET, TCP))
    assert finding.verdict == ("inconclusive" if why else "reproduced") and why in finding.reason
    assert ("doubt" in lab.ratios(trials, column, "transport", "tcp")) == bool(why)


@pytest.mark.parametrize(("paused", "repeats", "doubted"), [([1], 3, False), ([1, 2], 3, True), ([1], 2, True)])
def test_one_long_pause_among_several_trials_does_not_forbid_a_verdict(paused, repeats, doubted):
    trials = table([{**SOCKET, "tps": 5000}, {**TCP, "tps": 1000}]).query("repeat <= @repeats")
    late = trials.transport.eq("socket") & trials.repeat.isin(paused)
    trials = trials.assign(outlasted=late.map({True: "report, line 3", False: None}))
    assert bool(lab.ratio(trials, "tps", SOCKET, TCP).doubt) == doubted


@pytest.mark.slow
def test_a_trial_records_the_work_that_it_did_not_do(study, capsys):
    mixes = {"failing": {"INSERT INTO sbtest1 (id) VALUES (1);": 9, "SELECT 1;": 1}, "slow": "DO 1;\nDO SLEEP(0.5);"}
    run = study.measure("load", lab.grid(mix=list(mixes)), workload=lambda arm: mixes[arm["mix"]], threads=2, **BRIEF)
    trials, said = run.trials.set_index("mix"), capsys.readouterr().out
    assert 75 < trials.failed_pct["failing"] < 99 and trials.qps["failing"] == trials.tps["failing"]
    assert trials.outlasted.fillna("").to_dict() == {"failing": "", "slow": "script_1, line 2"}
    assert "of the transactions failed (script_1: " in said and "script_1, line 2 took longer" in said


@pytest.mark.parametrize("name", ["engine", "series", "version"])
def test_each_engine_has_its_own_baseline_whichever_column_names_it(name):
    trials = pd.DataFrame({name: [*"aabb"], "threads": [1, 8, 1, 8], "repeat": 1, "tps": [100, 50, 400, 800]})
    assert lab.relative(trials, "tps", to={"threads": 1}).tolist() == [1, 0.5, 1, 2]
    assert lab.ratio(trials, "tps", {"threads": 8}, {"threads": 1}).value == pytest.approx(1)
