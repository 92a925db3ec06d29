"""The lab counts the disk that it will take, and stops while there is still room."""

import shutil

import pytest

import innolab as lab
from helpers import BRIEF, SMALL
from innolab import paths
from innolab.planning import plan, setup
from innolab.planning.design import Design
from innolab.servers import engines, room, snapshots
from innolab.servers.dialect import Verbatim

GB, MB = 2**30, 2**20
TWINS = lab.grid(server=["a", "b"])


def summary(engine, **options):
    trials = setup.trials(TWINS, options, {engine: engine}, str)
    return plan.make("x", trials, Design(slice_s=0.05)).summary


@pytest.mark.parametrize("engine", ["mysql-5.5", "mysql-8.4"])
def test_the_plan_counts_every_servers_redo_log(engine):
    assert 4 * GB < summary(engine, settings={"innodb_log_file_size": Verbatim("1G")})["disk_bytes"] < 4.5 * GB


def test_the_plan_counts_the_binary_log_of_a_load_that_writes():
    def size(workload, log_bin):
        return summary("mysql-8.4", workload=workload, seconds=100, settings={"log_bin": log_bin})["disk_bytes"]

    assert size("point_select", True) == size("update", False) < size("update", True) - GB


@pytest.mark.slow
def test_the_plans_time_counts_loading_once_and_only_what_is_not_cached():
    cached = summary("mysql-8.4", data=SMALL)["seconds"]
    snapshots.snapshot(engines.resolve("mysql-8.4"), SMALL, {})
    assert summary("mysql-8.4", data=SMALL)["loading_s"] == 0
    large = summary("mysql-8.4", data=lab.sbtest(10, 1_000_001))
    assert 200 < large["loading_s"] < 300 and large["seconds"] > cached + 200


def test_a_server_that_does_not_fit_is_never_started(study):
    too_much = {"innodb_redo_log_capacity": shutil.disk_usage(paths.cache()).free}
    with pytest.raises(lab.LabError, match="GB of disk where this machine has"):
        study.measure("load", [{}], settings=too_much)


def test_room_that_one_server_has_yet_to_take_is_not_given_to_the_next(tmp_path):
    most = int(0.6 * room.spare(tmp_path))
    with room.watched(tmp_path, most, print), pytest.raises(lab.LabError, match="A server needs"):
        room.watched(tmp_path / "..", most, print).__enter__()


@pytest.mark.slow
def test_a_load_that_would_fill_the_disk_stops_the_run_and_frees_its_room(study, monkeypatch):
    """The disk is made to end 300 MB into this test's own sandbox, since other tests share the real one."""
    snapshots.snapshot(engines.resolve("mysql-5.5"), data := SMALL.then("CREATE TABLE heap (b LONGBLOB)"), {})
    folders, spare = set(), room.spare

    def little(folder):
        if not (folder / "run").is_symlink():  # no sandbox
            return spare(folder)
        folders.add(folder)
        return 300 * MB - room._taken(folder)

    monkeypatch.setattr(room, "spare", little)
    options = BRIEF | {"data": data, "engine": "mysql-5.5", "seconds": 60, "repeats": 2, "threads": 2}
    at_most_500_mb = "INSERT INTO heap SELECT REPEAT('x', 500000) FROM DUAL WHERE :serial < 1000;"
    with pytest.raises(lab.LabError, match="stopped before it filled the disk"):
        study.measure("load", [{}], workload=at_most_500_mb, **options)
    assert folders and not any(folder.exists() for folder in folders) and study.run.failed.empty
