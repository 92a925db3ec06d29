"""Knobs, arms, and what the tuning notebook recommends."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import papermill
import pytest

import innolab as lab
from helpers import BRIEF, execute_here, require
from innolab.cli import notebooks
from innolab.servers import dialect, engines
from innolab.tools.options import optionfile
from innolab.tools.options.sanitise import sanitise

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "data/reference/tuning_session"
SHORT = {"rows": 1000, "threads": 2, "seconds": 0.3, "warmup_s": 0.1, "minutes": 0}


def run_notebook(**parameters):
    papermill.execute_notebook(ROOT / "notebooks/tuning_session.ipynb", None, parameters, progress_bar=False)


@pytest.fixture(scope="module")
def baseline():
    return lab.read_option_file("[mysqld]\ninnodb_io_capacity=200\noptimizer_switch=mrr=off\n")


@pytest.mark.parametrize(
    ("given", "levels"),
    [
        ("16M..1G", ("16M", "32M", "64M", "128M", "256M", "512M", "1G")),
        ({"low": 100, "high": 6400}, (100, 200, 400, 800, 1600, 3200, 6400)),
        ("0..2", (0, 1, 2)),
        ([200, 2000, 200], (200, 2000)),
        ("O_DIRECT", ("O_DIRECT",)),
    ],
)
def test_a_knobs_levels(given, levels):
    assert lab.knobs({"a-b": given})["a_b"].levels == levels


def test_a_level_is_found_again_after_a_trip_through_a_table():
    knob = lab.knobs({"a": [200, False, 2**30]})["a"]
    assert [knob.place(value) for value in (200.0, "OFF", "1G")] == [0, 1, 2]
    assert pd.isna(knob.place(float("nan")))


@pytest.mark.parametrize("spec", ["a", {"a": []}, {"a": None}, {"a": "9..1"}, {"a": "1..x"}, {"a": {"low": 1}}])
def test_malformed_knobs_are_refused(spec):
    with pytest.raises(lab.LabError, match="knob|range"):
        lab.knobs(spec)


@pytest.mark.slow
def test_an_arm_lists_only_what_differs_and_marks_lost_durability(baseline):
    arm = baseline.arm({"innodb_io_capacity": 200, "log_bin": False, "sort_buffer_size": 2**20})
    assert arm["changes"] == "skip_log_bin; sort_buffer_size=1M"
    assert arm["was"] == "log_bin; sort_buffer_size=262144"
    assert arm["risk"].startswith("log_bin: ") and arm["innodb_io_capacity"] == "200"
    assert baseline.arm(arm["changes"])["changes"] == arm["changes"]
    settings = baseline.options["settings"](baseline.arm({"optimizer_switch": "skip_scan=off"}))
    assert settings == {"innodb_io_capacity": "200", "optimizer_switch": ["mrr=off", "skip_scan=off"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"datadir": "x"}, "names a path"),
        ({"innodb_io_capcity": 1}, "Did you mean innodb_io_capacity"),
        ({"innodb_buffer_pool_size": "900T"}, "does not fit"),
        ({"innodb_buffer_pool_size": "1.5G"}, "whole size"),
    ],
)
def test_a_knob_that_cannot_be_tried_is_refused(baseline, wanted, message):
    with pytest.raises(lab.LabError, match=message):
        baseline.arm(wanted)


@pytest.mark.parametrize(
    "address", ["mysql://a:b@h", "lab:secret@host/db", "lab:se cret@host:3306", "//a:b/c@h/db", "a:b@tcp(h:3306)/db"]
)
def test_a_study_refuses_a_password_before_it_writes_anything(tmp_path, address):
    with pytest.raises(lab.LabError, match="holds a password"):
        lab.Study("t", {"server": address, "run_dir": str(tmp_path)}, server=lab.Parameter(""))
    assert not list(tmp_path.iterdir())


def test_a_run_is_not_resumed_with_an_edited_file(tmp_path):
    namespace = {"my_cnf": str(tmp_path / "my.cnf"), "run_dir": str(tmp_path / "run")}
    (tmp_path / "my.cnf").write_text("[mysqld]\nback_log=1\n")
    lab.Study("t", namespace, my_cnf=lab.Parameter(""))
    (tmp_path / "my.cnf").write_text("[mysqld]\nback_log=2\n")
    with pytest.raises(lab.LabError, match="Choose a new run_dir"):
        lab.Study("t", namespace, my_cnf=lab.Parameter(""))


@pytest.mark.slow
def test_a_users_own_files_give_a_marked_recommendation_and_a_history_that_lasts(tmp_path):
    """The script sleeps unless the knob is turned, so the gain is there on any machine."""
    (tmp_path / "my.cnf").write_text("[mysqld]\ndatadir=/nowhere\ninnodb_flush_log_at_trx_commit=1\n")
    (tmp_path / "schema.sql").write_text("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2);\n")
    (tmp_path / "read.sql").write_text(
        "SELECT SLEEP(IF(@@innodb_flush_log_at_trx_commit = 1, 0.1, 0.005)) FROM t LIMIT 1;"
    )
    folder = tmp_path / "run"
    parameters = {name: str(tmp_path / file) for name, file in (("my_cnf", "my.cnf"), ("setup_sql", "schema.sql"))}
    parameters |= {"workload": {str(tmp_path / "read.sql"): 3}, "run_dir": str(folder), "repeats": 5, **SHORT}
    knobs = "{innodb_flush_log_at_trx_commit: [2], innodb_stats_method: [guess, nulls_unequal]}"  # the second is idle
    parameters |= {"knobs": knobs, "engines": "mysql-5.7", "min_gain": 1}
    run_notebook(**parameters)

    recommended = folder / "recommended.cnf"
    lines = {option.name: option.value for option in optionfile.read(recommended, ["mysqld"])}
    assert lines == {"innodb_flush_log_at_trx_commit": "2"}
    assert "WEAKENS DURABILITY" in recommended.read_text() and "95% interval" in recommended.read_text()
    run = lab.read_run(folder)
    assert run.failed.innodb_stats_method.tolist() == ["guess"]
    assert run.findings.ci_low[0] > 2 and run.trials.experiment.str.startswith("prune innodb_stats_method").any()

    stored = (folder / "trials.csv").read_text()
    execute_here(notebooks.load("tuning_session"), **parameters)
    assert (folder / "trials.csv").read_text() == stored


@pytest.mark.slow
def test_a_knob_that_does_nothing_is_not_recommended(tmp_path):
    """A sleep sets the pace, so that noise cannot pass for the gain that is asked for."""
    knobs = {"lock_wait_timeout": "100..6400"}
    session(tmp_path, knobs=knobs, workload="DO SLEEP(0.02);", budget_s=1, min_gain=0.2, engines="mysql-5.7")
    assert optionfile.read(tmp_path / "recommended.cnf", ["mysqld"]) == []
    assert lab.read_run(tmp_path).trials.experiment.str.startswith("confirm").sum() == 4


@pytest.mark.slow
def test_proposals_follow_the_counters(study):
    wrong = "innodb_buffer_pool_size=5M\ngeneral_log=1\ninnodb_thread_concurrency=1\ninnodb_flush_log_at_trx_commit=1"
    load = {"data": lab.sbtest(8, 10_000), "workload": "point_select", "threads": 4, "warmup_s": 0.1, "seconds": 2.2}
    tuning = lab.Tuning(
        study, lab.read_option_file(f"[mysqld]\n{wrong}\n", "mysql-5.7"), load | {"engine": "mysql-5.7"}
    )
    proposed = tuning.propose(budget_s=0).set_index("setting")
    wanted = {"innodb_buffer_pool_size": "128M", "general_log": "OFF", "innodb_thread_concurrency": "0"}
    assert proposed.value.to_dict() == wanted and "pages from disk" in proposed.why["innodb_buffer_pool_size"]
    assert not tuning.history().risk.any() and len(tuning.history()) == 2


@pytest.mark.slow
def test_where_no_setting_can_help_it_names_the_script(tmp_path):
    workload = {"point_select": 1, "SELECT COUNT(*) FROM sbtest1 WHERE pad LIKE '%x%';": 1}
    session(tmp_path, workload=workload, engines="mysql-5.7", rows=10_000, seconds=2.2)
    text = (tmp_path / "recommended.cnf").read_text()
    assert "No setting was found" in text and re.search(
        r"script_2 takes \d+% of the time.* examines 10,00\d rows", text
    )


def test_a_lucky_try_is_not_recommended(tmp_path):
    """The reference run's search, followed by a confirmation in which the nominee is the baseline's equal."""
    folder = shutil.copytree(REFERENCE, tmp_path / "run")
    trials = pd.read_csv(folder / "trials.csv")
    again = trials.experiment.str.startswith("confirm")
    trials.loc[again, "tps"] = 1000 + (trials.repeat[again] % 2 * 2 - 1) * (trials.arm[again] == "tuned") * 50
    trials.to_csv(folder / "trials.csv", index=False)
    execute_here(notebooks.load("tuning_session"), tmp_path / "out", mode="replay", run_dir=str(folder))
    assert (tmp_path / "out/recommended.cnf").read_text().startswith("# No change is shown to help.")


def test_the_reference_recommendation_rests_on_the_confirmation_alone():
    run = lab.read_run(REFERENCE)
    comments, lines = (REFERENCE / "recommended.cnf").read_text().split("[mysqld]")
    confirmation = run.experiment(f"confirm {'; '.join(lines.split())}")
    assert str(lab.ratio(confirmation.trials, "tps", of={"arm": "tuned"}, to={"arm": "baseline"})) in comments


def session(tmp_path, **parameters):
    values = {"run_dir": str(tmp_path), "my_cnf": "[mysqld]\nskip-log-bin\n", "repeats": 2, **SHORT, **parameters}
    execute_here(notebooks.load("tuning_session"), **values)
    assert (tmp_path / "recommended.cnf").read_text().startswith("# No change is shown to help.")
    return lab.read_run(tmp_path)


@pytest.mark.slow
def test_a_knob_that_aborts_the_slow_transactions_is_set_aside(tmp_path):
    # The first draw is a quick one, so that the check before the load passes.
    script = "\\set slow random(1, 10) / 10\nSELECT COUNT(*) FROM sbtest1 WHERE id <= 3 AND SLEEP(:slow * 0.4) = 0;"
    run = session(tmp_path, workload=script, knobs={"max_execution_time": [150]}, seconds=3)
    assert 3 < run.trials.failed_pct.max() < 20 and run.trials.tps.idxmax() == run.trials.failed_pct.idxmax()
    assert "max_execution_time=150 did other work than the baseline" in run.findings.reason.item()


@pytest.mark.slow
def test_a_knob_that_makes_a_script_fail_is_a_failed_try(tmp_path):
    join = "SELECT COUNT(*) FROM sbtest1 a JOIN sbtest1 b ON a.pad = b.pad WHERE a.id < 20;"
    run = session(tmp_path, workload=join, knobs={"max_join_size": [100]})
    assert "error 1104" in run.failed.reason.item() and run.manifest["finished"]


@pytest.mark.slow
def test_a_rate_that_was_not_kept_gets_no_verdict(tmp_path):
    run = session(tmp_path, workload="point_select", objective="p99", rate=2e6, knobs={"lock_wait_timeout": [9]})
    assert "the rate was not kept" in run.findings.reason.item()


@pytest.mark.slow
def test_a_value_that_the_server_changed_is_shown_and_judged_as_changed(study, baseline):
    arms = [baseline.arm({"innodb_io_capacity": 5, "innodb_flush_log_at_trx_commit": 3})]
    (trial,) = study.measure("try", arms, **BRIEF, **baseline.options).trials.itertuples()
    assert trial.in_force == "innodb_flush_log_at_trx_commit=2; innodb_io_capacity=100"
    assert "a crash can lose" in trial.risk


@pytest.mark.slow
def test_the_redo_capacity_is_the_one_in_force():
    older = lab.read_option_file("[mysqld]\ninnodb_log_file_size=32M\n")
    assert older.arm({"innodb_redo_log_capacity": "16M"})["was"] == "innodb_redo_log_capacity=64M"
    assert older.arm({"innodb_redo_log_capacity": "100M"})["changes"] != "baseline"
    both = lab.read_option_file("[mysqld]\ninnodb_log_file_size=32M\ninnodb_redo_log_capacity=16M\n")
    assert both.report.action.tolist() == ["overridden", "kept"]
    with pytest.raises(lab.LabError, match="ignores innodb_log_file_size"):
        both.arm({"innodb_log_file_size": "64M"})


def test_the_groups_are_those_that_the_binary_says_it_reads():
    require(engines.missing("mariadb"))
    engine = engines.resolve("mariadb")
    assert {"mariadbd", engine.series} <= set(engine.groups)
    text = "[mariadb-12]\nback_log=7\n[mariadb-9]\nport=1\n"
    assert [line.name for line in sanitise(text, replace(engine, groups=("mariadb-12",)))] == ["back_log"]


@pytest.mark.parametrize(
    ("version", "kept_off"),
    [((5, 5, 9), True), ((5, 5, 24), False), ((5, 6, 0), True), ((5, 6, 5), True), ((5, 6, 6), False)],
)
def test_which_versions_are_kept_off_tcp(version, kept_off):
    assert bool(dialect.lacks(engines.Engine("mysql", version), "tcp")) == kept_off
