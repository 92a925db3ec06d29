"""What a change did, what was found the same, and what was not examined."""

import pandas as pd
import pytest

import innolab as lab
from helpers import require, started
from innolab.servers import engines
from innolab.tools.database import difference
from innolab.tools.database.difference import Difference
from innolab.tools.database.replay import checking, clauses, logs, player, tape
from replaying import LIBRARY, dump, entry, own, slow_log

slow = pytest.mark.slow

MORE = """
CREATE TABLE guests (id INT AUTO_INCREMENT PRIMARY KEY, note VARCHAR(9), token CHAR(36));
INSERT INTO guests SELECT seq, 'old', MD5(seq) FROM seq_1_to_500;
CREATE TABLE stock (id INT PRIMARY KEY, code INT, grade INT, KEY code (code), KEY spare (grade, code));
INSERT INTO stock SELECT seq, seq, seq % 2 FROM seq_1_to_20000;
CREATE TABLE scores (id INT PRIMARY KEY, points INT, label VARCHAR(9));
INSERT INTO scores SELECT seq, seq % 2, 'x' FROM seq_1_to_50;
CREATE TABLE unused (id INT PRIMARY KEY, n INT);
CREATE VIEW shelves AS SELECT shelf, COUNT(*) AS n FROM books GROUP BY shelf;
"""


def by_subject(table, kind):
    return table.query("kind == @kind").set_index("subject").why.to_dict()


@slow
def test_what_varies_anyway_hides_nothing_else_and_ties_raise_no_alarm(tmp_path, monkeypatch):
    monkeypatch.setattr(player, "LEAST_LIMIT_S", 5)
    (tmp_path / "dump.sql").write_text(LIBRARY + MORE)
    entries = [
        entry("INSERT INTO guests (note, token) VALUES ('new', UUID())", examined=0),
        entry("SELECT note, token FROM guests WHERE id = 501", sent=1),
        entry("SELECT token FROM guests WHERE id = 501", sent=1),
        entry("SELECT id FROM books WHERE copies > 0 ORDER BY RAND() LIMIT 3", sent=3),
        entry("SELECT title FROM books ORDER BY RAND() LIMIT 1", sent=1, examined=17),
        entry("SELECT * FROM shelves", sent=4, examined=12),
        entry("SELECT 'CANARY', id FROM authors WHERE id = 1", sent=1),
        entry("SELECT id FROM stock IGNORE INDEX (spare) WHERE code = 7", sent=1),
        entry("SELECT id FROM stock FORCE INDEX (code) WHERE code < 3", sent=2),
        entry("SELECT id FROM scores ORDER BY points DESC LIMIT 3", sent=3, examined=50),
        entry("SELECT id FROM scores ORDER BY label LIMIT 3", sent=3, examined=50),
        *[entry("SELECT name FROM authors WHERE id = 2", sent=1)] * 30,
    ]
    (tmp_path / "new.yml").write_text(
        "SELECT note, token FROM guests WHERE id = ?: SELECT UPPER(note) AS note, token FROM guests WHERE id = ?\n"
        "SELECT id FROM books WHERE copies > ? ORDER BY RAND() LIMIT ?:\n"
        "  SELECT id FROM books WHERE copies < ? ORDER BY RAND() LIMIT ?\n"
        "SELECT ?, id FROM authors WHERE id = ?: SELECT CONCAT(?), id FROM authors WHERE id = ?\n"
        "SELECT name FROM authors WHERE id = ?: SELECT name FROM authors WHERE id = ? AND SLEEP(100000) = 0\n"
    )
    change = """UPDATE guests SET token = 'x'; ALTER TABLE stock DROP INDEX code, DROP INDEX spare;
        CREATE OR REPLACE VIEW shelves AS SELECT shelf AS rack, COUNT(*) AS n FROM books GROUP BY shelf;
        CREATE INDEX points ON scores (points); UPDATE scores SET label = 'a' WHERE id = 25;
        ALTER TABLE unused ADD needed INT NOT NULL"""
    mine = own(tmp_path, log=slow_log(tmp_path, entries), change_sql=change, rewrite=str(tmp_path / "new.yml"))
    found, gaps = mine.differences(), mine.unexamined().groupby("subject").why.sum()

    assert by_subject(found, "table") == {
        "guests": "has other values in token (in 500 of the rows that the log left alone)",
        "scores": "has other values in label",
    }
    assert by_subject(found, "rows") == {
        "SELECT note, token FROM guests WHERE id = ?": "returns other values in note",
        "SELECT id FROM books WHERE copies > ? ORDER BY RAND() LIMIT ?": (
            "returns no rows after the change, in place of 3"
        ),
        "SELECT id FROM scores ORDER BY label LIMIT ?": "returns other values in id",
    }
    assert by_subject(found, "columns") == {
        "SELECT * FROM shelves": "has its column shelf under the name rack",
        "SELECT ?, id FROM authors WHERE id = ?": "has its column number 1 under another name",
    }
    missing_key = "fails after the change: error 1176: Key '{}' doesn't exist in table 'stock'"
    assert by_subject(found, "error") == {
        "SELECT id FROM stock IGNORE INDEX (spare) WHERE code = ?": missing_key.format("spare"),
        "SELECT id FROM stock FORCE INDEX (code) WHERE code < ?": missing_key.format("code"),
        "SELECT name FROM authors WHERE id = ?": "does not end after the change: no answer within 5 s",
    }
    assert "ties broken" in gaps["SELECT id FROM scores ORDER BY points DESC LIMIT ?"]
    assert "values of token" in gaps["SELECT token FROM guests WHERE id = ?"]
    assert "values of title" in gaps["SELECT title FROM books ORDER BY RAND() LIMIT ?"]
    assert "with token" in gaps["table guests"] and "no statement that was compared uses it" in gaps["table unused"]
    assert "no statement here used it" in gaps["index stock.spare"] and "index stock.code" not in gaps
    assert "same" not in set(mine.rehearse().query("subject in @gaps.index").result)
    assert "CANARY" not in found.to_csv() + gaps.to_csv()


@slow
def test_an_upgrade_raises_no_alarm_for_a_binary_parameter_and_one_for_a_refused_table(tmp_path):
    require(engines.missing("mariadb") or engines.missing("mysql-8.4"))
    (tmp_path / "dump.sql").write_text(
        "CREATE DATABASE town;\nUSE town;\nCREATE TABLE hashes (id INT PRIMARY KEY, hash VARBINARY(4));\n"
        "CREATE TABLE rates (id INT PRIMARY KEY, code INT, KEY (code)); INSERT INTO rates VALUES (1, 1);\n"
        "CREATE TABLE fees (code INT, CONSTRAINT fee_code FOREIGN KEY (code) REFERENCES rates (code));\n"
        "LOCK TABLES fees WRITE; INSERT INTO fees VALUES (1); UNLOCK TABLES;"
    )
    entries = [entry("SELECT id FROM hashes WHERE hash = '\udcff\udcfe'", examined=0)]
    entries += [entry("SELECT code FROM fees", sent=1), entry("SELECT COUNT(*) FROM fees", sent=1)]
    both = {name: name for name in ("mariadb", "mysql-8.4")}
    mine = lab.OwnDatabase(both, dump(tmp_path), "", log=slow_log(tmp_path, entries))
    (finding,) = mine.findings(mine.differences()).query("harmful").what
    assert finding.startswith("“CREATE TABLE fees” is refused after the change: error 6125: Failed to add the foreign")
    assert "'fee_code'" in finding and "“SELECT COUNT(*) FROM fees” cannot run" in finding
    assert mine.unexamined().why.str.contains("binary value as text, which raises warning 1300").any()


@slow
def test_waiters_on_one_row_are_asked_about_together(tmp_path):
    who = range(2, 42)
    entries = [entry("BEGIN"), entry("UPDATE books SET copies = copies + 1 WHERE id = 1")]
    for connection in who:
        entries += [entry(sql, connection) for sql in ("BEGIN", "UPDATE books SET copies = copies + 1 WHERE id = 1")]
    entries += [entry("COMMIT", connection) for connection in (1, *who)]
    played = tape.record(logs.Log(slow_log(tmp_path, entries)), "town", None)
    with started("mysql-8.4", own(tmp_path, "mysql-8.4", log=slow_log(tmp_path, entries)).data) as server:
        sent = server.control.sent
        checking.play(played, server, "", len(played), None)
        questions = (server.control.sent - sent) / 2
        assert server.control.rows("SELECT copies FROM books WHERE id = 1") == [(42,)]
    assert questions < 5 * len(who)  # asking for each waiter after each commit takes over 800


@pytest.mark.parametrize(
    "sql, order_by, limit",
    [
        ("SELECT a FROM t ORDER BY b DESC LIMIT 1, 2 FOR UPDATE", "ORDER BY b DESC", "LIMIT 1, 2"),
        ("SELECT a, ROW_NUMBER() OVER (ORDER BY c) FROM (SELECT a FROM t LIMIT 9) s", "", ""),
        ("SELECT 'ORDER BY x' FROM t FORCE INDEX FOR JOIN (a) limit 3 LOCK IN SHARE MODE", "", "limit 3"),
        ("(SELECT a FROM t) UNION (SELECT b FROM u) order\nby 1", "order\nby 1", ""),
    ],
)
def test_only_the_outermost_order_and_limit_count(sql, order_by, limit):
    found = clauses.of(sql)
    assert (found.order_by, found.limit) == (order_by, limit) and sql.startswith(found.body)


def test_one_cause_is_one_finding_and_the_harmless_come_last():
    unknown = "fails after the change: error 1054: Unknown column '{}' in '{}'"
    rows = [
        Difference("work", "c", "900", "2", "examines 2 rows in place of 900"),
        Difference("plan", "c", "t: scan, about 900 rows", "t: ref on k, about 2 rows", "has the plan"),
        Difference("error", "a", "runs", "", unknown.format("t.x", "field list")),
        Difference("error", "b", "runs", "", unknown.format("x", "where clause")),
        Difference("table", "t", "", "", "has lost its column x"),
        Difference("plan", "d", "t: const on PRIMARY, about 1 rows", "t: scan, about 8 rows", "has the plan"),
        Difference("columns", "e", "id", "id, more", "has the new column more"),
        Difference("columns", "f", "id, n", "id, more, n", "has the new column more"),
    ]
    found = difference.findings(difference.table(rows))
    assert [(what[1], harmful) for what, harmful in zip(found.what, found.harmful, strict=True)] == [
        *[("a", True), ("f", True), ("d", True), ("e", False), ("c", False)]
    ]
    assert "“b” fails" in found.more.iloc[0] and "The table t has lost" in found.more.iloc[0]
    assert difference.findings(pd.DataFrame(columns=Difference._fields)).empty
