"""The pages of a student's own table."""

import random

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import innolab as lab
from lesson_tables import TYPES, insert, random_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running():
    with lab.sandbox(settings={"log_bin": False, "innodb_flush_log_at_trx_commit": 2}) as server:
        yield server


@pytest.fixture
def server(running):
    running.sql("DROP TABLE IF EXISTS t, r")
    yield running
    plt.close("all")


def keys(server, table="t"):
    leaves = lab.index_pages(server, table).query("level == 0").groupby("index", sort=False)["keys"]
    return leaves.agg(lambda own: " ".join(filter(None, own))).to_dict()


def labels(ax):
    return [text.get_text() for text in ax.texts]


def check_random_table(server, seed):
    draw = random.Random(seed)
    table = random_table(draw, [list(TYPES)[(3 * seed + n) % len(TYPES)] for n in range(3)] + draw.sample([*TYPES], 2))
    rows = [table.row(draw) for _ in range(draw.choice([5, 60, 400]))]
    server.sql(table.definition)
    with server.session() as reader:
        server.sql("BEGIN")
        for number, row in enumerate(rows):
            server.sql(insert(row, number, draw.choice([0, 700])))
        server.sql("COMMIT")
        reader.sql("START TRANSACTION WITH CONSISTENT SNAPSHOT")  # which keeps the deleted records in their pages
        server.sql("DELETE FROM r WHERE n % 7 = 3")
        found = keys(server, "r")
    assert list(found)[0] == "PRIMARY" and set(found) == set(table.indexes)
    for index in table.indexes:
        in_order = server.sql(f"SELECT n FROM r FORCE INDEX ({index}) ORDER BY {table.order(index)}").n
        typed = [", ".join(rows[n][name] for name in table.key(index)) for n in in_order]
        expected = " ".join(typed if len(table.key(index)) == 1 else [f"({key})" for key in typed])
        assert found[index] == expected, (table.definition, index)


@pytest.mark.parametrize("seed", range(10))  # which takes in every type
def test_the_leaves_hold_the_keys_as_typed_in_the_order_of_a_select(server, seed):
    check_random_table(server, seed)


@pytest.mark.parametrize(
    ("columns", "rows", "expected"),
    [
        ("a INT, b INT, KEY k (b)", "(1, NULL), (2, 5)", {"k": r"\(NULL, #\d+\) \(5, #\d+\)"}),
        ("a INT, b INT NOT NULL, KEY k (a), UNIQUE u (b)", "(1, 9), (2, 5)", {"u": "5 9", "k": r"\(1, 9\) \(2, 5\)"}),
        ("a TEXT, b INT, PRIMARY KEY (a(2)), KEY k (b)", "('élan', 1)", {"PRIMARY": "'él'", "k": r"\(1, 'él'\)"}),
        ("a CHAR(5) PRIMARY KEY, b INT, KEY k (a(1))", "('bo', 1)", {"k": r"\('b', 'bo'\)"}),
        ("a INT(4) ZEROFILL PRIMARY KEY, b INT, c INT AS (b + 1) INVISIBLE, KEY k (c)", "(7, 1)", {"k": r"\(2, 7\)"}),
    ],
)
def test_other_kinds_of_key(server, columns, rows, expected):
    server.sql(f"CREATE TABLE t ({columns})")
    server.sql(f"INSERT INTO t VALUES {rows}")
    found = pd.Series(keys(server))
    assert all(found.str.fullmatch(pattern)[index] for index, pattern in expected.items()), found


def test_a_descending_key_begins_at_plus_infinity_and_an_odd_name_is_found(server):
    server.sql("CREATE TABLE `it's-ä` (id INT, filler VARBINARY(2000), PRIMARY KEY (id DESC))")
    server.sql("INSERT INTO `it's-ä` VALUES " + ", ".join(f"({n}, REPEAT('x', 2000))" for n in range(8)))
    server.sql("ALTER TABLE `it's-ä` ADD COLUMN later INT, ALGORITHM = INSTANT")
    server.sql("INSERT INTO `it's-ä` VALUES (8, '', 1)")
    assert lab.index_pages(server, "it's-ä")["keys"][0].startswith("+∞ ")
    assert keys(server, "it's-ä") == {"PRIMARY": "8 7 6 5 4 3 2 1 0"}


@pytest.mark.parametrize(
    ("definition", "named"),
    [
        ("(id INT PRIMARY KEY, a TEXT, FULLTEXT words (a))", "index words is a FULLTEXT"),
        ("(id INT PRIMARY KEY, a POINT NOT NULL SRID 0, SPATIAL KEY places (a))", "index places is a SPATIAL"),
        ("(id INT PRIMARY KEY, KEY twice ((id * 2)))", "index twice is on an expression"),
        ("(a CHAR(3) CHARACTER SET utf16 PRIMARY KEY)", "character set utf16"),
        ("(id INT PRIMARY KEY) ROW_FORMAT=REDUNDANT", "REDUNDANT"),
        ("(id INT PRIMARY KEY) ROW_FORMAT=COMPRESSED", "COMPRESSED"),
        ("(id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2", "partitioned"),
        ("(id INT PRIMARY KEY) TABLESPACE innodb_system", "shared tablespace"),
        ("(id INT PRIMARY KEY) ENGINE=MyISAM", "MyISAM"),
        ("(a VARCHAR(9) PRIMARY KEY); ALTER TABLE t ADD b INT", "ALTER TABLE t FORCE"),
        ("(id INT PRIMARY KEY); BEGIN; INSERT INTO t VALUES (1)", "open transaction"),
        ("(id INT PRIMARY KEY); DROP TABLE t", "no InnoDB table called 't'"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(server, definition, named):
    with server.session() as student:
        for statement in f"CREATE TABLE t {definition}".split(";"):
            student.sql(statement)
        with pytest.raises(lab.LabError, match=named):
            lab.index_pages(server, "t")


def test_each_index_has_a_panel_and_a_title_of_its_own(server):
    server.sql("CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), KEY by_name (name))")
    server.sql("INSERT INTO t VALUES (1234867, '$a b$'), (2, NULL)")
    pages = lab.index_pages(server, "t")
    first, second = lab.plot_tree(pages).figure.axes
    assert labels(first) == ["page 4\n2 1234867"] and labels(second) == ["page 5\n(NULL, 2) ('$a b$', 1234867)"]
    assert second.get_title() == "The index by_name: 2 rows in 1 page, 1 level"
    assert lab.plot_tree(pages[:1]) is not lab.plot_tree(pages[1:])
    with pytest.raises(lab.LabError, match="PRIMARY, by_name"):
        lab.plot_tree(pages, plt.subplots()[1])
    with pytest.raises(lab.LabError, match="several tables or moments"):
        lab.plot_tree(pd.concat([pages, pages]))


def test_the_tree_agrees_with_the_servers_statistics_after_deletes(server):
    server.sql("CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), KEY by_name (name))")
    server.sql("INSERT INTO t VALUES " + ", ".join(f"({n}, 'x')" for n in range(20_000)))
    with server.session() as reader:
        reader.sql("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        server.sql("DELETE FROM t WHERE id < 9000")
        assert lab.index_pages(server, "t").query("level == 0")[["records", "deleted"]].sum().to_list() == [
            22000,
            18000,
        ]
    server.sql("SET GLOBAL innodb_fast_shutdown = 0")  # so that purge has freed the pages
    server.restart()
    server.sql("ANALYZE TABLE t")
    said = "SELECT index_name, stat_value FROM mysql.innodb_index_stats"
    said += " WHERE stat_name = 'n_leaf_pages' AND table_name = 't'"
    leaves = lab.index_pages(server, "t").query("level == 0").groupby("index")
    assert leaves.size().to_dict() == dict(server.sql(said).to_numpy()) and set(leaves.records.sum()) == {11_000}
