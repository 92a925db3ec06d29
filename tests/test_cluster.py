import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest

import innolab as lab
from helpers import BRIEF, INNOLAB, innolab, leftovers, wait_until, write_study
from innolab import paths
from innolab.servers.sandbox import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path, marked):
    """A real scheduler on loopback. Each worker has a machine lock of its own, and so stands for a host."""
    address, started = f"tcp://127.0.0.1:{free_port()}", []

    def dask(*arguments, **environment):
        log = tmp_path / f"dask-{len(started)}.log"
        with log.open("w") as file:
            command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            started.append(subprocess.Popen(command, env=marked | environment, stdout=file, stderr=file, cwd=tmp_path))
        wait_until(lambda: "Registered to" in log.read_text() or "Scheduler at" in log.read_text())
        return started[-1]

    def worker(nanny="--no-nanny", **environment):
        lock = str(tmp_path / f"host-{len(started)}.lock")
        return dask(
            "worker", address, "--host", "127.0.0.1", "--nthreads", "1", nanny, INNOLAB_LOCK=lock, **environment
        )

    dask("scheduler", "--host", "127.0.0.1", "--port", address.rpartition(":")[2])
    yield address, worker
    for process in started:
        for child in psutil.Process(process.pid).children() if process.poll() is None else ():  # a nanny's worker
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
        process.wait()


def test_a_lost_workers_block_runs_again_and_counts_once(tmp_path, marked, cluster):
    address, worker = cluster
    victim, _ = worker(), worker()
    folder, mark = tmp_path / "run", marked["INNOLAB_TEST_MARK"]
    command = [
        INNOLAB,
        "run",
        write_study(tmp_path / "tiny.ipynb", repeats=5),
        "-p",
        "scheduler",
        address,
        "-p",
        "run_dir",
        folder,
    ]
    run = subprocess.Popen(command, env=marked, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until(
        lambda: (
            (folder / "trials.csv").exists()
            and pd.read_csv(folder / "trials.csv").get("host", pd.Series()).nunique() == 2
        )
    )
    wait_until(lambda: any(driver.ppid() == victim.pid for driver in leftovers(mark, "driver")))
    victim.kill()
    said = run.communicate(timeout=180)[0]
    assert run.returncode == 0, said
    stored = lab.read_run(folder)
    assert sorted(stored.trials.repeat) == [1, 2, 3, 4, 5] and stored.failed.empty
    assert set(stored.trials.host) == set(stored.manifest["hosts"])
    assert not leftovers(mark, "mysqld")

    done = innolab(
        "run",
        "socket_vs_tcp",
        "-p",
        "profile",
        "smoke",
        "-p",
        "scheduler",
        address,
        "-p",
        "run_dir",
        tmp_path / "real",
        env=marked,
    )
    assert done.returncode == 0, done.stderr


def test_what_a_nanny_adds_to_the_environment_does_not_reach_the_server(tmp_path, cluster):
    address, worker = cluster
    worker("--nanny", DASK_DISTRIBUTED__NANNY__ENVIRON="{'MALLOC_ARENA_MAX': 1}", MKL_NUM_THREADS="3")

    def environment(server):
        yield
        (mysqld,) = (child for child in psutil.Process().children() if child.name().startswith("mysqld"))
        seen = {"worker": os.environ, "server": mysqld.environ()}
        return {"environment": pd.DataFrame([{"of": of, "names": " ".join(names)} for of, names in seen.items()])}

    study = lab.Study("test", {"run_dir": tmp_path / "run", "scheduler": address})
    run = study.measure("load", [{}], environment={"OMP_NUM_THREADS": "1"}, probes=[environment], **BRIEF)
    names = run.table("environment").set_index("of").names.str.split().map(set)
    added = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_ARENA_MAX", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"}
    added -= set(os.environ)
    assert added <= names["worker"] and not added & names["server"]
    assert {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} <= names["server"]  # the arm's own, and the user's


def test_another_version_is_refused(tmp_path, cluster):
    address, worker = cluster
    shutil.copytree(paths.PACKAGE, tmp_path / "other/innolab")
    with (tmp_path / "other/innolab/errors.py").open("a") as file:
        file.write("# changed\n")
    worker(PYTHONPATH=str(tmp_path / "other"))
    with pytest.raises(lab.LabError, match="another version of innolab"):
        lab.Study("test", {"run_dir": tmp_path / "run", "scheduler": address})


def test_hosts_with_other_hardware_are_refused(tmp_path, cluster):
    address, worker = cluster
    worker()
    os.sched_setaffinity(worker().pid, {min(os.sched_getaffinity(0))})
    with pytest.raises(lab.LabError, match="The hosts differ"):
        lab.Study("test", {"run_dir": tmp_path / "run", "scheduler": address})


def test_an_unreachable_scheduler(tmp_path):
    done = innolab(
        "run", "socket_vs_tcp", "-p", "scheduler", f"tcp://127.0.0.1:{free_port()}", "-p", "run_dir", tmp_path
    )
    assert done.returncode == 1 and done.stderr.startswith("Error: No Dask scheduler answered")
