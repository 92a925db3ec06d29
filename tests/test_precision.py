"""Repeats by need."""

import numpy as np
import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF
from innolab.analysis.precision import repeats_needed
from innolab.measuring.repeats import Goal


def repeat_of(random, truth):
    """Two arms in 40 shuffled rounds, on a machine that steps between speeds, with restart noise and outliers."""
    speed = np.exp(np.cumsum(random.normal(0, 0.3, 80) * (random.random(80) < 0.03))).reshape(40, 2)
    tps = (random.permuted(speed, axis=1) * random.lognormal(0, 0.1, (40, 2))).mean(axis=0)
    return tps * random.lognormal(0, 0.02, 2) * np.where(random.random(2) < 0.03, 0.8, 1) * [1, truth]


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "most"), [(0.03, 200), (0.05, 200), (0.01, 12)])
def test_intervals_still_cover_the_truth_when_the_rule_decides_where_to_stop(precision, most):
    random, truth, covered, counts = np.random.default_rng(1), 1.05, [], []
    for _ in range(1000):
        pairs = [repeat_of(random, truth) for _ in range(3)]

        def estimate(_, pairs=pairs):
            logs = lab.mean(np.log(b / a) for a, b in pairs)
            return lab.Estimate(*np.exp([logs.value, logs.low, logs.high]), logs.n)

        goal, each_takes_a_second = Goal(estimate, precision), pd.DataFrame({"repeat": [1], "wall_s": [1]})
        while more := goal.affordable(each_takes_a_second, most - len(pairs)):
            pairs += [repeat_of(random, truth) for _ in range(more)]
        covered.append(estimate(None).low <= truth <= estimate(None).high)
        counts.append(len(pairs))
    assert np.mean(covered) >= 0.93 and min(counts) >= 5 and (len(set(counts)) > 5 or max(counts) == most)


def test_the_rule_does_not_look_at_where_the_estimate_lies():
    needed = {repeats_needed(lab.Estimate(v, v / 1.1, v * 1.1, 6), 0.03) for v in (0.2, 0.95, 1, 1.08, 5)}
    assert len(needed) == 1 and needed.pop() > 6


@pytest.mark.slow
def test_repeats_are_added_as_far_as_the_minutes_go_and_a_finished_run_can_be_extended(tmp_path):
    def session(minutes):
        study = lab.Study("test", {"run_dir": tmp_path / "run", "minutes": minutes})
        options = BRIEF | {"engine": "mysql-5.5", "repeats": 2, "seconds": 1, "precision": 1e9}
        trials = study.measure("load", [{}], estimate=lambda trials: lab.mean(trials.qps), **options).trials
        why = study.claim("it serves queries", lab.mean(trials.qps), null=0).why.item()
        study.finish()
        return trials, why

    first, why = session(0)
    assert len(first) == 2 and "about 3 more repeats" in why
    extended, why = session(10)
    assert extended.repeat.tolist() == [1, 2, 3, 4, 5] and "more repeat" not in why
    assert extended.qps[:2].equals(first.qps) and len(lab.read_run(tmp_path / "run").trials) == 2
