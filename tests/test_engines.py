import os
import shutil
import socket

import psutil
import pytest

import innolab as lab
from helpers import BRIEF, SMALL, innolab, require, started
from innolab import processes
from innolab.servers import engines, install

pytestmark = pytest.mark.slow


EVERYWHERE = {
    *("selects", "updates", "inserts", "deletes", "commits", "redo_bytes", "redo_writes", "checkpoint_age_bytes"),
    *("async_limit_bytes", "sync_limit_bytes", "dirty_pages", "free_pages", "data_pages", "pages_flushed"),
    *("read_ahead_pages", "history_list_length", "data_reads", "data_writes", "data_size_bytes"),
}


@pytest.mark.parametrize("name", [*engines.NAMED, "mysql-8.0.21"])
def test_every_engine_starts_takes_load_and_is_sampled(study, name):
    require(engines.missing(name))
    settings = {"innodb_redo_log_capacity": "32M", "innodb_checksums": False, "transaction_isolation": "READ-COMMITTED"}
    options = BRIEF | {
        "settings": settings | lab.WAIT_SETTINGS,
        "sample": True,
        "probes": [lab.mutex_waits],
        "seconds": 1.2,
    }
    run = study.measure("load", [{"engine": name}], workload="oltp_read_write", threads=2, **options)
    assert run.trials.version.item().startswith(name) and run.trials.tps.item() > 0
    last = run.metrics.groupby("metric").value.last()
    assert EVERYWHERE - set(last.index) == set()
    assert 16 << 20 < last["async_limit_bytes"] <= last["sync_limit_bytes"] < 32 << 20
    assert last["updates"] > 0 and run.table("waits").acquisitions.sum() > run.trials.queries.item()
    assert not [child for child in psutil.Process().children() if child.name().startswith(("mysqld", "mariadbd"))]


@pytest.mark.parametrize("name", engines.NAMED)
def test_socket_vs_tcp_runs_unchanged(tmp_path, name):
    require(engines.missing(name))
    values = {"profile": "smoke", "engines": name, "drivers": "native,pymysql", "run_dir": tmp_path}
    done = innolab("run", "socket_vs_tcp", *(word for pair in values.items() for word in ("-p", *pair)))
    assert done.returncode == 0, done.stderr
    transports = set(lab.read_run(tmp_path).trials.transport)
    assert transports == {"socket"} if name in ("mysql-5.5", "xtradb-5.6") else transports >= {"socket", "tcp"}


def test_a_binary_by_path_goes_by_its_version(tmp_path):
    engine = engines.resolve("mysql-5.7")
    study = lab.Study("test", {"run_dir": tmp_path / "run", "engines": str(engine.binary)})
    assert study.measure("load", [{}], **BRIEF).trials.engine.item() == "mysql-5.7.20"
    assert not any(str(engine.basedir) in path.read_text() for path in (tmp_path / "run").iterdir())


def test_what_an_engine_lacks_is_reported(study):
    arms = lab.grid(engine="mysql-5.5", needs=[(), ("read_only_transactions",)])
    settings = {"innodb_lru_scan_depth": 100, "innodb_rollback_segments": 1, "table_open_cache_instances": 4}
    run = study.measure("load", arms, settings=settings, **BRIEF)
    assert len(run.trials) == 1
    assert run.manifest["experiments"]["load"]["skipped"][0]["reason"] == "mysql-5.5.9 lacks read_only_transactions"
    assert run.manifest["servers"]["server-1"]["lacking"] == list(settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"innodb_io_capacty": 300}, "Did you mean innodb_io_capacity"),
        ({"innodb_io_capacity": 5}, "innodb_io_capacity is 100, not 5"),
        ({"innodb_flush_method": "nonsense"}, "would not start. Its error log says:\n.*innodb.flush.method"),
    ],
)
def test_bad_settings_are_explained(study, settings, words):
    with pytest.raises(lab.LabError, match=words):
        study.measure("load", [{}], settings=settings, **BRIEF)


def test_a_sandbox_is_private():
    with lab.sandbox("mysql-8.4", SMALL) as server:
        assert not psutil.Process(server.pid).net_connections("inet")
        path = server.sql("SELECT @@socket AS s").s.item()
        assert os.stat(os.path.dirname(path)).st_mode & 0o077 == 0
    with socket.socket(socket.AF_UNIX) as late, pytest.raises(FileNotFoundError):
        late.connect(path)


def test_a_failed_download_leaves_nothing(tmp_path):
    with pytest.raises(lab.LabError, match="Could not install mysql-8.0.999.*by hand"):
        install.from_conda_forge(tmp_path / "mysql-8.0.999", "mysql-server==8.0.999")
    assert not list(tmp_path.glob("mysql*"))


def test_a_wrong_checksum_leaves_nothing(tmp_path, monkeypatch):
    require(not shutil.which("mvn") and "Maven is not on the PATH")
    monkeypatch.setattr(install, "_MYSQL_5_5_SHA256", "0" * 64)
    with pytest.raises(lab.LabError, match="SHA-256"):
        install.mysql_5_5(tmp_path / "mysql-5.5")
    assert not list(tmp_path.glob("mysql*"))


def test_a_server_may_open_as_many_files_as_it_needs_and_not_all_that_the_host_allows(monkeypatch):
    """Few hosts let a test raise the hard limit, so the lab's own bound is put below it."""
    monkeypatch.setattr(processes, "CHILD_FILES", 1000)
    assert processes.output(["sh", "-c", "ulimit -Sn"]).strip() == "1000"
    with started("mysql-5.5") as server:
        allowed, _ = psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE)
        assert 1000 < int(server.variables["open_files_limit"]) == allowed <= 16_200


@pytest.mark.parametrize("data", [None, lab.sbtest(1, 10)], ids=["empty", "with data"])
def test_a_sandbox_knows_named_time_zones(data):
    with lab.sandbox("mysql-8.4", data) as server:
        noon = server.sql("SELECT CONVERT_TZ('2026-07-01 12:00', 'UTC', 'Europe/Oslo') AS there").there[0]
    assert str(noon) == "2026-07-01 14:00:00"
