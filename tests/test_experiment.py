import getpass
import json
import re
import socket

import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF, require
from innolab.host import machine
from innolab.planning import plan, setup, support
from innolab.planning.design import Design
from innolab.results import folder


@pytest.mark.real_disk
def test_paired_slices_make_a_complete_and_anonymous_run_folder(study, tmp_path):
    study.measure("pair", lab.grid(server=["a", "b"], threads=2), slice_s=0.05, pin=True, **BRIEF | {"repeats": 2})
    study.finish()
    run = lab.read_run(tmp_path / "run")
    assert sorted(zip(run.trials.repeat, run.trials.server, strict=True)) == [(1, "a"), (1, "b"), (2, "a"), (2, "b")]
    assert run.trials[["qps", "p99_ms", "client_cpu_us", "server_cpu_us"]].gt(0).all().all()
    assert set(run.intervals.phase) >= {"warmup", "measure"} and run.intervals.groupby("trial_id").size().min() > 2
    assert run.latency.groupby("trial_id")["count"].sum().tolist() == run.trials.queries.tolist()
    text = (tmp_path / "run/manifest.json").read_text()
    assert json.loads(text)["format_version"] == 1
    assert not [
        word
        for word in (getpass.getuser(), socket.gethostname(), str(tmp_path))
        if re.search(rf"\b{re.escape(word)}\b", text)
    ]


def test_the_seed_fixes_the_order():
    trials = setup.trials(lab.grid(threads=range(1, 7)), {}, {"mysql-8.4": "mysql-8.4"}, str)

    def orders(seed):
        blocks = plan.make("x", trials, Design(seed=seed)).blocks
        return [[group.trials[0].arm_id for group in block] for block in blocks]

    assert orders(1) == orders(1) != orders(2)
    assert all(sorted(order) == [1, 2, 3, 4, 5, 6] for order in orders(1)) and orders(1)[0] != orders(1)[1]


@pytest.mark.slow
def test_what_is_stored_is_never_overwritten(study, tmp_path):
    first = study.measure("load", [{}], **BRIEF).trials
    assert study.measure("load", [{}], **BRIEF).trials.equals(first)
    assert study.measure("load", [{"threads": 3}], **BRIEF).trials.threads.tolist() == [3]
    assert study.run.superseded.qps.tolist() == first.qps.tolist() and len(study.run.trials) == 1
    study.finish()
    for values, words in (
        ({}, "finished run"),
        ({"seed": 2}, "other parameters"),
        ({"run_dir": tmp_path}, "not empty"),
    ):
        with pytest.raises(lab.LabError, match=words):
            lab.Study("test", {"run_dir": str(tmp_path / "run"), **values})


def test_without_a_run_dir_the_unfinished_run_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("INNOLAB_HOME", str(tmp_path))
    for _ in range(2):
        study = lab.Study("test", {})
    study.finish()
    assert len(list(tmp_path.glob("data/runs/test/*"))) == 1
    lab.Study("test", {})
    assert len(list(tmp_path.glob("data/runs/test/*"))) == 2


def test_rows_of_a_trial_that_was_cut_off_are_dropped(tmp_path):
    folder.create(tmp_path, {})
    folder.add_trials(
        tmp_path, {"trials": pd.DataFrame({"trial_id": [1]}), "latency": pd.DataFrame({"trial_id": [1, 2]})}
    )
    folder.drop_orphans(tmp_path)
    assert pd.read_csv(tmp_path / "latency.csv").trial_id.tolist() == [1]


@pytest.mark.slow
def test_held_transactions_are_confirmed_and_the_scan_shows_in_the_profile(study):
    require(support.TOOLS["perf"]())
    hold = [["BEGIN", "SELECT c FROM sbtest1 WHERE id = 1"]] * 1500 + [[]] * 5
    run = study.measure(
        "held", [{"engine": "mysql-5.5"}], hold=hold, probes=[lab.cpu_profile], **BRIEF | {"seconds": 1}
    )
    assert run.trials.open_transactions.item() == 1500
    assert "read_view_open_now" in run.table("stacks").groupby("function").samples.sum().nlargest(5)


@pytest.mark.slow
def test_speculation_controls_are_confirmed_or_refused(study):
    run = study.measure("live", lab.grid(speculation=["none", "both"]), slice_s=0.1, **BRIEF)
    skipped = [skip["reason"] for skip in run.manifest["experiments"]["live"]["skipped"]]
    refused = machine.speculation_refused("both")
    assert (set(run.trials.speculation), skipped) == (({"none"}, [refused]) if refused else ({"none", "both"}, []))


@pytest.mark.slow
def test_a_preload_that_did_not_load_is_an_error(study):
    with pytest.raises(lab.LabError, match="did not load"):
        study.measure("load", [{}], preload="/nowhere/libnothing.so", **BRIEF)


@pytest.mark.slow
def test_an_edit_with_a_mistake_supersedes_nothing(study):
    first = study.measure("load", [{}], **BRIEF).trials
    with pytest.raises(lab.LabError, match="line 1"):
        study.measure("load", [{}], workload="SELEKT 1;", **BRIEF)
    assert study.measure("load", [{}], **BRIEF).trials.equals(first) and study.run.superseded.empty


@pytest.mark.slow
def test_a_family_is_superseded_together(study):
    for threads in (1, 2):
        study.measure(f"try {threads}", [{"threads": threads}], family="tries", **BRIEF)
    assert len(study.run.trials) == 2
    study.measure("try 1", [{"threads": 1}], family="tries", workload="SELECT 1;", **BRIEF)
    assert study.run.trials.experiment.tolist() == ["try 1"] and len(study.run.superseded) == 2


def test_an_experiment_with_no_arm_left_keeps_its_columns(study):
    run = study.measure("none", lab.grid(size=[1], transport="tls"), sample=True, **BRIEF)
    assert run.trials.empty and {"size", "stall_s", "limit", "tpmc"} <= set(run.trials)
    assert {"size", "lock", "wait_s"} <= set(run.table("waits")) and "duration_s" in run.intervals
    assert {"size", "pages_flushed_per_s"} <= set(lab.rates(run)) and lab.stalls(run).empty
    assert lab.ratio(run.trials, "qps", {"size": 1}, {"size": 2}).n == 0
    with pytest.raises(lab.LabError, match="no column 'qsp'. Did you mean qps"):
        lab.ratio(run.trials, "qsp", {"size": 1}, {"size": 2})


@pytest.mark.slow
def test_factors_are_kept_as_given_and_options_as_run(study):
    with pytest.raises(lab.LabError, match="factor cannot be called limit"):
        study.measure("load", lab.grid(limit=[10]), **BRIEF)
    arms = lab.grid(release=["8.1", "8.10"], prepared=True, driver="pymysql", threads=1)
    trials = study.measure("load", arms, slice_s=0.1, group_by="release", **BRIEF).trials
    assert trials.release.tolist() == ["8.1", "8.10"] and not trials.prepared.any()


def test_a_setting_with_dashes_is_held_to_the_memory_check(study):
    with pytest.raises(lab.LabError, match="GB of memory where this machine has"):
        study.measure("load", [{}], settings={"innodb-buffer-pool-size": "900T"}, **BRIEF)


def test_a_parameter_that_a_notebook_gains_locks_nobody_out(tmp_path):
    namespace = {"run_dir": str(tmp_path)}
    lab.Study("test", namespace, rows=lab.Parameter(1))
    lab.Study("test", namespace, disk=lab.Parameter("real"), rows=lab.Parameter(1))
    with pytest.raises(lab.LabError, match="other parameters"):
        lab.Study("test", namespace | {"disk": "iops=1"}, disk=lab.Parameter("real"), rows=lab.Parameter(1))


def test_a_printed_folder_is_found_from_any_directory(tmp_path, monkeypatch, capsys):
    for name in ("home/notebooks", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("INNOLAB_HOME", str(tmp_path / "home"))
    for run_dir in ("", "mine"):
        monkeypatch.chdir(tmp_path / "home/notebooks")
        lab.Study("test", {"run_dir": run_dir})
        printed = capsys.readouterr().out.split()[-1]
        for place in ("home", "home/notebooks", "elsewhere"):
            monkeypatch.chdir(tmp_path / place)
            lab.Study("test", {"run_dir": printed})
            assert capsys.readouterr().out == f"Resuming the run in {printed}\n"
            assert lab.read_run(printed).manifest["study"] == "test"


def test_a_grid_with_no_arms_keeps_its_factors_as_columns(study):
    run = study.measure("nothing", lab.grid(hash_index=[], size=[1, 2]))
    assert {"hash_index", "size"} <= set(run.trials) & set(run.intervals) & set(lab.rates(run))
