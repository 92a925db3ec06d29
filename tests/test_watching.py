"""Watching a real server, and naming what stalled it."""

import runpy
import time

import numpy as np
import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT, execute_here, innolab, started, wait_until
from innolab.cli import notebooks
from innolab.servers import counters, dialect

PLANTING = runpy.run_path(ROOT / "tools/plant_stalls.py")


def test_an_hour_of_an_uneven_load_has_no_stall(tmp_path):
    """Requests come at random, at a rate that drifts from under 20 a second to 400 and back."""
    random = np.random.default_rng(1)
    rates = random.poisson(205 - 195 * np.cos(np.arange(3600) / 200))
    samples = [(1, rate, status(2 + random.poisson(rate / 100), random.poisson(0.2))) for rate in rates]
    assert lab.stalls(lab.import_logs(capture(tmp_path / "s.txt", *samples), tmp_path / "run")).empty


@pytest.mark.slow
def test_a_watch_changes_nothing_and_reports_each_outage(tmp_path):
    def sampled(trial_id, times):
        wait_until(lambda: (lab.rates(lab.read_run(tmp_path / "run")).trial_id == trial_id).sum() >= times)

    with started("mariadb") as server:
        before = server.control.rows("SHOW GLOBAL VARIABLES")
        with PLANTING["watched"](server, tmp_path / "run"):
            sampled(1, 3)
            assert server.control.rows("SHOW GLOBAL VARIABLES") == before
            server.restart(crash=True)
            sampled(2, 2)
            server.kill()
            time.sleep(4)
    run = lab.read_run(tmp_path / "run")
    restart, end = lab.stalls(run).itertuples()
    assert restart.cause == end.cause == "server down" and "restarted" in restart.evidence and end.stall_s >= 3
    assert restart.end_s == pytest.approx(run.metrics.query("trial_id == 2").t_s.min())
    assert "GRANT PROCESS" in run.manifest["notes"][0]
    shown = execute_here(notebooks.load("diagnose"), runs=str(tmp_path / "run"), run_dir=str(tmp_path / "diagnosed"))
    assert list(shown["costs"].index) == ["an outage"]
    assert "table or metadata locks and user locks (the recording lacks the process list" in shown["sentences"][-1]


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
    log = capture(tmp_path / "2026_03_01_14_00_00-mysqladmin", *stretches)
    execute_here(notebooks.load("diagnose"), runs=str(log), run_dir=str(tmp_path / "out"))
    found = pd.read_csv(tmp_path / "out/stalls.csv")[["start_s", "end_s", "cause", "began"]]
    assert found.to_numpy().tolist() == [
        [9, 13, "row locks", "2026-03-01 14:00:09"],
        [38, 42, "table or metadata locks", "2026-03-01 14:00:38"],
    ]
    unexamined = pd.read_csv(tmp_path / "out/unexamined.csv").subject
    assert {"purge lag", "the disk", "user locks"} <= set(unexamined) and "row locks" not in set(unexamined)


def test_a_stall_that_holds_the_sampler_up_is_named_by_the_sample_that_ran_into_it():
    t_s = np.r_[0:21, 24:40]
    each = {"t_s": t_s, "questions": 400 * np.arange(len(t_s)), "threads_at_work": 8, "threads_running": 10}
    each |= {"data_writes": each["questions"], "data_reads": 0}

    def stall(*committing_at):
        stuck = np.isin(t_s, committing_at)
        samples = pd.DataFrame(each | {"threads_committing": 8 * stuck, "pending_io": 2 * stuck})
        samples.loc[t_s > 20, ["questions", "data_writes"]] -= 390
        metrics = samples.melt("t_s", var_name="metric").assign(trial_id=1)
        tables = {"trials": pd.DataFrame({"trial_id": [1], "status": "ok"}), "metrics": metrics}
        (found,) = lab.stalls(lab.Run(tables, {})).itertuples()
        return found

    assert stall(20).cause == "disk saturated" and "rests on one sample" in stall(20).evidence
    assert stall(19).cause == "none of these" and "kept the sampler waiting" in stall(19).evidence


def test_a_restart_in_a_capture_is_a_stall(tmp_path):
    rows = [(500 * n, uptime + n) for uptime in (9000, 14) for n in range(10)]
    (tmp_path / "s.txt").write_text("".join(f"| Questions | {asked} |\n| Uptime | {up} |\n" for asked, up in rows))
    (found,) = lab.stalls(lab.import_logs(tmp_path / "s.txt", tmp_path / "run")).itertuples()
    assert (found.cause, found.start_s, found.stall_s) == ("server down", 9, 14)


def test_a_queue_is_a_stall_even_if_the_recording_has_nothing_else(tmp_path):
    run = lab.import_logs(capture(tmp_path / "s.txt", (20, 1, status(50, 48))), tmp_path / "run")
    assert lab.stalls(run)[["start_s", "end_s", "cause"]].to_numpy().tolist() == [[0, 19, "row locks"]]


def test_a_nearly_idle_server_gets_no_verdict(tmp_path, capsys):
    log = capture(tmp_path / "s.txt", (20, 5, status(3)))
    execute_here(notebooks.load("diagnose"), runs=str(log), run_dir=str(tmp_path / "out"))
    assert "too few to tell" in capsys.readouterr().out and not (tmp_path / "out/findings.csv").exists()


def test_whole_seconds_of_uptime_make_no_stall(tmp_path):
    run = lab.import_logs(capture(tmp_path / "s.txt", (60, 500, status(9)), every_s=1.3), tmp_path / "run")
    assert lab.stalls(run).empty and list(lab.rates(run).questions_per_s[1:]) == pytest.approx([500] * 59, rel=0.02)


def test_it_says_when_the_data_cannot_tell(tmp_path):
    run = lab.import_logs(capture(tmp_path / "s.txt", (10, 500, {}), (4, 1, {}), (10, 500, {})), tmp_path / "run")
    assert "may be a pause of the application" in lab.stalls(run).evidence.item()
