"""The model against what queueing theory says of simple cases."""

import math
import os

import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT, execute_here, require
from innolab.cli import notebooks
from innolab.programs import binaries


def costs(ns):
    return pd.DataFrame({"operation": ["move_line", "spin", "sleep"], "ns": ns})


def one_lock(held, **more):
    """At 10,000 transactions a second, each of these 50,000 instructions takes 1 ns."""
    row = {"line": "0x40", "name": "big_lock", "functions": "f", "atomics": 2, "lock": "exclusive", "taken": 2}
    counts = {"held_instructions": held, "held_lines": 1, "moved_lines": 0, "instructions": 50_000}
    return pd.DataFrame([row | counts | more])


def predicted(lines, machine, threads, ns=0, **more):
    return lab.forecast(lines, costs(ns), machine, 10_000, threads, **more).set_index("threads")


def test_a_lock_caps_the_rate_at_one_over_its_held_time_and_copies_raise_the_cap():
    rows = predicted(one_lock(10_000), "cores=200", [1, 2, 200])
    assert rows.predicted[1] == pytest.approx(10_000) and rows.predicted[200] == pytest.approx(100_000, rel=0.01)
    assert rows.limit.tolist() == ["threads", "threads", "big_lock"]
    assert rows.low[200] < rows.predicted[200] < rows.high[200]
    halved = predicted(one_lock(10_000, copies=2), "cores=200", [200])
    assert halved.predicted[200] == pytest.approx(200_000, rel=0.02)


def test_without_contention_the_cpus_are_the_limit():
    rows = predicted(one_lock(0), "cores=4, threads_per_core=2", [4, 8, 500])
    assert rows.predicted.tolist() == pytest.approx([40_000 * 0.95**2 * gain for gain in (1, 1.25, 1.25)])
    assert set(rows.limit) == {"CPUs"}


def test_a_section_that_grows_with_the_open_transactions_makes_the_rate_fall():
    lines = pd.concat([one_lock(5000, open=0), one_lock(15_000, open=100)])
    rows = predicted(lines, "cores=64", [32, 2000, 4000])
    assert rows.predicted[4000] == pytest.approx(1e9 / (5000 + 100 * 4000 / 2), rel=0.02)
    assert rows.predicted.is_monotonic_decreasing


def test_dearer_moves_and_a_second_socket_lower_it():
    lines = one_lock(1000, moved_lines=20)
    cases = [("cores=64", 30), ("cores=64", 100), ("cores=64,sockets=2", 100)]
    rates = [predicted(lines, machine, [64], ns).predicted[64] for machine, ns in cases]
    assert rates[0] > 1.2 * rates[1] > 1.2**2 * rates[2]


@pytest.mark.parametrize("machine", ["", "40", "cores=0", "cpus=4", "threads_per_core=2", "cores=4,cores=8"])
def test_a_machine_that_is_not_one_is_refused(machine):
    with pytest.raises(lab.LabError, match="does not describe a machine"):
        predicted(one_lock(1), machine, [1])


def test_the_costs_of_a_hand_over_are_measured():
    require(binaries.missing("costs") or (len(os.sched_getaffinity(0)) < 2 and "there is only one CPU"))
    measured = lab.handover_costs(repeats=1)
    assert measured.operation.tolist() == ["move_line", "spin", "sleep"] and (measured.ns > 0).all()


@pytest.mark.slow
def test_cores_that_take_turns_give_no_costs(monkeypatch):
    require(binaries.missing("costs"))
    monkeypatch.setattr("innolab.tools.scaling.costs._two_cores", lambda: [min(os.sched_getaffinity(0))] * 2)
    with pytest.raises(lab.LabError, match="took turns"):
        lab.handover_costs(repeats=1)


@pytest.mark.slow
def test_the_runbook_gives_the_errors_of_the_reference_run(tmp_path):
    execute_here(notebooks.load("scalability"), tmp_path, mode="replay", machine="cores=40,threads_per_core=2")
    table = pd.read_csv(tmp_path / "forecast.csv")
    assert set(table.source) == {"percona", "percona-blind", "500k", "here", "machine"}
    points = table.query("source == 'percona' and workload == 'point_select'")
    known = table.query("published == published and threads > 1").eval("ratio = predicted / published")
    known = known.assign(error=known.ratio.clip(lower=1 / known.ratio), inside=known.eval("low <= published <= high"))
    rows = [
        f"| {engine[-3:]} | {len(own)} | {own.inside.sum()} | {own.error.median():.2f} | {own.error.max():.2f} |"
        for (*_, engine), own in known.groupby(["source", "workload", "isolation", "engine"])
    ]
    runbook = (ROOT / "runbooks/forecast.md").read_text(encoding="utf-8")
    assert len(rows) == 14 and [row for row in rows if row not in runbook] == []
    for threads in (56, 1000):
        ranks = points[points.threads == threads][["predicted", "published"]].rank()
        assert len(ranks) == 3 and ranks.predicted.equals(ranks.published)
    own = table.query("source == 'machine' and engine == 'mysql-5.7'").set_index("threads").predicted
    assert own[1024] / own[1] == pytest.approx(40 * 1.25 * 0.95 ** math.log2(40), rel=0.03)
