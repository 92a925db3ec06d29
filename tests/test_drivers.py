import os
import re
import threading
import time

import pandas as pd
import psutil
import pytest

import innolab as lab
from helpers import BRIEF, require, status_deltas
from innolab.load import sysbench

pytestmark = pytest.mark.slow


DRIVERS = ["native", "sysbench", "pymysql"]


@pytest.fixture(params=DRIVERS)
def driver(request):
    require(request.param == "sysbench" and sysbench.missing())
    return request.param


def test_query_counts_and_transports_match_the_servers_own(study, driver):
    def watch(server):
        server.sql("TRUNCATE performance_schema.events_statements_summary_by_user_by_event_name")
        yield
        by_user = server.sql(
            "SELECT DISTINCT user AS user FROM performance_schema.events_statements_summary_by_user_by_event_name "
            "WHERE user LIKE 'lab%' AND event_name IN ('statement/sql/select', 'statement/com/Execute') AND count_star"
        )
        kinds = server.sql(
            "SELECT DISTINCT connection_type AS kind FROM performance_schema.threads WHERE processlist_user LIKE 'lab%'"
        )
        return {"trials": {"accounts": " ".join(by_user.user), "kinds": " ".join(kinds.kind)}}

    arms = lab.grid(transport=["socket", "tcp", "tls"], prepared=[True] if driver == "pymysql" else [True, False])
    probes = [status_deltas("Com_select", "Com_stmt_execute", "Ssl_finished_accepts"), watch]
    arms = [{"transport": arm["transport"], "asked": arm["prepared"]} for arm in arms]
    trials = study.measure(
        "count", arms, driver=driver, prepared=lambda arm: arm["asked"], probes=probes, **BRIEF
    ).trials
    assert set(trials.transport) == ({"socket", "tcp", "tls"} if driver == "pymysql" else {"socket", "tcp"})
    for trial in trials.itertuples():
        assert trial.Com_select == trial.queries > 0
        assert trial.Com_stmt_execute == (trial.queries if trial.prepared else 0)
        assert trial.accounts == f"lab_{trial.transport}"
        assert trial.Ssl_finished_accepts == 0
        if driver != "sysbench":  # which has disconnected by then
            assert trial.kinds == {"socket": "Socket", "tcp": "TCP/IP", "tls": "SSL/TLS"}[trial.transport]


@pytest.mark.parametrize("workload", ["oltp_read_only", "oltp_read_write"])
def test_oltp_scripts_match_sysbenchs_own(study, workload):
    require(sysbench.missing())

    def digests(server):
        server.sql("TRUNCATE performance_schema.events_statements_summary_by_digest")
        yield
        table = "performance_schema.events_statements_summary_by_digest"
        query = f"SELECT digest_text AS statement, count_star AS n FROM {table}"
        return {"digests": server.sql(f"{query} WHERE digest_text RLIKE 'sbtest|^BEGIN|^COMMIT'")}

    arms = lab.grid(driver=["native", "sysbench"], threads=1)
    run = study.measure("oltp", arms, workload=workload, prepared=False, probes=[digests], **BRIEF)
    counts = run.table("digests")
    counts["statement"] = counts.statement.map(lambda text: re.sub(r"sbtest\d", "sbtest", text))
    counts = counts.pivot_table("n", "statement", "driver", aggfunc="sum")
    # A digest is counted after its reply, so the COMMIT before either end of the probe can fall on the wrong side.
    assert (counts.loc["COMMIT"] - counts.loc["BEGIN"]).abs().max() <= 1
    per_transaction = counts.drop("COMMIT") / counts.loc["BEGIN"]
    assert per_transaction["native"].to_dict() == per_transaction["sysbench"].to_dict()
    assert per_transaction["native"].sum() == {"oltp_read_only": 15, "oltp_read_write": 19}[workload]


def test_every_driver_draws_the_same_kinds_of_values(study, driver):
    script = """
        \\set a random(-3, 3)
        \\set z random_zipfian(1, 50, 1.0)
        \\set mixed ((:a * 7) / 2) % 5 + (:z | 4294967360)
        \\set s random_string('##-@@')
        INSERT INTO drawn VALUES (:a, :z, :mixed, :s, :client_id, ':a;');
    """
    data = BRIEF["data"].then("CREATE TABLE drawn (a INT, z INT, mixed BIGINT, s TEXT, client INT, quoted TEXT)")

    def read(server):
        yield
        return {
            "drawn": server.sql(
                "SELECT *, ((a * 7) DIV 2) % 5 + CAST(z | 4294967360 AS SIGNED) AS expected FROM drawn LIMIT 3000"
            )
        }

    options = BRIEF | {"data": data, "seconds": 1, "settings": {"innodb_flush_log_at_trx_commit": 0, "log_bin": False}}
    drawn = study.measure("draw", [{"driver": driver}], workload=script, threads=2, probes=[read], **options).table(
        "drawn"
    )
    assert set(drawn.a) == set(range(-3, 4)) and set(drawn.client) == {0, 1} and set(drawn.quoted) == {":a;"}
    assert (drawn.mixed == drawn.expected).all()
    assert drawn.s.str.fullmatch(r"\d\d-[a-z][a-z]").all() and drawn.s.nunique() > len(drawn) / 2
    assert drawn.z.between(1, 50).all() and (drawn.z == 1).mean() == pytest.approx(0.222, abs=0.06)  # 1 / H(50)


@pytest.mark.parametrize("driver", ["native", "pymysql"])
def test_errors_are_counted_by_code_and_deadlocks_are_retried(study, driver):
    crossing = """
        \\set a random(1, 2)
        \\set b 3 - :a
        BEGIN; UPDATE sbtest1 SET k = k + 1 WHERE id = :a; UPDATE sbtest1 SET k = k + 1 WHERE id = :b; COMMIT;
    """
    workload = {crossing: 3, "INSERT INTO sbtest2 (id) VALUES (1);": 1}
    probes = [status_deltas("Com_commit", "Com_insert")]
    run = study.measure(
        "errors", [{"driver": driver}], workload=workload, threads=4, probes=probes, **BRIEF | {"seconds": 1}
    )
    (trial,), totals = run.trials.itertuples(), run.metrics.set_index("metric").value
    assert totals["errors_1062"] == trial.Com_insert > 0
    assert totals["errors_1213"] == trial.retries > 0
    assert totals["transactions_script_1"] == trial.Com_commit == run.latency["count"].sum()


@pytest.mark.parametrize("driver", ["native", "pymysql"])
def test_a_fixed_rate_counts_the_queue(study, driver):
    # One connection is offered 100 statements a second, and each takes 20 ms, so the queue only grows.
    options = BRIEF | {"seconds": 1, "workload": "SELECT SLEEP(0.02);", "threads": 1, "driver": driver}
    run = study.measure("rate", lab.grid(rate=[100]), **options)
    assert run.latency["count"].sum() + run.trials.backlog[0] == 100
    assert run.trials.p95_ms[0] > 500


def test_a_sleep_holds_the_transaction_open_in_the_client(study, driver):
    script = (
        "\\set pause random(40, 60)\nBEGIN; SELECT c FROM sbtest1 WHERE id = 1;\n\\sleep :pause ms\nCOMMIT;\n\\sleep 0"
    )
    probes = [status_deltas("Com_select", "Com_commit")]
    run = study.measure("sleep", [{}], driver=driver, workload=script, threads=20, probes=probes, **BRIEF)
    (trial,) = run.trials.itertuples()
    assert run.latency.upper_ms.min() >= 40 and trial.tps <= 20 / 0.04
    assert trial.queries == 3 * trial.Com_select == 3 * trial.Com_commit > 0


@pytest.mark.parametrize("driver", ["native", "pymysql"])
def test_thinking_slows_the_users_and_is_no_part_of_the_latency(study, driver):
    options = BRIEF | {"driver": driver, "threads": 4, "seconds": 2}
    (trial,) = study.measure("think", [{}], think_ms=500, **options).trials.itertuples()
    assert 4 <= trial.queries <= 16 and trial.p50_ms < 500
    with pytest.raises(lab.LabError, match="closed loop"):
        study.measure("both", [{}], think_ms=5, rate=100, **options)


WAYS_TO_WAIT = [{"io": io, "threads": n, "processes": 1} for io, n in [("io_uring", 1), ("io_uring", 3), ("epoll", 3)]]


def each_apart(study, arms, **options):
    """The arms of one experiment would all wait in the same way."""
    return pd.concat(study.measure(f"way {n}", [arm], **options).trials for n, arm in enumerate(arms))


def test_native_reads_huge_rows_and_several_result_sets(study):
    procedure = "CREATE PROCEDURE two_results() BEGIN SELECT REPEAT('x', 17000000); SELECT 1, NULL; END"
    options = BRIEF | {"data": BRIEF["data"].then(procedure), "workload": "CALL two_results();"}
    trials = each_apart(study, WAYS_TO_WAIT, probes=[status_deltas("Com_call_procedure")], **options)
    assert len(trials) == len(WAYS_TO_WAIT)
    for trial in trials.itertuples():
        assert trial.queries == trial.Com_call_procedure > 0 and trial.errors == 0


def test_native_sends_a_statement_that_is_larger_than_the_sockets_buffer(study):
    options = BRIEF | {"workload": f"SELECT LENGTH('{'x' * 1_000_000}');", "prepared": False}
    trials = each_apart(study, WAYS_TO_WAIT, probes=[status_deltas("Com_select")], **options)
    assert len(trials) == len(WAYS_TO_WAIT) and list(trials.threads[trials.io == "blocking"]) == [1]
    for trial in trials.itertuples():
        assert trial.queries == trial.Com_select > 0 and trial.errors == 0


def test_native_keeps_every_connection_in_the_server_and_yields_to_it_only_in_batches(study):
    def watch(server):
        (driver,) = (child for child in psutil.Process().children() if child.name().startswith("driver"))
        asleep = "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User sleep'"
        counts, over = [], threading.Event()

        def look():
            while not over.is_set():
                counts.append(server.sql(asleep).iloc[0, 0])
                time.sleep(0.02)

        (thread := threading.Thread(target=look)).start()
        yield
        over.set()
        thread.join()
        yields = os.sched_getscheduler(driver.pid) == os.SCHED_BATCH
        return {"trials": {"at_once": max(counts), "yields": yields}}

    arms = [arm | {"batch": False} for arm in WAYS_TO_WAIT] + [WAYS_TO_WAIT[1] | {"batch": True}]
    options = BRIEF | {"workload": "SELECT SLEEP(0.3);", "seconds": 0.7, "paired": False}
    trials = each_apart(study, arms, probes=[watch], **options)
    assert len(trials) == len(arms)
    for trial in trials.itertuples():
        assert trial.at_once == trial.threads and trial.yields == trial.batch


def test_native_does_not_make_a_quick_connection_wait_for_the_replies_of_slow_ones(study):
    hidden = "CREATE FUNCTION IF NOT EXISTS nap() RETURNS INT NO SQL RETURN SLEEP(0.3)"  # so that it passes for a read
    options = BRIEF | {"workload": "SELECT IF(:client_id, nap(), 0);", "session": [hidden], "seconds": 0.5}
    options |= {"threads": 8 * os.cpu_count() + 8, "paired": False, "settings": {"log_bin": False}}
    trials = study.measure("mixed", lab.grid(processes=1, batch=[False, True]), **options).trials.set_index("batch")
    assert trials.reply_batch[True] > trials.reply_batch[False] == 2
    longest_wait_ms = 4
    assert trials.p50_ms[False] < longest_wait_ms <= trials.p50_ms[True]


def test_native_holds_4096_connections_in_little_memory(study):
    options = BRIEF | {"prepared": False, "processes": 2, "probes": [status_deltas("Com_select")]}
    trial = study.measure("many", lab.grid(threads=4096), **options).trials.iloc[0]
    assert trial.server_threads > 4096 and trial.queries == trial.Com_select
    assert trial.client_rss_mb < 100
