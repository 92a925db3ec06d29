"""What an arm asks for is what runs, and what its row says."""

import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF
from innolab.planning import plan, setup
from innolab.planning.design import Design
from innolab.study.parameters import COMMON, of_the_notebook, resolve


def planned(arms, **options):
    trials = setup.trials(arms, options, {"mysql-8.4": "mysql-8.4"}, str)
    made = plan.make("x", trials, Design(repeats=1))
    kept = sorted((trial for block in made.blocks for group in block for trial in group.trials), key=lambda t: t.arm_id)
    return [trial.setup for trial in kept], made.summary


@pytest.mark.parametrize(
    ("factors", "options", "words"),
    [
        ({"threads": [4, 64]}, {"threads": 16}, "threads is both a factor, at 4, and an option, at 16"),
        ({"threads": [4, 64]}, {"threads": lambda arm: 2 * arm["threads"]}, "threads is both"),
        ({"engine": ["mysql-5.5", "mysql-8.4"]}, {"engine": "mysql-8.4"}, "engine is both"),
        ({"workload": ["update", "point_select"]}, {"workload": "update"}, "workload is both"),
        ({"threads": "4,64"}, {}, "take one number"),
        ({"threads": [4, 64]}, {"group_by": ["thread"]}, "split by 'thread'. Did you mean threads"),
        ({"threads": [4, 64]}, {"block_by": "engin"}, "split by 'engin'"),
        ({"innodb_adaptive_hash_indx": [0, 1]}, {}, "Did you mean innodb_adaptive_hash_index"),
    ],
)
def test_a_request_that_would_not_run_as_written_is_refused(study, factors, options, words):
    with pytest.raises(lab.LabError, match=words):
        study.measure("load", lab.grid(**factors), **options)


def test_one_name_is_never_split_into_letters():
    (one,), _ = planned(
        [{}], session="SET autocommit = 1", needs="log_bin", probes=lab.context_switches, hold=["BEGIN"]
    )
    assert (one.load.session, one.load.needs) == (("SET autocommit = 1",), ("log_bin",))
    assert (one.load.probes, one.server.hold) == ((lab.context_switches,), (("BEGIN",),))
    trials = pd.DataFrame({"repeat": 1, "size": [1, 1, 2, 2], "arm": [*"abab"], "qps": [1, 2, 1, 3]})
    assert lab.ratios(trials, "qps", "arm", "a", by="size").ratio.tolist() == pytest.approx([2, 3])


def test_a_factor_named_like_a_variable_is_a_setting():
    setups, _ = planned(lab.grid(sync_binlog=[0, 5], pool_size=1, log="on"), settings={"sync_binlog": 9, "back_log": 7})
    assert [one.server.settings for one in setups] == [{"sync_binlog": n, "back_log": 7} for n in (0, 5)]
    (one,), _ = planned(lab.grid(sort_buffer_size=2), settings=lambda arm: {"sort_buffer_size": "2M"})
    assert one.server.settings == {"sort_buffer_size": "2M"}
    kept, summary = planned(lab.grid(query_cache_size=[0, "8M"]))
    assert not kept and "lacks query_cache_size" in summary["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("arms", "options", "paired"),
    [(2, {}, True), (1, {}, False), (2, {"sample": True}, False), (2, {"probes": [lab.context_switches]}, False)],
)
def test_arms_are_paired_by_default_unless_something_watches_their_server(arms, options, paired):
    trials = setup.trials(lab.grid(arm=range(arms)), options, {"mysql-8.4": "mysql-8.4"}, str)
    assert Design(paired=None).settled(trials).paired == paired


@pytest.mark.slow
def test_a_mix_in_a_grid_keeps_its_weights(study):
    mix = {"SELECT 1;": 9, "SELECT 2;": 1}
    run = study.measure("mix", lab.grid(workload=mix, engine="mysql-5.5"), **BRIEF)
    often, seldom = run.table("scripts").transactions
    assert run.trials.workload.item() == str(mix) and often > 4 * seldom > 0


def test_a_profile_replaces_the_values_that_were_left_alone():
    declared = {"threads": lab.Parameter([1, 8], smoke=[2]), "seconds": lab.Parameter(5.0, smoke=0.1)}
    cell = {"profile": "smoke", "threads": [1, 8], "seconds": 5}
    assert resolve(declared, cell) == {"threads": [2], "seconds": 0.1}
    assert resolve(declared, cell | {"threads": [1, 9]})["threads"] == [1, 9]
    assert resolve(declared, cell | {"In": ["# Parameters\nthreads = [1, 8]"]})["threads"] == [1, 8]


def test_the_variables_of_the_parameters_cell_are_parameters():
    history = [
        "",
        "threads = [4, 32]\noffset = -1",
        '# Parameters\nthreads = "1,8"',
        "lab.Study('x', globals())",
        "n = 3",
    ]
    namespace = {"In": history, "threads": "1,8", "offset": -1, "n": 3}
    values = resolve(COMMON | of_the_notebook(namespace, COMMON), namespace)
    assert (values["threads"], values["offset"]) == ([1, 8], -1) and "n" not in values
