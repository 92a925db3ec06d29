"""No value of a user's database gets through the gate."""

from random import Random

import pytest

from innolab.database import gate


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        (
            "SELECT a1, t.b FROM `my t` WHERE c = 'it''s' AND d=-1.5e-3",
            "SELECT a1, t.b FROM `my t` WHERE c = ? AND d=?",
        ),
        ("SELECT x'AB', 0xAB, _utf8 \"x\", .5, a-1 # note\n/* who */ -- why", "SELECT ?, ?, ?, ?, a-?"),
        ("SELECT 1 FROM t WHERE a IN (1, 'b', NULL) AND b IS NULL", "SELECT ? FROM t WHERE a IN (?) AND b IS NULL"),
        ("INSERT INTO t VALUES (1, NOW()), (2, NOW()),(3, NOW())", "INSERT INTO t VALUES (?, NOW()), …"),
        ("/*!40101 SET NAMES utf8, @a = 'b' */", "SET NAMES utf8, @a = ?"),
        (r"SELECT 'a\\', 'b\"' FROM t", "SELECT ?, ? FROM t"),
        (r"SELECT 'C:\', 'secret' FROM t", "SELECT …"),
        ("ALTER TABLE t ADD a DECIMAL(8, 2) DEFAULT 5", "ALTER TABLE t ADD a DECIMAL(8, 2) DEFAULT ?"),
        ("SELECT 'cut off", "SELECT …"),
        ("SELECT 1 /* cut off", "SELECT ? …"),
    ],
)
def test_a_statement_keeps_its_words_and_loses_its_values(sql, shown):
    assert gate.statement(sql) == shown


def test_no_value_passes_in_any_sql_mode_wherever_the_text_is_cut():
    random, pieces = Random(1), ["Z", "Z", " Z ", "\\", "'", '"', "`", "*/", "/*", "#", "-- ", "\n"]

    def literal(escapes):
        quote, text = random.choice("'\""), "".join(random.choices(pieces, k=random.randrange(6)))
        if escapes:
            return quote + text.replace("\\", "\\\\").replace(quote, random.choice(["\\", quote]) + quote) + quote
        return quote + text.replace(quote, quote * 2) + quote

    for number in range(3000):
        form = random.choice(["SELECT {}, `a`, {} /* Z's */, {}", "SELECT /*!50000 {}, */ {} -- Z\n, {}"])
        sql = form.format(*(literal(number % 2) for _ in range(3)))
        assert "Z" not in gate.statement(sql) + gate.statement(sql[: random.randrange(len(sql))]), sql


@pytest.mark.parametrize(
    ("code", "message", "sql", "shown"),
    [
        (1054, "Unknown column 't.stok' in 'field list'", "DO 'a', t.stok", "Unknown column 't.stok' in 'field list'"),
        (1054, "Unknown column 'Ann' in 'where clause'", 'DO "Ann"', "Unknown column '…' in 'where clause'"),
        (1054, "Ann owes 500", "", "bad field error"),
        (1644, "Table 'Ann' doesn't exist", "", "raised by SIGNAL in a trigger or a routine"),
        (1062, "Duplicate entry 'O'Ann' for key 't.name'", "", "Duplicate entry '…' for key 't.name'"),
        (1062, "Duplicate entry 'Ann", "", "dup entry"),
        (1064, "You have an error in your SQL syntax; see near 'rank = 'Ann''", "DO rank = 'Ann'",
         "You have an error in your SQL syntax near 'rank …'"),
        (30001, "Ann", "", "its text is withheld, since it may quote data"),
    ],
)  # fmt: skip
def test_an_error_keeps_only_known_words_and_names(code, message, sql, shown):
    assert gate.error(code, message, sql) == f"error {code}: {shown}"
