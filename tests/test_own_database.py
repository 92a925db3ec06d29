"""No verdict on a change that did not happen, and no value of the user's in what is stored."""

import pytest

import innolab as lab
from helpers import BRIEF, require, started
from innolab.host import machine
from innolab.servers import engines
from innolab.tools.database.querylog.convert import convert

pytestmark = pytest.mark.slow

DATA = """
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, s INT, pad CHAR(100), KEY (a), KEY (b), KEY (s));
INSERT INTO t SELECT seq, seq % 50, seq * 7919 % 20011, 1, 'x' FROM seq_1_to_20000;
CREATE TABLE lumpy (id INT PRIMARY KEY, k INT, pad CHAR(200), KEY (k, pad));
INSERT INTO lumpy SELECT seq, IF(seq % 2000 < 1000, seq DIV 2000, seq), 'x' FROM seq_1_to_20000;
CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(20), UNIQUE (name), nick VARCHAR(20));
INSERT INTO people VALUES (1, 'CANARY', 'CANARY'), (2, 'b', 'CANARY');
CREATE TRIGGER guard BEFORE DELETE ON people FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'CANARY owes';
"""


@pytest.fixture
def mine(tmp_path):
    require(engines.missing("mariadb"))
    (tmp_path / "data.sql").write_text(DATA)

    def made(workload="SELECT 1;", change="", settings=None, my_cnf="[mysqld]\ninnodb_log_file_size = 16M\n"):
        (tmp_path / "change.sql").write_text(change)
        dump, changes = [str(tmp_path / "data.sql")], [str(tmp_path / "change.sql")] if change else []
        return lab.OwnDatabase({"mariadb": "mariadb"}, dump, workload, my_cnf, "", changes, settings or {})

    return made


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "no change to try"),
        ({"change": "DO 1;\nSET GLOBAL innodb_flush_log_at_trx_commit = 2;"}, "line 2: SET GLOBAL .*change_settings"),
        ({"change": "SET sort_buffer_size = 99999, @@global.sync_binlog = 1;"}, "line 1: SET GLOBAL"),
        (
            {"change": "SET sql_mode = '';\nCREATE INDEX IF NOT EXISTS a ON t (a, b);\nDELETE FROM t WHERE id = 0;"},
            "alters no definition and no row",
        ),
        ({"settings": {"innodb_read_io_threads": 999}}, "did not take innodb_read_io_threads=999: it runs with 64"),
        ({"settings": {"innodb_flush_log_at_trx_commit": 1}}, "changes nothing"),
    ],
)
def test_a_change_that_takes_no_effect_is_refused(mine, given, words):
    with pytest.raises(lab.LabError, match=words):
        mine(**given).build()


def test_a_change_from_a_value_that_was_reduced_is_refused(mine, monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2**30)
    own = mine(settings={"innodb_buffer_pool_size": "256M"}, my_cnf="[mysqld]\ninnodb_buffer_pool_size = 16G\n")
    with pytest.raises(lab.LabError, match="the side without it was reduced to 512M from 16G"):
        own.report()


def test_a_failing_change_quotes_no_value(mine):
    with pytest.raises(lab.LabError, match="line 1: .*1062: Duplicate entry '…' for key 'nick'"):
        mine(change="ALTER TABLE people ADD UNIQUE (nick);").report()


def test_each_script_fails_alone_with_its_own_error_and_no_value(mine):
    workload = [
        "SELECT pad FROM t WHERE a = 7 AND b BETWEEN 100 AND 900;",  # whose plan has a rowid filter
        "INSERT INTO people (id, name) VALUES (3, 'CANARY');",
        "DELETE FROM people;",
        "\\draw id from SELECT id FROM nowhere\nSELECT :id;",
        "SET sql_mode = 'ANSI_QUOTES';\nSELECT \"CANARY\";",
    ]
    table = mine(workload).rehearse().groupby("script").last()
    assert table.error.str.extract(r"error (\d+)")[0].fillna("").tolist() == ["", "1062", "1644", "1146", "1054"]
    assert "ref|filter" in table.plan_before.iloc[0] and "CANARY" not in table.to_csv()


def test_a_failing_script_leaves_the_other_arms_measured_and_skewed_rows_count(mine, study):
    skewed = "\\draw s from SELECT seq FROM seq_0_to_4\nSELECT COUNT(*) FROM t WHERE s = :s;"
    arms = lab.grid(workload=[skewed, "DELETE FROM people;", "SELECT nothing;"])
    run = study.measure("load", arms, slice_s=0.1, tolerant=True, **BRIEF | mine().options)
    assert sorted(run.failed.reason.str.extract(r"error (\d+)")[0]) == ["1054", "1644"]
    assert "CANARY" not in run.failed.to_csv()
    assert run.table("scripts").rows_examined.item() == pytest.approx(4000, rel=0.3)


def test_both_sides_have_the_same_statistics_for_what_the_change_leaves_alone(mine):
    options, seen = mine(change="CREATE INDEX nick ON people (nick);").options, []
    for side in ({"side": "before"}, {"side": "after"}):
        with started("mariadb", options["data"](side), options["settings"](side)) as server:
            query = "SELECT stat_value FROM mysql.innodb_index_stats WHERE table_name = 'lumpy' AND index_name = 'k'"
            seen += server.control.rows(f"{query} AND stat_name = 'n_diff_pfx01'")
            seen += server.control.rows("SELECT COUNT(DISTINCT k) FROM lumpy")
    assert len(seen) == 4 and len(set(seen)) == 1


def test_scripts_that_do_other_work_than_the_log_are_not_faithful(mine, tmp_path):
    sent = [
        *(f"UPDATE t SET b = {n} WHERE id = {n}" for n in range(1, 41)),
        *(f"UPDATE t SET s = 2 WHERE id = {n} AND s = 1" for n in range(1, 41)),  # only once for each row
        *(f"SELECT id FROM t WHERE id <= {n * n}" for n in range(1, 41)),
        *(
            "SELECT CONVERT_TZ(NOW(), 'UTC', 'Asia/Tokyo') FROM people WHERE id = 1 AND @@sql_mode = ''"
            for _ in "12345"
        ),
        "INSERT INTO lumpy VALUES (0, 0, 'CANARY')",
        "DELETE FROM lumpy WHERE id = 5",
        "SELECT k FROM lumpy WHERE id = 0",  # which the dump lacks
    ]
    with started("mariadb", mine().data, {"long_query_time": 0}) as server, server.connect() as session:
        server.control.rows(f"SET GLOBAL slow_query_log_file = '{tmp_path}/slow.log', GLOBAL slow_query_log = 1")
        for sql in ("SET slow_query_log = 1", "SET sql_mode = ''", *sent):
            session.rows(sql)
        session.rows("SET slow_query_log = 0")  # a statement is logged after its reply, but before the next one runs
    convert([tmp_path / "slow.log"], tmp_path / "load")
    own = mine(str(tmp_path / "load"))
    rehearsal = own.rehearse()
    table = own.fidelity().set_index("script").rename(dict(zip(rehearsal.script, rehearsal.name, strict=True)))
    assert own.from_log and "CANARY" not in table.to_csv() and len(table) == 7
    assert table.why[~table.faithful].to_dict() == {
        "UPDATE t SET s = ? WHERE id = ? AND s = ?": "it changes 0 rows, where the log has 1",
        "DELETE FROM lumpy WHERE id = ?": "it changes 0 rows, where the log has 1",
        "SELECT k FROM lumpy WHERE id = ?": "it finds nothing, where the application found rows",
    }
    assert table.rows_changed["UPDATE t SET b = ? WHERE id = ?"] > 0.8
