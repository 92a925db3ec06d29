"""Real faults. Each must leave no process and no torn file, keep finished trials, say what happened, and resume."""

import itertools
import os
import signal
import socket
import subprocess

import pandas as pd
import psutil
import pytest

import innolab as lab
from helpers import BRIEF, INNOLAB, SMALL, innolab, leftovers, require, wait_until, write_study
from innolab import paths
from innolab.load import sysbench, workers
from innolab.load.drivers import DRIVERS
from innolab.servers import engines, sandbox, snapshots

pytestmark = pytest.mark.slow


BREAKDOWNS = pytest.mark.parametrize(
    ("fault", "words"), [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGSTOP, "stopped answering")]
)


class Run:
    def __init__(self, tmp_path, environment, folder=None):
        self.folder = folder or tmp_path / "run"
        self.environment = environment
        self.command = ["run", str(write_study(tmp_path / "tiny.ipynb", repeats=2)), "-p", "run_dir", str(self.folder)]

    def start(self, **variables):
        self.process = subprocess.Popen(
            [INNOLAB, *self.command],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        return self

    def running(self, name):
        return leftovers(self.environment["INNOLAB_TEST_MARK"], name)

    def trials(self):
        return pd.read_csv(self.folder / "trials.csv") if (self.folder / "trials.csv").exists() else pd.DataFrame()

    def in_second_trial(self):
        wait_until(lambda: len(self.trials()) == 1 and self.running("driver"))
        self.sandbox = self.running("mysqld")[0].cwd()
        self.first = self.trials().iloc[0].dropna()
        return self

    def ends_saying(self, words):
        said = self.process.communicate(timeout=120)[0]
        assert self.process.returncode != 0 and words in said and "Traceback" not in said, said
        wait_until(lambda: not self.running(""))
        assert not os.path.exists(getattr(self, "sandbox", "")), "a sandbox, with the values in it, outlives its run"
        for path in self.folder.glob("*.csv"):
            assert len({line.count(",") for line in path.read_text().splitlines()}) == 1, f"{path.name} is torn"
        return self

    def resumes(self):
        done = innolab(*self.command, env=self.environment)
        assert done.returncode == 0 and "Resuming" in done.stdout, done.stdout + done.stderr
        run = lab.read_run(self.folder)
        assert sorted(run.trials.repeat) == [1, 2] and run.manifest["finished"]
        assert set(pd.read_csv(self.folder / "intervals.csv").trial_id) == set(run.trials.trial_id)
        if hasattr(self, "first"):
            assert run.trials.qps[0] == self.first.qps and not os.path.exists(self.sandbox)
        return run


def test_kill_9_of_the_kernel(tmp_path, marked):
    run = Run(tmp_path, marked).start().in_second_trial()
    (kernel,) = psutil.Process(run.process.pid).children()
    kernel.kill()
    run.ends_saying("kernel died").resumes()


def test_kill_9_of_the_command(tmp_path, marked):
    run = Run(tmp_path, marked).start(INNOLAB_PATIENCE_S="600")
    run.in_second_trial().running("mysqld")[0].suspend()  # so that the run cannot simply finish by itself
    run.process.kill()
    run.ends_saying("").resumes()


def test_ctrl_c(tmp_path, marked):
    run = Run(tmp_path, marked).start().in_second_trial()
    os.killpg(run.process.pid, signal.SIGINT)
    run.ends_saying("Interrupted").resumes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_while_the_kernels_messages_pour_in(tmp_path, marked, number):
    """The command is then inside one of nbclient's tasks, and not waiting in its event loop."""
    run = Run(tmp_path, marked)
    chatter = f"open('{tmp_path}/begun', 'w').close()\nwhile True: print('x', flush=True)"
    write_study(tmp_path / "tiny.ipynb", 0, chatter)
    run.start()
    wait_until((tmp_path / "begun").exists)
    os.killpg(run.process.pid, number)
    run.ends_saying("Interrupted")


@BREAKDOWNS
def test_the_server_breaks_down_mid_trial(tmp_path, marked, fault, words):
    run = Run(tmp_path, marked).start(INNOLAB_PATIENCE_S="15").in_second_trial()
    run.running("mysqld")[0].send_signal(fault)
    resumed = run.ends_saying(words).resumes()
    assert words in resumed.failed.reason.item() and resumed.failed.qps.isna().all()


@BREAKDOWNS
@pytest.mark.parametrize(("driver", "logged_in"), [*((name, False) for name in DRIVERS), ("native", True)])
def test_the_server_breaks_down_while_the_driver_connects(study, monkeypatch, driver, logged_in, fault, words):
    require(driver == "sysbench" and sysbench.missing())
    step = workers.Workers.spawn if logged_in else DRIVERS[driver]
    repeats = itertools.count(1)

    def broken_in_the_second_repeat(*arguments):
        if next(repeats) == 2:
            (server,) = (child for child in psutil.Process().children() if child.name().startswith("mysqld"))
            server.send_signal(fault)
            os.waitid(os.P_PID, server.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            monkeypatch.setenv("INNOLAB_PATIENCE_S", "5")
        return step(*arguments)

    if logged_in:
        monkeypatch.setattr(workers.Workers, "spawn", broken_in_the_second_repeat)
    else:
        monkeypatch.setitem(DRIVERS, driver, broken_in_the_second_repeat)
    run = study.measure("load", [{}], engine="mysql-5.5", driver=driver, processes=1, **BRIEF | {"repeats": 2})
    assert run.trials.repeat.tolist() == [1] and words in run.failed.reason.item()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], capture_output=True)
    require(mounted.returncode and "mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_under_the_run_folder(tmp_path, marked, small_disk):
    run = Run(tmp_path, marked, small_disk / "run").start().in_second_trial()
    with pytest.raises(OSError):
        (small_disk / "ballast").write_bytes(bytes(3 << 20))
    run.ends_saying("No space left on device")
    (small_disk / "ballast").unlink()
    run.resumes()


def test_a_full_disk_under_the_sandbox(study, tmp_path, small_disk, monkeypatch):
    snapshots.snapshot(engines.resolve("mysql-8.4"), SMALL, {})
    (cache := tmp_path / "cache").mkdir()
    for entry in paths.cache().iterdir():
        (cache / entry.name).symlink_to(small_disk if entry.name == "sandboxes" else entry)
    with monkeypatch.context() as patch, pytest.raises(lab.LabError, match="of disk where this machine has"):
        patch.setenv("INNOLAB_CACHE", str(cache))
        study.measure("load", [{}], **BRIEF)
    assert not list(small_disk.iterdir())
    assert len(study.measure("load", [{}], **BRIEF).trials) == 1


def test_too_few_file_descriptors(tmp_path, marked):
    run = Run(tmp_path, marked)
    limited = ["sh", "-c", 'ulimit -n 300 && exec "$@"', "sh", INNOLAB, *run.command]
    run.process = subprocess.Popen(limited, env=marked, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    run.ends_saying("the hard limit is 300").resumes()


def test_two_runs_at_once_take_turns(tmp_path, marked):
    first = Run(tmp_path, marked, tmp_path / "first").start()
    (server,) = wait_until(lambda: first.running("driver") and first.running("mysqld"))
    kernel = server.parent()
    kernel.suspend()  # it holds the machine for as long as the others need to start
    try:
        assert "Another run is writing" in innolab(*first.command, env=marked).stderr
        second = Run(tmp_path, marked, tmp_path / "second").start()
        assert "This run is stored in" in second.process.stdout.readline()
        assert "Waiting for it to end" in second.process.stdout.readline()
        assert first.running("mysqld") == [server]
    finally:
        kernel.resume()
    for run in (first, second):
        run.process.communicate(timeout=120)
    assert second.process.returncode == 0 and len(second.trials()) == len(first.trials()) == 2


def test_a_taken_port_is_replaced(study, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        ports = [sandbox.free_port(), squatter.getsockname()[1]]
        monkeypatch.setattr(sandbox, "free_port", ports.pop)
        assert len(study.measure("load", [{"transport": "tcp"}], **BRIEF).trials) == 1
    assert not ports


@pytest.mark.parametrize("damage", ["inventory.json", "data/lab/sbtest1.ibd"])
def test_a_half_built_data_set_is_built_again(study, capsys, damage):
    data = lab.sbtest(tables=1, rows=77)
    (snapshots.snapshot(engines.resolve("mysql-8.4"), data, {}) / damage).unlink()
    assert len(study.measure("load", [{}], **BRIEF | {"data": data}).trials) == 1
    assert "incomplete, so it is built again" in capsys.readouterr().out
