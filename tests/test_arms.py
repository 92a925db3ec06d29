"""What an arm asks for is what runs, and what its row says."""

import os
from functools import partial

import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF
from innolab.planning import plan, setup
from innolab.planning.design import Design
from innolab.study.parameters import COMMON, of_the_notebook, resolve


def planned(arms, design=None, **options):
    trials = setup.trials(arms, options, {"mysql-8.4": "mysql-8.4"}, str)
    made = plan.make("x", trials, Design(repeats=1, **design or {}))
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
        ({"sync_binlg": [0, 1]}, {}, "Nothing reads the factor sync_binlg.*Did you mean sync_binlog"),
        ({"sync_binlg": 0, "threads": [1, 2]}, {}, "Nothing reads the factor sync_binlg"),
        ({"thread": 64}, {}, "Nothing reads the factor thread.*Did you mean threads"),
        ({"cache": ["on", "off"], "threads": [1, 2]}, {}, "Nothing reads the factor cache.*call the factor arm"),
        ({"pool": [64, 128], "n": [1, 2]}, {"threads": lambda arm: arm["n"]}, "Nothing reads the factor pool"),
        ({"back_log": [7, 9]}, {"settings": lambda arm: {"back_log": 8}}, "Nothing reads the factor back_log"),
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


def probe_of(arm, server):
    yield arm["size"]


@pytest.mark.parametrize(
    ("arms", "options"),
    [
        (lab.grid(arm="a") + lab.grid(arm="b"), {}),
        (lab.grid(server=["a", "b"]), {}),
        ([{"crowd": "few", "threads": 1}, {"crowd": "many", "threads": 9}], {}),
        (lab.grid(size=[1, 2]), {"constants": lambda arm: {"n": arm.get("size")}}),
        (lab.grid(size=[1, 2]), {"constants": lambda arm: {**arm}}),
        (lab.grid(size=[1, 2]), {"constants": lambda arm: arm | {"n": 1}}),
        (lab.grid(size=[1, 2]), {"constants": lambda arm: arm}),
        (lab.grid(size=[1, 2]), {"workload": "SELECT {size};".format_map}),
        (lab.grid(size=[1, 2]), {"probes": lambda arm: [partial(probe_of, arm)]}),
        (lab.grid(pair=[1, 2]), {"design": {"group_by": ["pair"]}}),
    ],
)
def test_a_factor_may_be_read_in_any_way_or_be_a_label_on_purpose(arms, options):
    assert len(planned(arms, **options)[0]) == 2


def test_no_arm_stands_for_a_setting_that_its_engine_lacks_or_ignores():
    def left_out(arms, **options):
        return [skip["reason"] for skip in planned(arms, **options)[1]["skipped"]]

    both = lab.grid(engine=["mysql-5.5", "mysql-8.4"], binlog_group_commit_sync_delay=[0, 100])
    assert left_out(both) == ["mysql-5.5.9 lacks binlog_group_commit_sync_delay"] * 2
    by_function = left_out(lab.grid(mb=[0, 8]), settings=lambda arm: {"query_cache_size": f"{arm['mb']}M"})
    assert len(by_function) == 2 and "query_cache_size makes no difference to mysql-8.4" in by_function[0]
    assert len(left_out(lab.grid(engine="mysql-5.7", innodb_support_xa=[False, True]))) == 2
    kept, summary = planned(lab.grid(threads=[1, 2]), settings={"query_cache_size": 0})
    assert len(kept) == 2 and summary["notes"][0].endswith("runs without what it lacks: query_cache_size.")


def test_compared_arms_get_the_same_client():
    def clients(arms, design=None, **options):
        setups, _ = planned(arms, design, processes=1, **options)
        return [(one.blocking, one.reply_batch) for one in setups]

    many, at_once = 4 * os.cpu_count() + 16, (False, 1)
    assert clients(lab.grid(threads=[many, 2 * many])) == [(False, 2)] * 2
    assert clients(lab.grid(threads=[1, 8, many])) == [at_once] * 3
    assert clients(lab.grid(threads=[1, many]), {"block_by": ["threads"]}) == [at_once] * 2
    assert clients(lab.grid(arm=[1, 2]), threads=1) == [(True, 1)] * 2
    for batch in (False, True):
        assert clients(lab.grid(innodb_buffer_pool_size=["8M", "128M"]), threads=many, batch=batch) == [at_once] * 2
    assert clients(lab.grid(workload=["point_select", "update"]), threads=many) == [at_once] * 2
    assert clients([{}], {"in_a_family": True}, threads=many) == [at_once]


def test_trials_of_two_experiments_with_different_clients_get_no_verdict():
    trials = pd.DataFrame(lab.grid(experiment=["few", "many"], repeat=range(5))).assign(io="io_uring", qps=range(1, 11))
    sides = {"experiment": "many"}, {"experiment": "few"}
    assert not lab.ratio(trials.assign(reply_batch=2), "qps", *sides).doubt
    assert "different clients" in lab.ratio(trials.assign(reply_batch=[1] * 5 + [2] * 5), "qps", *sides).doubt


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
