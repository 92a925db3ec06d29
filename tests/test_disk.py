"""The emulated disk. A slow machine can only fall short of its rates, so these tests bound them from above."""

import runpy

import pandas as pd
import pytest

import innolab as lab
from helpers import BRIEF, ROOT, require, status_deltas, wait_until
from innolab.servers import emulated_disk, engines
from innolab.servers.emulated_disk import Disk

MB = 2**20
CACHE = runpy.run_path(ROOT / "benchmarks/page_cache.py")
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
    real = study.measure("real", [{"engine": "mysql-5.5"}], **BRIEF).trials

    def caption(data):
        figure = data.qps.plot.bar().figure
        study.figure("load", data)
        return " ".join(word for text in figure.texts for word in text.get_text().split())

    untraced = pd.DataFrame({"qps": real.qps.to_list()})
    assert "The disk is emulated: 3,000 operations a second." in caption(trials[["qps"]])
    assert "emulated" not in caption(real[["qps"]])
    assert "Parts of this run have an emulated disk: 3,000 operations a second." in caption(untraced)
    assert "emulated" not in caption(untraced.assign(disk=None))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ssd", "no 'ssd'"),
        ("iosp=1", "Did you mean iops"),
        ("iops=3,000", "no '000'"),
        ({"iops": -1}, "at least 1"),
        ("cache_mb=64", "at least one limit"),
        ("iops=9,cache_mb=0", "at least 1"),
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


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mysql-5.5", "mysql-5.7", "mysql-8.4"])
def test_the_flush_method_decides_whether_reads_reach_the_device(study, engine):
    def settings(arm):
        buffered = {} if engine == "mysql-5.5" else {"innodb_flush_method": "fsync"}
        return {"innodb_buffer_pool_size": "6M"} | ({"innodb_flush_method": "O_DIRECT"} if arm["direct"] else buffered)

    options = BRIEF | {"engine": engine, "data": lab.sbtest(8, 10_000), "seconds": 1.1, "sample": True}
    run = study.measure("load", lab.grid(direct=[False, True]), disk="iops=9000", settings=settings, **options)
    seen = run.metrics.pivot_table("value", "direct", "metric", aggfunc=lambda total: total.max() - total.min())
    assert (seen.pages_read > 20).all() and seen.disk_read_bytes[False] == 0
    assert seen.disk_read_bytes[True] > 0.5 * 16384 * seen.pages_read[True]


@pytest.mark.slow
def test_the_page_cache_sends_to_the_disk_what_the_kernels_does():
    """benchmarks/page_cache.py gives these megabytes on a real kernel too."""
    seen = CACHE["what_reaches_the_disk"](Disk(mb_per_s=1000))
    assert seen["written, MB"].tolist() == [0, 0, 16, 8, 0, 0, 8, 8, 0]
    assert seen["read, MB"].tolist() == [0, 0, 0, 0, 0, 0, 0, 0, 4]
    assert seen["writes"].tolist()[2:4] == [64, 512]  # neighbours go together


@pytest.mark.slow
def test_a_writer_is_held_at_the_dirty_limit_and_the_background_writes_down_to_its_own():
    with CACHE["program"](Disk(mb_per_s=40, cache_mb=100)) as one:
        assert one.run("write(a, range(9 * 64))").disk_write_bytes == 0
        assert one.run("write(a, range(40 * 64))").disk_write_bytes >= (40 - 17.5) * MB
        wait_until(lambda: one.dirty_bytes() <= 10 * MB)
        assert one.dirty_bytes() > 8 * MB
        one.run("os.fsync(a)")
        assert one.dirty_bytes() == 0 and one.counters().disk_write_bytes == 40 * MB
        one.run("write(b, range(64)); os.unlink('b')")
        assert one.dirty_bytes() == 0


@pytest.mark.slow
def test_a_full_cache_keeps_what_is_used_and_reads_the_rest():
    with CACHE["program"](Disk(mb_per_s=1000, cache_mb=8)) as one:
        one.run("hot = lambda: [os.pread(a, PAGE, n * PAGE) for n in range(64)]")
        assert one.run("hot()").disk_read_bytes == 0  # it starts warm
        scans = one.run("for n in range(3072): os.pread(b, PAGE, n % 1024 * PAGE); n % 16 or hot()")
        assert 24 * MB <= scans.disk_read_bytes <= 42 * MB
        assert one.run("hot()").disk_read_bytes == 0
