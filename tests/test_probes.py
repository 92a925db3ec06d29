import pytest

import innolab as lab
from helpers import BRIEF

pytestmark = pytest.mark.slow


def test_a_poll_follows_the_load(study):
    count = lab.Poll("selects", "SHOW GLOBAL STATUS LIKE 'Com_select'", every_s=0.2)
    polled = study.measure("load", [{}], probes=[count], **BRIEF | {"seconds": 1.5}).table("selects")
    assert len(polled) > 2 and polled.t_s.is_monotonic_increasing
    assert polled.Value.iloc[-1] > polled.Value.iloc[0]


def test_a_poll_with_a_mistake_gives_the_servers_answer(study):
    with pytest.raises(lab.LabError, match="nowhere"):
        study.measure("load", [{}], probes=[lab.Poll("rows", "SELECT * FROM nowhere")], **BRIEF)


def test_the_busiest_of_split_locks_takes_its_share(study):
    run = study.measure(
        "locks",
        lab.grid(caches=[1, 4]),
        settings=lambda arm: lab.WAIT_SETTINGS | {"table_open_cache_instances": arm["caches"]},
        probes=[lab.mutex_waits],
        threads=16,
        **BRIEF | {"seconds": 1},
    )
    cache = run.table("waits").query("lock == 'sql/LOCK_table_cache'").set_index("caches")
    share = cache.busiest / cache.acquisitions
    assert share[1] == pytest.approx(1, abs=0.02) and 0.24 < share[4] < 0.6


def test_a_load_apart_runs_and_leaves_the_server_alone(study):
    arms = lab.grid(beside_apart=[False, True])
    run = study.measure("load", arms, beside=("update", 2), sample=True, **BRIEF | {"seconds": 1.2})
    updates = lab.rates(run).groupby("beside_apart").updates_per_s.max()
    assert (run.trials.beside_tps > 0).all() and updates[True] == 0 < updates[False]
