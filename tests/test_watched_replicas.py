"""What `watch` records of a real replica."""

import time

import pytest

import innolab as lab
from helpers import require, wait_until
from innolab.servers import engines, snapshots
from innolab.servers.address import Address
from innolab.tools.live import polls, watching
from innolab.tools.replicas.following import following, worded

pytestmark = pytest.mark.slow
LOGGED = {"log_bin": True, "binlog_format": "ROW", "innodb_redo_log_capacity": "32M", "performance_schema": False}


@pytest.mark.parametrize("engine", ["mysql-8.4", "mariadb"])
def test_a_lag_is_recorded_and_a_stopped_thread_or_a_missing_grant_is_no_lag_of_zero(engine, tmp_path, monkeypatch):
    def watched(name, server, user="root"):
        watcher = watching._Watcher(Address(user, socket=server.address("socket").socket), tmp_path / name, 1)
        for _ in range(3):
            time.sleep(0.02)
            watcher.sample()
        watcher.close()
        run = lab.read_run(tmp_path / name)
        return run, lab.rates(run).iloc[-1], lab.blind_spots(run).set_index("subject").why

    def status(column):
        return pair.status()[column]

    def level():
        """Parallel appliers move the position some time after they commit, and until then a lag of 0 can turn to 1."""
        now = pair.status()
        return now["Exec_Source_Log_Pos"] == now["Read_Source_Log_Pos"] and now["Seconds_Behind_Source"] == 0

    require(engines.missing(engine))
    monkeypatch.setattr(polls, "_SLOW_S", 60)
    with (
        snapshots.restored(engines.resolve(engine), lab.sbtest(2, 100), LOGGED, transports=["tcp"]) as source,
        following(source, {"replica_parallel_workers": 2}, None) as pair,
    ):
        replica = pair.replica
        run, last, blind = watched("source", source)
        assert last.replica_channels == 0 and last.isna().replica_lag_s and "replica lag" not in blind
        wait_until(level)
        run, last, blind = watched("well", replica)
        assert (last.replica_lag_s, last.threads_at_work) == (0, 0) and lab.stalls(run).empty

        with replica.connect() as reader:
            reader.rows("LOCK TABLES sbtest1 READ")
            began = time.monotonic()
            source.control.rows("UPDATE sbtest1 SET k = k + 1 WHERE id = 1")
            wait_until(lambda: status("Seconds_Behind_Source") >= 3)
            run, last, blind = watched("behind", replica)
        (stall,) = lab.stalls(run).itertuples()
        assert stall.cause == "replica lag" and 3 <= stall.lost_s < time.monotonic() - began + 2, stall
        assert "slow to apply" in stall.evidence and "a table's lock" in stall.evidence

        pair.catch_up()
        wait_until(level)
        to = f"TO SOURCE_HOST = 'localhost', SOURCE_PORT = {source.port}"  # it is never started
        second = f"CHANGE MASTER 'b' {to}" if engine == "mariadb" else f"CHANGE REPLICATION SOURCE {to} FOR CHANNEL 'b'"
        replica.control.rows(worded(replica, second))
        run, last, blind = watched("stopped", replica)
        assert last.isna().replica_lag_s and "have no lag" in blind["replica lag"]
        assert "applying on 1 of its 2 channels" in lab.stalls(run).set_index("cause").evidence["replication stopped"]

        replica.control.rows("CREATE USER stranger@localhost")
        run, last, blind = watched("refused", replica, "stranger")
        assert last.isna().replica_channels and "lacks the replica's status" in blind["replica lag"]
        grant = run.manifest["notes"][-1].partition("GRANT ")[2].removesuffix(" would show it.")
        replica.control.rows(f"GRANT {grant} TO stranger@localhost")
        assert watched("granted", replica, "stranger")[1].replica_channels == 2
