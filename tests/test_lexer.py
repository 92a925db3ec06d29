"""The tokens of SQL, and that those who read SQL agree on them."""

import pytest

from innolab.tools.database import blocking, restoring
from innolab.tools.database.querylog import packets, sessions
from innolab.tools.database.replay import clauses
from innolab.tools.database.replay.rewriting import Rewrite
from innolab.workloads import lexer


@pytest.mark.parametrize(
    "hidden", ["'x'", r"'\'x'", "'\\\nx'", '"x"', "`x`", "`a``x`", "/* ' x */", "-- ' x\n", "#x\n"]
)
def test_only_code_is_searched(hidden):
    sql = f"x {hidden} x --\nx --x /*!50000 x */"
    assert len(list(lexer.find("x", sql))) == 5
    assert lexer.replace("x", lambda _: "y", sql) == f"y {hidden} y --\ny --y /*!50000 y */"


def test_tokens():
    assert lexer.tokens(" a.`b``c` /* d */= 'e f' -- g") == ["a", ".", "`b``c`", "=", "'e f'"]
    assert lexer.unquoted(lexer.quoted("a`b")) == "a`b"


def test_an_empty_comment_ends_with_its_line():
    assert lexer.from_first_word("--\nCOMMIT") == "COMMIT"
    assert packets.statements("DO 1 --\n; DO 2") == ["DO 1 --", "DO 2"]


@pytest.mark.parametrize("quote", ["`it's`", "/* it's */", "-- it's\n"])
def test_a_quote_in_a_name_or_a_comment_opens_no_string(quote):
    sql = f"SELECT 1 {quote} FROM shop.t WHERE a < NOW() AND b = ? AND c = 'shop.t ?' LIMIT 3"
    assert restoring.unqualified(sql, "shop") == sql.replace("FROM shop.", "FROM ")
    assert sessions.at_logged_time(sql, 7) == sql.replace("NOW()", "FROM_UNIXTIME(7)")
    assert Rewrite("", sql).filled(("9",)) == sql.replace("b = ?", "b = 9")
    assert blocking.touched(sql, {"t": "InnoDB", "s": "InnoDB"}) == ["t"]
    assert clauses.of(sql).limit == "LIMIT 3"
