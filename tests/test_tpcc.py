import math

import pytest

import innolab as lab
from helpers import require
from innolab.servers import engines

pytestmark = pytest.mark.slow


# Clause 3.3.2 of the specification. Each query counts the warehouses or districts that break its condition.
VIOLATIONS = [
    "SELECT COUNT(*) AS n FROM warehouse WHERE w_ytd <> (SELECT SUM(d_ytd) FROM district WHERE d_w_id = w_id)",
    """SELECT COUNT(*) AS n FROM district
       WHERE d_next_o_id - 1 <> (SELECT MAX(o_id) FROM orders WHERE o_w_id = d_w_id AND o_d_id = d_id)
          OR d_next_o_id - 1 <> (SELECT MAX(no_o_id) FROM new_orders WHERE no_w_id = d_w_id AND no_d_id = d_id)""",
    """SELECT COUNT(*) AS n FROM (SELECT 1 FROM new_orders GROUP BY no_w_id, no_d_id
                                  HAVING MAX(no_o_id) - MIN(no_o_id) + 1 <> COUNT(*)) AS broken""",
    """SELECT COUNT(*) AS n FROM district
       WHERE (SELECT SUM(o_ol_cnt) FROM orders WHERE o_w_id = d_w_id AND o_d_id = d_id)
          <> (SELECT COUNT(*) FROM order_line WHERE ol_w_id = d_w_id AND ol_d_id = d_id)""",
]
SIZES = {
    "warehouse": 2,
    "district": 20,
    "customer": 60000,
    "history": 60000,
    "orders": 60000,
    "new_orders": 18000,
    "item": 100000,
    "stock": 200000,
}
MIX = {"new_order": 0.45, "payment": 0.43, "order_status": 0.04, "delivery": 0.04, "stock_level": 0.04}


def count(server, rows):
    return int(server.sql(f"SELECT COUNT(*) AS n FROM {rows}").n.item())


def violations(server):
    return [int(server.sql(query).n.item()) for query in VIOLATIONS]


def near(found, total, share):
    return abs(found - total * share) < 5 * math.sqrt(total * share * (1 - share))


@pytest.mark.parametrize("engine", ["mysql-5.5", "mysql-8.4"])
def test_consistent_after_loading_and_after_a_concurrent_run(study, engine):
    data = lab.tpcc(2)
    with lab.sandbox(engine, data) as server:
        assert violations(server) == [0, 0, 0, 0]
        assert {table: count(server, table) for table in SIZES} == SIZES
        server.sql("UPDATE district SET d_ytd = 0, d_next_o_id = 5 WHERE d_w_id = 1 AND d_id = 1")
        server.sql("DELETE FROM new_orders WHERE no_w_id = 1 AND no_d_id = 1 AND no_o_id = 2500")
        server.sql("DELETE FROM order_line LIMIT 1")
        assert violations(server) == [1, 1, 1, 1]

    def audit(server):
        tables = {
            "orders": "orders",
            "payments": "history",
            "remote_payments": "history WHERE h_c_w_id <> h_w_id",
            "remote_lines": "order_line WHERE ol_supply_w_id <> ol_w_id",
            "delivered": "orders WHERE o_carrier_id IS NOT NULL",
        }
        before = {name: count(server, rows) for name, rows in tables.items()}
        yield
        added = {name: count(server, rows) - before[name] for name, rows in tables.items()}
        return {"trials": {"violations": sum(violations(server)), **added}}

    settings = {"innodb_buffer_pool_size": "512M", "innodb_flush_log_at_trx_commit": 2, "log_bin": False}
    options = {"workload": "tpcc", "data": data, "settings": settings, "threads": 8, "seconds": 6, "repeats": 1}
    run = study.measure("run", [{"engine": engine}], probes=[audit], **options)
    trial, totals = run.trials.iloc[0], run.metrics.set_index("metric").value
    done = {name: totals[f"transactions_{name}"] for name in MIX}
    assert trial.violations == 0 and trial.errors == trial.retries
    assert all(near(done[name], sum(done.values()), share) for name, share in MIX.items())
    assert near(done["new_order"] - trial.orders, done["new_order"], 0.01) and done["new_order"] > trial.orders
    assert trial.payments == done["payment"] and near(trial.remote_payments, trial.payments, 0.15)
    assert trial.delivered == 10 * done["delivery"] and trial.remote_lines > 0
    assert trial.tpmc == pytest.approx(60 * done["new_order"] / trial.duration_s, rel=1e-4)


@pytest.mark.parametrize("engine", engines.NAMED)
def test_every_transaction_runs_on_every_engine(study, engine):
    require(engines.missing(engine))

    def draws(server):
        yield
        pairs = server.sql("SELECT draw(i_id, 1, 4) AS a, draw(i_id, 2, 4) AS b FROM item LIMIT 4000").value_counts()
        even = len(pairs) == 16 and all(near(found, 4000, 1 / 16) for found in pairs)
        return {"trials": {"violations": sum(violations(server)), "independent": even}}

    # Each script runs once before the load, and an error there ends the run.
    options = {"workload": "tpcc", "data": lab.tpcc(1), "threads": 2, "seconds": 0.5, "warmup_s": 0.05, "repeats": 1}
    trial = study.measure("run", [{"engine": engine}], probes=[draws], **options).trials.iloc[0]
    assert trial.tps > 0 and trial.errors == trial.retries and trial.violations == 0 and trial.independent
