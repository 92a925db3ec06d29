import numpy as np
import pandas as pd
import pytest

import innolab as lab
from innolab.results.run import Run

TRUE_RATIO = 0.8


def measured(random, name="first", repeats=5, luck=0.0, speeds=None, turns=(30, 30), first_id=0, one_core=()):
    """An old and a new engine. The new one follows the machine's speed 1.3 times as closely.

    In the first slices of each repeat that `one_core` gives, the CPUs share a core, which slows the new one.
    """
    trials, slices, shared = [], [], []
    speeds = random.normal(0, 0.2, repeats) if speeds is None else np.array(speeds)
    for repeat, level in enumerate(speeds - (speeds.mean() if name == "first" else 0), 1):
        machine = level + random.normal(0, 0.08, max(turns))
        for arm_id, (engine, share, follows) in enumerate([("old", 1, 1), ("new", TRUE_RATIO, 1.3)]):
            noise = random.normal(0, luck) + random.normal(0, 0.01, max(turns))
            qps = (1000 * share * np.exp(follows * machine + noise))[: turns[arm_id]]
            row = {"trial_id": first_id + len(trials), "experiment": name, "repeat": repeat, "arm_id": arm_id}
            if engine == "new" and repeat in one_core:
                qps[: one_core[repeat]] *= 0.6
                shared += [(row["trial_id"], number) for number in range(one_core[repeat])]
            trials.append(row | {"engine": engine, "workload": "w", "qps": qps.mean(), "tps": qps.mean() / 2})
            slices.append(pd.DataFrame({"trial_id": row["trial_id"], "phase": "measure", "qps": qps}))
    tables = {"trials": pd.DataFrame(trials).assign(status="ok"), "intervals": pd.concat(slices, ignore_index=True)}
    return Run(tables | {"shared_core": pd.DataFrame(shared, columns=["trial_id", "slice"])}, {})


def ratio(*runs, column="qps"):
    return lab.ratio(lab.at_usual_speed(runs, "engine", ["workload"]), column, {"engine": "new"}, {"engine": "old"})


def test_spells_that_hit_one_engine_harder_leave_its_ratio():
    run = measured(np.random.default_rng(1), speeds=[-0.3, -0.1, 0, 0.1, 0.3])
    assert ratio(run, column="plain_qps").half_width > 0.05
    assert ratio(run).half_width < 0.01
    assert ratio(run).value == pytest.approx(TRUE_RATIO, rel=0.01)
    assert ratio(run, column="tps").value == pytest.approx(ratio(run).value)


def test_further_repeats_in_a_slow_spell_are_brought_to_the_speed_of_the_first():
    random = np.random.default_rng(2)
    first, further = measured(random), measured(random, "further", speeds=[-0.5] * 4, first_id=100)
    assert ratio(first, further).n == 9
    assert ratio(first, further).value == pytest.approx(TRUE_RATIO, rel=0.01)


@pytest.mark.parametrize("repeats", [2, 5])
def test_the_luck_of_a_restart_stays_in_the_interval(repeats):
    random = np.random.default_rng(3)
    found = [ratio(measured(random, repeats=repeats, luck=0.03)) for _ in range(30)]
    assert sum(one.low <= TRUE_RATIO <= one.high for one in found) >= 27


def test_arms_that_did_not_meet_in_every_round_are_not_corrected():
    trials = lab.at_usual_speed([measured(np.random.default_rng(4), turns=(30, 7))], "engine", ["workload"])
    assert (trials.machine_speed == 1).all()
    assert trials.qps.tolist() == pytest.approx(trials.plain_qps.tolist(), rel=0.05)


def test_rounds_on_one_core_are_left_out_and_so_is_a_repeat_that_has_few_others():
    run = measured(np.random.default_rng(5), one_core={1: 15, 3: 25})
    assert ratio(run, column="plain_qps").value < 0.97 * TRUE_RATIO
    assert ratio(run).n == 4 and ratio(run).half_width < 0.01
    assert ratio(run).value == pytest.approx(TRUE_RATIO, rel=0.01)


def test_a_machine_that_always_has_one_core_is_measured_as_it_is():
    run = measured(np.random.default_rng(6), speeds=[0] * 5, one_core=dict.fromkeys(range(1, 6), 30))
    assert ratio(run).n == 5 and ratio(run).value == pytest.approx(0.6 * TRUE_RATIO, rel=0.01)
