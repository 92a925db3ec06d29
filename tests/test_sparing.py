"""What the control leaves out of its pass, and that the answer is the same for it."""

import numpy as np
import pytest

from innolab.tools.database.replay import sparing
from replaying import LIBRARY, entry, own, slow_log

pytestmark = pytest.mark.slow

MORE = """
CREATE TABLE hits (n INT);
CREATE FUNCTION counted(n INT) RETURNS INT DETERMINISTIC MODIFIES SQL DATA RETURN n;
CREATE VIEW counting AS SELECT counted(id) AS id FROM authors;
"""
PLAIN = "SELECT title FROM books WHERE id = 3"


@pytest.fixture
def replayed(tmp_path, monkeypatch):
    """Gives the database, and for each statement the executions that the control's server was not sent."""
    monkeypatch.setattr(sparing, "ALWAYS_SENT", 2)
    monkeypatch.setattr(sparing, "COSTLY_S", 0)
    monkeypatch.setattr(sparing, "_SLOWER", np.inf)
    (tmp_path / "dump.sql").write_text(LIBRARY + MORE)

    def replay(entries, change):
        mine = own(tmp_path, "mysql-8.4", log=slow_log(tmp_path, entries), change_sql=change)
        mine.differences()
        first, control = mine._replay._unchanged
        numbers, unsent = first.tape.steps()["statement"], np.isnan(control.rows_examined)
        assert not (first.tape.steps()["flags"] & sparing._SPARE).any()
        return mine, {one.text: int(unsent[numbers == one.number].sum()) for one in first.tape.statements}

    return replay


def test_only_a_plain_read_that_always_agrees_is_left_out(replayed):
    def five(sql, connection, sent=1):
        return [entry(sql, connection, sent=sent)] * 5

    entries = [
        *five(PLAIN, 1),
        *five("SELECT name FROM authors WHERE id = 1", 1),  # the change alters it
        *five("SELECT UUID()", 1),
        *five("SELECT id FROM counting", 1, sent=3),
        *five("SELECT @last := id FROM books WHERE id = 2", 1),
        entry("BEGIN", 2, examined=0),
        *five("SELECT shelf FROM books WHERE id = 4", 2),
        entry("SET autocommit = 0", 3, examined=0),
        *[entry("SELECT copies FROM books WHERE id = 5", 3, sent=1), entry("COMMIT", 3, examined=0)] * 5,
        *five("SELECT id FROM books WHERE id = 6", 4),
        entry("SELECT FOUND_ROWS()", 4, sent=1),
    ]
    mine, unsent = replayed(entries, "UPDATE authors SET name = 'Austen' WHERE id = 1;")
    assert {sql: count for sql, count in unsent.items() if count} == {"SELECT title FROM books WHERE id = ?": 3}
    results = mine.rehearse().set_index("statement").result
    assert results["SELECT title FROM books WHERE id = ?"] == "same"
    assert results["SELECT name FROM authors WHERE id = ?"] == "different"
    assert results["SELECT UUID()"] == "varies anyway"


def test_a_difference_in_the_last_execution_is_still_found(replayed):
    entries = [*[entry(PLAIN, sent=1)] * 200, entry(PLAIN.replace("3", "4"), sent=1)]
    mine, _ = replayed(entries, "UPDATE books SET title = 'z' WHERE id = 4;")
    (why,) = mine.differences().query("kind == 'rows'").why
    assert why == "returns other values in title, in 1 of its 201 executions"
