"""Scripts that take their values from a file, from a query or from a result."""

from random import Random

import pytest

import innolab as lab
from innolab.workloads import catalog

DATA = lab.sbtest(1, 10).then(
    "CREATE TABLE seen (kind CHAR(9), n BIGINT, word VARCHAR(40))",
    "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(30) UNIQUE, token BINARY(16) UNIQUE, city CHAR(9))",
    "INSERT INTO people VALUES (1, 'o''brien\\\\@example.com', NULL, 'Zoë'), (2, 'b@example.com', NULL, NULL)",
    "CREATE TABLE carts (id INT AUTO_INCREMENT PRIMARY KEY, who INT)",
    "CREATE TABLE items (cart INT, item INT, PRIMARY KEY (cart, item), FOREIGN KEY (cart) REFERENCES carts (id))",
)
BRIEF = {"data": DATA, "repeats": 1, "seconds": 0.4, "warmup_s": 0.05, "threads": 3}
BRIEF["settings"] = {"log_bin": False, "innodb_flush_log_at_trx_commit": 0}
DRIVERS = lab.grid(driver=["native", "pymysql"])


def afterwards(**queries):
    def probe(server):
        yield
        return {name: server.sql(sql) for name, sql in queries.items()}

    return [probe]


@pytest.mark.slow
def test_values_arrive_as_they_are_and_rows_stay_together(study, tmp_path):
    (tmp_path / "rows.csv").write_text('My people\n\nWord;N\n"it\'s; \\ -- :x";7\nNULL;8\n')
    (tmp_path / "file.sql").write_text(
        "\\draw n, word from rows.csv\n\\set twice 2 * :n\nINSERT INTO seen VALUES ('file', :twice, :word);"
    )
    fetch = "\\set id random(1, 2)\nSELECT id + 10 AS n, city FROM people WHERE id = :id \\gset my_\n"
    workload = [
        tmp_path / "file.sql",
        "\\draw id, email from SELECT id, email FROM people\nINSERT INTO seen VALUES ('query', :id, :email);",
        f"{fetch}INSERT INTO seen VALUES ('gset', :my_n, :my_city);",
        "SELECT email FROM people WHERE id = 1 \\gset\nINSERT INTO seen VALUES ('quotes', 0, :email);",
    ]
    run = study.measure(
        "load", DRIVERS, workload=workload, probes=afterwards(seen="SELECT DISTINCT * FROM seen"), **BRIEF
    )
    for _, seen in run.table("seen").fillna("").groupby("driver"):
        assert set(zip(seen.kind, seen.n, seen.word, strict=True)) == {
            *[("file", 14, "it's; \\ -- :x"), ("file", 16, ""), ("gset", 11, "Zoë"), ("gset", 12, "")],
            *[
                ("query", 1, "o'brien\\@example.com"),
                ("query", 2, "b@example.com"),
                ("quotes", 0, "o'brien\\@example.com"),
            ],
        }
    assert len(run.trials) == 2 and not run.trials.errors.any()


@pytest.mark.slow
def test_each_script_has_its_own_latency_errors_and_rows(study):
    workload = [
        "SELECT c FROM sbtest1 WHERE id = 1;",
        "SELECT COUNT(*) FROM sbtest1 WHERE pad <> '';\n\\sleep 20 ms\n",
        "\\set most random(0, 2)\nSELECT id FROM people WHERE id <= :most \\gset\n",
    ]
    run = study.measure("load", DRIVERS, workload=workload, **BRIEF | {"seconds": 1})
    for trial, scripts in run.table("scripts").groupby("trial_id"):
        lookup, scan, fetch = scripts.itertuples()
        assert lookup.rows_examined == 1 and 10 <= scan.rows_examined <= 13
        assert lookup.p50_ms < 20 <= scan.p50_ms and scan.mean_ms >= 20
        assert lookup.errors == scan.errors == 0 < fetch.errors == fetch.failed and fetch.transactions
        assert {"errors_1329", "errors_1172"} <= set(run.metrics.query(f"trial_id == {trial}").metric)


@pytest.mark.slow
def test_fresh_inserts_never_collide_and_keep_their_references(study, tmp_path):
    (tmp_path / "log.values").write_text(f"id\temail\ttoken\tcart\n1\t'b@example.com'\t'{'a' * 32}'\t999\n")
    (tmp_path / "join.sql").write_text(
        "\\draw id, email, token, cart from log.values\n\\fresh\nBEGIN;\n"
        "INSERT INTO people VALUES (:id, :email, UNHEX(:token), 'x');\nINSERT INTO carts (who) VALUES (:id);\n"
        "INSERT INTO items (cart, item) VALUES (:cart, 1), (:cart, 2);\nCOMMIT;"
    )
    joined = "SELECT COUNT(*) AS n FROM people p JOIN carts c ON who = p.id JOIN items ON cart = c.id"
    probes = afterwards(joined=joined + " WHERE email LIKE 'b@example.com_%'")
    run = study.measure("load", DRIVERS, workload=tmp_path / "join.sql", probes=probes, **BRIEF)
    assert len(run.trials) == 2 and not run.trials.errors.any()
    assert (run.table("joined").n >= 2 * run.trials.tps * run.trials.duration_s).all()


@pytest.mark.slow
def test_serials_differ_among_all_who_share_a_server(study):
    insert = "INSERT INTO people (id) VALUES (:serial + 10);"
    arms = lab.grid(driver=["native", "pymysql", "sysbench"])
    run = study.measure("load", arms, workload=insert, beside=(insert, 2), slice_s=0.1, **BRIEF)
    assert len(run.trials) >= 2 and not run.trials.errors.any() and run.failed.empty


@pytest.mark.slow
def test_an_arm_that_completes_nothing_fails_alone_where_that_is_tolerated(study):
    arms = lab.grid(workload=["SELECT 1;", "INSERT INTO people (id) VALUES (1);"])
    run = study.measure("load", arms, slice_s=0.1, tolerant=True, **BRIEF)
    assert run.trials.workload.item() == "SELECT 1;" and "1062" in run.failed.reason.item()


@pytest.mark.slow
def test_an_error_does_not_quote_the_values(study):
    script = "\\draw email from SELECT email FROM people\nINSERT INTO seen (n) VALUES (:email);"
    with pytest.raises(lab.LabError, match="line 2: .*1366") as caught:
        study.measure("load", [{}], workload=script, **BRIEF)
    assert "example.com" not in str(caught.value)


@pytest.mark.parametrize("saved", ["a,b\n1,x y\n", "B;A\r\n\r\nx y;1\r\n", "\ufefftitle\na\tb\t\n1\tx y\t\n"])
def test_a_table_of_values_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "v.csv").write_bytes(saved.encode())
    (tmp_path / "s.sql").write_text("\\draw a, b from v.csv\nSELECT :a, :b;")
    assert catalog.scripts(tmp_path / "s.sql", {})[0].render(Random(1))[0][1] == "SELECT '1', 'x y'"


@pytest.mark.parametrize(
    ("script", "values", "words"),
    [
        ("\\draw a from none.csv\nSELECT :a;", "", "line 1: Cannot read .*none.csv"),
        ("\\draw b from v.values\nSELECT :b;", "a\n1\n", "no header row with b"),
        ("\\draw a from v.values\nSELECT :a;", "a\n1\n1; DROP TABLE t\n", "row 3, has a cell that is no SQL literal"),
        ("\\draw a from v.values\nSELECT :a;", "a\n", "has 0 rows"),
        ("SELECT COUNT(*) FROM t \\gset", "", "a name for each column"),
    ],
)
def test_a_mistake_is_named(tmp_path, script, values, words):
    (tmp_path / "v.values").write_text(values)
    (tmp_path / "s.sql").write_text(script)
    with pytest.raises(lab.LabError, match=words):
        catalog.scripts(tmp_path / "s.sql", {})
