"""The emulated disk. A slow machine can only fall short of its rates, so these tests bound them from above."""

import pytest

import innolab as lab
from helpers import BRIEF, require, status_deltas
from innolab.servers import emulated_disk, engines

SYNCED = {"log_bin": True, "sync_binlog": 1, "innodb_flush_log_at_trx_commit": 1}


@pytest.mark.slow
@pytest.mark.parametrize("name", engines.NAMED)
def test_every_engine_waits_for_each_fsync(study, name):
    require(engines.missing(name))
    options = BRIEF | {"workload": "update", "threads": 1, "settings": SYNCED, "seconds": 1.1, "sample": True}
    run = study.measure("load", [{"engine": name}], disk={"fsync_ms": 20}, **options)
    (trial,) = run.trials.itertuples()
    assert 0 < trial.tps <= 1000 / (2 * 20) and trial.disk == "fsync_ms=20"  # the redo log and the binary log
    counters = run.metrics.groupby("metric").value.max()
    assert 2 * trial.tps * 0.8 < counters["disk_writes"] < 1000 and counters["disk_busy_s"] > 0.03 * trial.tps


@pytest.mark.slow
@pytest.mark.parametrize(("disk", "pages_per_s"), [("iops=200", 200), ("mb_per_s = 4", 256), ("latency_ms=20", 200)])
def test_each_limit_holds_by_the_servers_own_counters(study, disk, pages_per_s):
    settings = {"innodb_buffer_pool_size": "5M", "innodb_flush_method": "O_DIRECT"}
    options = BRIEF | {"engine": "mysql-5.5", "data": lab.sbtest(8, 10_000), "threads": 4, "seconds": 1}
    probes = [status_deltas("Innodb_pages_read")]
    (trial,) = study.measure("load", [{}], disk=disk, settings=settings, probes=probes, **options).trials.itertuples()
    assert 0 < trial.Innodb_pages_read / trial.duration_s <= 1.1 * pages_per_s


@pytest.mark.slow
def test_io_that_passes_the_disk_by_is_an_error(study, monkeypatch):
    monkeypatch.setattr(emulated_disk.Device, "attached", lambda self, placement: placement)

    def flush(server):
        yield
        server.sql("CREATE TABLE copy SELECT a.* FROM sbtest1 a, sbtest2 b WHERE b.id <= 20")
        server.sql("FLUSH TABLES copy FOR EXPORT")

    with pytest.raises(lab.LabError, match="passed the emulated disk by"):
        study.measure("load", [{}], disk="iops=9000", probes=[flush], **BRIEF)


@pytest.mark.slow
def test_a_figure_names_the_disk(study):
    trials = study.measure("load", [{"engine": "mysql-5.5"}], disk="iops=3000", **BRIEF).trials
    figure = trials.qps.plot.bar().figure
    study.figure("load", trials[["qps"]])
    assert "The disk is emulated: 3,000 operations a second." in " ".join(figure.texts[-1].get_text().split())


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ssd", "no 'ssd'"),
        ("iosp=1", "Did you mean iops"),
        ("iops=3,000", "no '000'"),
        ({"iops": -1}, "at least 1"),
        (3, "must be real"),
    ],
)
def test_a_disk_that_cannot_be_read_is_refused(spec, words):
    with pytest.raises(lab.LabError, match=words):
        emulated_disk.parse(spec)


@pytest.mark.slow
def test_the_general_log_costs_no_write_for_each_line(study):
    options = BRIEF | {"engine": "mysql-5.5", "threads": 1, "settings": {"general_log": True}, "sample": True}
    run = study.measure("load", [{}], disk="latency_ms=1", **options | {"seconds": 1.1})
    assert run.metrics.query("metric == 'disk_writes'").value.max() < run.trials.queries.item() / 4
