"""A change under the load: its algorithm, the wait of a write, and whether the server says that it blocks writes."""

import pytest

import innolab as lab
from helpers import require, started
from innolab.servers import engines
from innolab.tools.database import blocking, building
from innolab.tools.database.replay import sources
from innolab.tools.database.replay.replay import Replay
from replaying import entry, slow_log

pytestmark = pytest.mark.slow

ROWS = ", ".join(f"({n}, 'title {n}', {n}, 1)" for n in range(1, 9))
DATA = f"""
CREATE TABLE books (id INT PRIMARY KEY, title VARCHAR(20), shelf INT, copies INT, KEY shelf (shelf));
INSERT INTO books VALUES {ROWS};
CREATE TABLE old (id INT PRIMARY KEY, title VARCHAR(20), shelf INT, copies INT) ENGINE=MyISAM;
INSERT INTO old VALUES {ROWS};
CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2;
INSERT INTO parts VALUES (1), (2), (3);
CREATE TABLE lent (id INT PRIMARY KEY) SELECT id FROM books;
CREATE TABLE other (id INT PRIMARY KEY, n INT);
INSERT INTO other VALUES (1, 0);
"""
ENGINES = ["mysql-8.4", "mariadb", "mysql-5.7", "mysql-5.5"]
# A statement, and its algorithm on each of those. With ! it blocks writes, and with ? the server cannot say.
CASES = [
    ("ALTER TABLE books ADD note INT", "INSTANT", "INSTANT", "INPLACE", "COPY!"),
    ("ALTER TABLE books ADD INDEX c (copies), LOCK=NONE", "INPLACE", "NOCOPY", "INPLACE", None),
    ("ALTER TABLE books ADD more INT, LOCK=NONE", "INSTANT", "INSTANT", "INPLACE", None),
    ("ALTER TABLE books ADD INDEX d (copies, id), ALGORITHM=DEFAULT", "INPLACE", "NOCOPY", "INPLACE", None),
    ("ALTER TABLE books MODIFY copies BIGINT, algorithm default, lock default", "COPY!", "COPY!", "COPY!", None),
    ("ALTER TABLE books ALGORITHM=INPLACE, ADD INDEX e (note), ALGORITHM=COPY", "COPY!", "COPY!", "COPY!", None),
    ("ALTER TABLE books ADD INDEX f (note, id), LOCK=SHARED", "INPLACE!", "NOCOPY!", "INPLACE!", None),
    ("ALTER TABLE`books`ADD INDEX g (note, shelf) COMMENT 'ALGORITHM=COPY'", "INPLACE", "NOCOPY", "INPLACE", "!"),
    ("CREATE INDEX t ON books (title)", "INPLACE", "NOCOPY", "INPLACE", "!"),
    ("CREATE INDEX u ON books (title, id) LOCK=NONE ALGORITHM=DEFAULT", "INPLACE", "NOCOPY", "INPLACE", None),
    ("DROP INDEX t ON books", "INPLACE", "NOCOPY", "INPLACE", ""),
    ("ALTER TABLE books MODIFY shelf BIGINT", "COPY!", "COPY!", "COPY!", "COPY!"),
    ("OPTIMIZE TABLE books", "INPLACE", "INPLACE", "INPLACE", "COPY!"),
    ("CREATE FULLTEXT INDEX words ON books (title)", "INPLACE!", "INPLACE!", "INPLACE!", None),
    ("OPTIMIZE TABLE books", "COPY!", "INPLACE!", "COPY!", "COPY!"),
    ("ALTER TABLE other RENAME TO another", "INSTANT", "INSTANT", "INPLACE", ""),
    ("ALTER TABLE another PARTITION BY HASH (id) PARTITIONS 2", "COPY!", "COPY!", "COPY!", "COPY!"),
    ("ALTER TABLE parts ADD PARTITION PARTITIONS 1", "INPLACE!", "COPY!", "?", "COPY!"),
    ("ALTER TABLE old ADD INDEX (shelf)", "COPY!", "COPY!", "COPY!", "COPY!"),
    ("ALTER TABLE old ALTER copies SET DEFAULT 2", "INSTANT", "INSTANT", "INPLACE", ""),
    ("OPTIMIZE TABLE old", *["!"] * 4),
    ("UPDATE old SET copies = 5 WHERE id = 1", *[""] * 4),
    ("UPDATE old SET copies = 6 WHERE title = 'title 8'", *["!"] * 4),
    ("INSERT INTO old (id) VALUES (11), (12), (13), (14), (15), (16), (17), (18), (19)", *[""] * 4),
    ("UPDATE books SET copies = 5 WHERE id = 1", *[""] * 4),
    ("UPDATE books SET copies = 6 WHERE shelf = 2", *[""] * 4),
    ("INSERT INTO books (id) VALUES (11), (12), (13), (14), (15), (16), (17), (18), (19)", *[""] * 4),
    ("UPDATE books SET copies = 7", *["!"] * 4),
    ("DELETE FROM books WHERE copies + 0 = 99", *["!"] * 4),
    ("CREATE TABLE copied LIKE parts", *[""] * 4),
    ("INSERT INTO copied SELECT id FROM books", *["!"] * 4),
    ("CREATE TABLE loans (book INT, FOREIGN KEY (book) REFERENCES lent (id)) ENGINE=InnoDB", *[""] * 4),
    ("INSERT INTO loans VALUES (1)", *[""] * 4),
    ("INSERT INTO loans VALUES (2), (3), (4), (5), (6)", *[""] * 4),
    ("CREATE TABLE made SELECT id FROM books", *["?"] * 4),
    ("CREATE VIEW shelves AS SELECT shelf FROM books", *[""] * 4),
    ("CREATE PROCEDURE backfill() UPDATE books SET copies = 8", *[""] * 4),
    ("CALL backfill()", *["?"] * 4),
    ("DROP TABLE made", *[""] * 4),
]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_server_says_which_statements_block_writes_even_to_a_tiny_table(engine):
    cases = [(sql, wanted) for sql, *each in CASES if (wanted := each[ENGINES.index(engine)]) is not None]
    seen = []
    with started(engine) as server, server.connect() as session:
        for sql in DATA.split(";")[:-1]:
            session.rows(sql)
        for sql, _ in cases:
            verdict = blocking.run(session, sql, blocking.storage_engines(session), locked=False)
            seen.append((sql, verdict.algorithm + "!" * bool(verdict.blocks) + "?" * bool(verdict.unknown)))
    assert seen == cases


def built(folder, entries, change):
    require(engines.missing("mariadb"))
    data = lab.sql_data(DATA)
    source = sources.OfLog(slow_log(folder, entries), "town", None)
    log = Replay(source, "", lambda *_, **__: started("mariadb", data), False, True)
    with started("mariadb", data) as server:
        return building.under_load(server, lab.sql_data(change), log)


def test_every_statement_gets_a_wait_though_the_log_has_ended_and_never_wrote_there(tmp_path):
    change = """
    CREATE INDEX t ON books (title);
    ALTER TABLE books MODIFY copies BIGINT;
    UPDATE books SET copies = 2 + SLEEP(0.1);
    LOCK TABLES old WRITE;
    DO SLEEP(0.8);
    UNLOCK TABLES;
    BEGIN;
    UPDATE other SET n = 1 WHERE id = 1;
    ROLLBACK;
    ALTER TABLE other ADD CHECK (n = 0);
    ALTER TABLE parts ADD CHECK (id < 9);
    CHECK TABLE parts;"""
    result = built(tmp_path, [entry("SELECT 1", at=-86400), entry("INSERT INTO parts VALUES (9)")], change)
    table = result.table
    assert list(table.columns) == building.COLUMNS and table[["longest_wait_s", "usual_wait_s"]].notna().all(axis=None)
    assert list(table.algorithm[:2]) == ["NOCOPY", "COPY"] and table.grew_mb[0] > 0
    assert table.longest_wait_s[2] > 0.3 and table.longest_wait_s[3] > 0.3
    assert [(one.subject, one.why.split(";")[0]) for one in result.differences if one.kind == "blocking"] == [
        ("ALTER TABLE books MODIFY copies BIGINT", "blocks writes to books while it copies the table"),
        ("UPDATE books SET copies = ? + SLEEP(?)", "blocks writes to books with 9 row locks until it commits"),
        ("LOCK TABLES old WRITE", "blocks writes to old until the tables are unlocked"),
        ("ALTER TABLE other ADD CHECK (n = ?)", "blocks writes to other while it copies the table"),  # rolled back
    ]
    fails, unknown = result.unexamined
    assert "id < ?" in fails[0] and fails[1] == "it fails under the load"
    assert [one.after[:10] for one in result.differences if one.kind == "error"] == ["error 4025"]
    assert unknown[0] == "whether CHECK TABLE parts blocks writes"


def test_an_online_change_blocks_writes_while_it_waits_for_an_open_transaction(tmp_path):
    entries = [entry("BEGIN"), entry("SELECT 1 FROM books WHERE id = 1", at=0.01)]
    entries += [entry("UPDATE other SET n = n + 1 WHERE id = 1", connection=2, at=n / 10) for n in range(1, 40)]
    change = "ALTER TABLE books ADD note INT; UPDATE other SET n = SLEEP(2.1) WHERE id = 1"
    result = built(tmp_path, [*entries, entry("COMMIT", at=4)], change)
    assert [one.why.split(";")[0] for one in result.differences] == [
        "blocks writes to books while it waits for an open transaction of the log",
        "blocks writes to other with 1 row lock until it commits",
    ]
    assert result.table.algorithm[0] == "INSTANT" and result.table.longest_wait_s.min() > 1


def test_a_change_that_is_skipped_alters_nothing_whatever_the_lab_adds_to_it(tmp_path):
    with pytest.raises(lab.LabError, match="alters no definition and no row"):
        built(tmp_path, [entry("SELECT 1")], "ALTER TABLE books ADD INDEX IF NOT EXISTS shelf (shelf), LOCK=NONE")
