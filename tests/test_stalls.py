"""A stall is throughput lost against the level around it."""

import threading

import numpy as np
import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF


def found(*stretches):
    """From (seconds, TPS) in turn, with the chance variation of counting transactions in 100 ms steps."""
    rates = np.concatenate([np.full(round(10 * seconds), tps) for seconds, tps in stretches])
    steps = pd.DataFrame({"trial_id": 1, "t_s": np.arange(1, len(rates) + 1) / 10, "duration_s": 0.1})
    steps["tps"] = 10 * np.random.default_rng(1).poisson(rates / 10)
    tables = {"trials": pd.DataFrame({"trial_id": [1], "status": "ok"}), "steps": steps}
    stalls = lab.stalls(lab.Run(tables | {"intervals": steps.assign(phase="measure")}, {}))
    return stalls[["start_s", "end_s", "lost_s"]].to_numpy().ravel().tolist()


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([(10, 2000), (0.5, 0), (10, 2000)], [10, 10.5, 0.5]),
        ([(10, 2000), (2, 1000), (10, 2000)], [10, 12, 1]),
        ([(2, 2000), (16, 0), (2, 2000)], [2, 18, 16]),
        ([(4, 2000), (16, 0)], [4, 20, 16]),
        ([(10, 2800), (30, 1400)], []),
        ([(15, 2800), (15, 1400), (15, 2800)], []),
        ([(10, 2800), (10, 1400), (1, 0), (10, 1400)], [20, 21, 1]),
        ([(60, 100)], []),
    ],
)
def test_what_is_a_stall(stretches, expected):
    assert found(*stretches) == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
def test_a_server_that_is_frozen_for_most_of_a_trial_is_stalled(study):
    def freeze(server):
        (timer := threading.Timer(1.2, server.pause, [3.2])).start()
        yield
        timer.join()

    run = study.measure("load", [{}], sample=True, probes=[freeze], **BRIEF | {"seconds": 5})
    assert run.trials.stall_s.item() >= 2.5 and run.trials.lost_pct.item() > 50
    assert lab.stalls(run).stall_s.sum() == pytest.approx(run.trials.stall_s.item(), abs=0.05)
    assert run.table("steps").duration_s.median() == 0.1
