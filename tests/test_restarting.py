"""A recommendation is tried by restarting the baseline with it, and says what that took."""

import shutil
from contextlib import suppress

import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT, SMALL, execute_here, require, started
from innolab.cli import notebooks
from innolab.servers import engines
from innolab.tools.options import vetting
from innolab.tools.tuning import proposals, recommendation, restarting

pytestmark = pytest.mark.slow

SMALL_LOG = "innodb_log_file_size=5M"


def tried(engine, own, wanted):
    """The lines are put in the engine's words, as a session does."""
    require(engines.missing(engine))
    baseline = lab.read_option_file(f"[mysqld]\n{own}\n", engine)
    lines = baseline.arm(wanted)["changes"]
    return restarting.tried(baseline, lines, lines, SMALL)


@pytest.mark.parametrize(
    ("engine", "own", "wanted", "step"),
    [
        ("mysql-5.5", SMALL_LOG, {"innodb_log_files_in_group": 3}, "ib_logfile"),
        ("mysql-5.5", "default_storage_engine=MyISAM", {"innodb_redo_log_capacity": "16M"}, "ib_logfile"),
        ("mysql-5.7", f"{SMALL_LOG}\nlog_bin", {"innodb_redo_log_capacity": "16M", "log_bin": False}, ""),
        ("mysql-5.7", SMALL_LOG, {"log_bin": True}, "server_id"),
        ("mysql-5.7", SMALL_LOG, {"innodb_page_size": 8192}, "Dump your data"),
        ("mysql-8.4", "innodb_redo_log_capacity=64M", {"innodb_redo_log_capacity": "16M"}, ""),
    ],
)
def test_the_step_that_a_restart_needs_is_found(engine, own, wanted, step):
    restart = tried(engine, own, wanted)
    assert not restart.refusal and step in restart.step and bool(step) == bool(restart.step), restart


def test_mariadbs_query_cache_is_really_turned_off():
    restart = tried("mariadb", "query_cache_type=ON\nquery_cache_size=8M", {"query_cache_type": "OFF"})
    assert restart == ("query_cache_size=0; query_cache_type=OFF", "", "")


@pytest.mark.parametrize(
    ("engine", "wanted", "words"),
    [
        ("mysql-5.5", {"innodb_redo_log_capacity": "4G"}, "would not start"),
        ("mysql-5.5", {"innodb_io_capacity": 5}, "ran with innodb_io_capacity=100"),
    ],
)
def test_lines_that_do_not_start_or_take_effect_are_refused(engine, wanted, words):
    assert words in tried(engine, SMALL_LOG, wanted).refusal


@pytest.mark.parametrize(("engine", "size"), [("mysql-5.5", "4000M"), ("mysql-5.7", "4096M")])
def test_a_proposed_log_is_no_larger_than_the_engine_allows(engine, size):
    """The reference run's counters, with a thousand times the redo."""
    run = lab.read_run(ROOT / "data/reference/tuning_session")
    counters = lab.rates(first := run.experiment("try")).eval("lsn = lsn * 1000")
    with started(engine) as server:
        found = proposals.propose(first.trials.iloc[0], counters, server.variables, server.engine)
    assert {one.setting: one.value for one in found}["innodb_redo_log_capacity"] == size


def session(folder, knobs):
    """The script sleeps until the log has grown, so the gain is there on any machine."""
    script = "SELECT SLEEP(IF(@@innodb_log_file_size > 6000000, 0.002, 0.1)) FROM sbtest1 LIMIT 1;"
    load = {"workload": script, "rows": 1000, "threads": 2, "seconds": 0.3, "warmup_s": 0.1}
    baseline = {"engines": "mysql-5.5", "my_cnf": f"[mysqld]\n{SMALL_LOG}\n"}
    design = {"knobs": knobs, "repeats": 3, "minutes": 0}
    execute_here(notebooks.load("tuning_session"), run_dir=str(folder), **load, **baseline, **design)
    return (folder / "recommended.cnf").read_text()


def test_a_sessions_advice_starts_on_mysql_5_5_after_its_step_and_not_before(tmp_path):
    advice = session(tmp_path / "run", {"innodb_redo_log_capacity": ["16M"]})
    assert "# STEP. Run SET GLOBAL innodb_fast_shutdown=0" in advice

    with started("mysql-5.5", SMALL, {"innodb_log_file_size": "5M"}) as server:
        (file := server.folder / "my.cnf").write_text(f"[mysqld]\n{SMALL_LOG}\nmax_connections=100\n{advice}")
        server.configuration = lambda: [f"--defaults-file={file}"]
        server._asked = {}
        with pytest.raises(lab.LabError, match="would not start"):
            server.restart()
        for log in list(server.datadir.glob("ib_logfile*")):
            shutil.move(log, tmp_path)
        server.launch()
        server.wait_until_ready()
        assert server.control.rows("SELECT @@innodb_log_file_size, COUNT(*) FROM sbtest1") == [(8 << 20, 1000)]

    execute_here(notebooks.load("tuning_session"), tmp_path / "out", mode="replay", run_dir=str(tmp_path / "run"))
    assert (tmp_path / "out/recommended.cnf").read_text() == advice

    refused = restarting.Restart("innodb_log_file_size=8M", refusal="It would not start. Its log says:\nno")
    pd.DataFrame([refused]).to_csv(tmp_path / "run/restart.csv", index=False)
    execute_here(notebooks.load("tuning_session"), tmp_path / "out", mode="replay", run_dir=str(tmp_path / "run"))
    lines = (tmp_path / "out/recommended.cnf").read_text().splitlines()
    assert "It is not recommended. It would not start" in lines[1] and all(line[0] == "#" for line in lines)


@pytest.mark.parametrize("engine", ["mysql-5.7", "mysql-8.4", "mariadb"])
def test_a_variable_that_is_no_option_stays_out_of_the_option_file(engine):
    """On an existing server, any variable that SET takes can be a knob."""
    with started(engine) as server:
        settable = []
        for name in set(server.variables) - server.engine.options:
            with suppress(lab.LabError):
                server.control.rows(f"SET SESSION {name} = DEFAULT")
                server.control.rows(f"SET GLOBAL {name} = DEFAULT")
                settable += [] if vetting.danger(name) else [name]
    changes = "; ".join(f"{name}=1" for name in ["sort_buffer_size", "sql_mode", *settable])
    tuned = pd.Series({"version": engine, "threads": 1, "risk": "", "disk": "real", "was": "", "changes": changes})
    advice = recommendation.for_a_gain(tuned, "throughput", lab.Estimate(2, 1.5, 2.5, 5), pd.DataFrame(), [])
    assert advice.endswith("[mysqld]\nsort_buffer_size=1\nsql_mode=1\n") and "SET unique_checks=1" in advice


def test_a_setting_that_was_reduced_to_fit_is_not_tuned(study):
    """Or 128M, which this machine can hold, would be recommended in place of the user's far larger pool."""
    baseline = lab.read_option_file("[mysqld]\ninnodb_buffer_pool_size=64M\n", "mysql-5.5")
    baseline.report.loc[0, ["action", "why"]] = "reduced", "from 900G"
    tuning = lab.Tuning(study, baseline, {"seconds": 1})
    with pytest.raises(lab.LabError, match="innodb_buffer_pool_size cannot be tuned here.*from 900G"):
        tuning.attempt(innodb_buffer_pool_size="128M")


def test_a_baseline_has_the_engines_own_table_cache():
    assert lab.read_option_file("[mysqld]\nback_log=50\n", "mysql-5.5").variables["table_open_cache"] == "400"
