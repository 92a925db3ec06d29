"""Watching a real server, and naming what stalled it."""

import runpy
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT, execute_here, innolab, started, wait_until
from innolab.cli import notebooks
from innolab.database import gate
from innolab.servers import counters, dialect

PLANTING = runpy.run_path(ROOT / "tools/plant_stalls.py")
PROCESS, MORE = "PROCESS ON *.*", "SELECT ON performance_schema.*"
GRANTS = {"mysql-5.7": [PROCESS], "mysql-8.4": [PROCESS, MORE], "mariadb": [PROCESS]}


def steady(out):
    with (
        started("mysql-8.4", PLANTING["DATA"], {"log_bin": False, "innodb_flush_log_at_trx_commit": 0}) as server,
        PLANTING["users"](server, PLANTING["BROWSE"]),
        PLANTING["watched"](server, out, PROCESS),
    ):
        time.sleep(301)
    return lab.read_run(out)


def check_planted(engine, out):
    planted, run = PLANTING["plant"](engine, out, *GRANTS[engine]), lab.read_run(out)
    stalls = lab.stalls(run)
    named = {
        what: set(stalls.cause[(stalls.start_s < end - 1) & (stalls.end_s > start + 1)])
        for what, (start, end) in planted.items()
    }
    assert named == {what: {what} - {"pause"} for what in planted}, f"{engine}\n{planted}\n{stalls.to_string()}"
    waits = run.table("lock_waits").query("statement.str.startswith('UPDATE accounts')")
    assert set(waits.kind) == {"row", "table"} and waits.query("kind == 'row'").blocking_id.notna().all()
    assert run.table("digests").statement.str.contains("accounts").any()
    assert not [path.name for path in out.iterdir() if "example.com" in path.read_text()]


@pytest.mark.slow
def test_planted_stalls_are_named_and_five_steady_minutes_have_none(tmp_path):
    """In one test, since each part mostly waits, and they can do that together."""
    with ThreadPoolExecutor() as pool:
        calm = pool.submit(steady, tmp_path / "steady")
        for engine in GRANTS:
            check_planted(engine, tmp_path / engine)
    assert lab.stalls(calm.result()).empty and calm.result().trials.duration_s.item() >= 299
    assert "GRANT SELECT ON performance_schema" in calm.result().manifest["notes"][0]


@pytest.mark.slow
def test_a_watch_changes_nothing_and_outlasts_a_restart(tmp_path):
    with started("mariadb") as server:
        before = server.control.rows("SHOW GLOBAL VARIABLES")
        with PLANTING["watched"](server, tmp_path / "run"):
            time.sleep(2)
            assert server.control.rows("SHOW GLOBAL VARIABLES") == before
            server.restart()
            time.sleep(4)
    run = lab.read_run(tmp_path / "run")
    assert len(run.trials) == 2 and lab.rates(run).groupby("trial_id").size().min() >= 2 and lab.stalls(run).empty
    assert "GRANT PROCESS" in run.manifest["notes"][0] and "restart" in run.manifest["notes"][-1]


@pytest.mark.slow
def test_raw_bytes_in_someones_statement_do_not_end_the_watch():
    with started("mariadb") as server, server.connect() as other, ThreadPoolExecutor() as pool:
        pool.submit(other.send, "DO SLEEP(2), '\udcff'")
        ((_, _, sql),) = wait_until(lambda: counters.running(server.control, {"threads_connected": 2})).values()
    assert gate.statement(sql) == "DO SLEEP(?), ?"


def test_a_server_that_cannot_be_reached_leaves_no_folder(tmp_path):
    done = innolab("watch", f"mysql://a@/?unix_socket={tmp_path}/none", "--seconds", 1, "--out", tmp_path / "run")
    assert "cannot be watched" in done.stderr and not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mysql-5.7", "mysql-8.4"])
def test_the_computed_redo_limits_are_those_that_the_server_reports(engine):
    with started(engine) as server:
        reported = counters.sample(server)
        for name, limit in dialect.checkpoint_limits(server.engine, server.variables).items():
            assert limit == pytest.approx(reported[name], rel=0.02)


def capture(path, *stretches, every_s=1.0):
    """From (samples, statements a second, other status values) in turn."""
    samples = [(rate, more) for count, rate, more in stretches for _ in range(count)]
    questions = np.cumsum([rate * every_s for rate, _ in samples])
    rows = [
        {"Questions": int(total), **more, "Uptime": int(100 + n * every_s)}
        for n, (total, (_, more)) in enumerate(zip(questions, samples, strict=True))
    ]
    path.write_text("".join(f"| {name} | {value} |\n" for row in rows for name, value in row.items()))
    return path


def status(running, row_waiters=0, lock_tables=0):
    return {"Threads_running": running, "Innodb_row_lock_current_waits": row_waiters, "Com_lock_tables": lock_tables}


@pytest.mark.slow
def test_a_capture_tells_lock_stalls_from_a_quiet_application(tmp_path):
    stretches = [(10, 500, status(3)), (4, 2, status(9, 7)), (10, 500, status(3)), (5, 1, status(1))]
    stretches += [(10, 500, status(3)), (4, 2, status(9, 0, 1)), (10, 500, status(3, 0, 1))]
    log = capture(tmp_path / "status.txt", *stretches)
    execute_here(notebooks.load("diagnose"), runs=str(log), run_dir=str(tmp_path / "out"))
    found = pd.read_csv(tmp_path / "out/stalls.csv")[["start_s", "end_s", "cause"]]
    assert found.to_numpy().tolist() == [[9, 13, "row locks"], [38, 42, "table or metadata locks"]]


def test_a_stall_that_holds_the_sampler_up_is_named_by_the_sample_that_ran_into_it():
    t_s = np.r_[0:21, 24:40]
    each = {"t_s": t_s, "questions": 400 * np.arange(len(t_s)), "threads_at_work": 8, "threads_running": 10}

    def stall(committing_at):
        samples = pd.DataFrame(each | {"threads_committing": 8 * (t_s == committing_at)})
        samples.loc[t_s > 20, "questions"] -= 390
        metrics = samples.melt("t_s", var_name="metric").assign(trial_id=1)
        tables = {"trials": pd.DataFrame({"trial_id": [1], "status": "ok"}), "metrics": metrics}
        (found,) = lab.stalls(lab.Run(tables, {})).itertuples()
        return found

    assert stall(20).cause == "disk saturated" and "rests on one sample" in stall(20).evidence
    assert stall(19).cause == "none of these" and "kept the sampler waiting" in stall(19).evidence


def test_whole_seconds_of_uptime_make_no_stall(tmp_path):
    run = lab.import_logs(capture(tmp_path / "s.txt", (60, 500, status(9)), every_s=1.3), tmp_path / "run")
    assert lab.stalls(run).empty and list(lab.rates(run).questions_per_s[1:]) == pytest.approx([500] * 59, rel=0.02)


def test_it_says_when_the_data_cannot_tell(tmp_path):
    run = lab.import_logs(capture(tmp_path / "s.txt", (10, 500, {}), (4, 1, {}), (10, 500, {})), tmp_path / "run")
    assert "may be a pause of the application" in lab.stalls(run).evidence.item()
