"""A student's own timeline, and its locks as they are drawn."""

import io
import os
import random
import re
import signal
import threading
import time
from collections import Counter

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import innolab as lab
from helpers import wait_until
from innolab.analysis import style
from lesson_tables import TYPES, insert, random_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running():
    settings = {"log_bin": False, "innodb_flush_log_at_trx_commit": 2, "innodb_stats_auto_recalc": False}
    with lab.sandbox(settings=settings) as server:
        yield server


def afresh(server):
    server.sql("DROP TABLE IF EXISTS t, r")
    server.sql("CREATE TABLE t (id INT PRIMARY KEY, k INT, v INT, KEY by_k (k))")
    server.sql("INSERT INTO t VALUES (10, 1, 0), (20, 2, 0), (30, 2, 0), (40, NULL, 0)")
    return server


@pytest.fixture
def server(running):
    yield afresh(running)
    plt.close("all")


def play(server, script, **options):
    """The steps as a replay gets them, from a file."""
    with lab.Stage(server) as stage:
        stored = stage.play(script, **options).to_csv(index=False)
    return pd.read_csv(io.StringIO(stored), keep_default_na=False, na_values=[""])


def said(steps):
    return " ".join(text.get_text() for text in lab.plot_timeline(steps).texts)


def ticks(axis):
    return {at: label.get_text() for at, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)}


def drawn(steps, step=None):
    """What a reader sees in the picture: who has which mark on which key of which index."""
    figure, marks = lab.plot_locks(steps, step=step).figure, Counter()
    colours = {style.BLUE: "X", style.GREEN: "S", style.ORANGE: "waiting"}
    for ax in figure.axes:
        names, keys, places = ticks(ax.yaxis), ticks(ax.xaxis), []
        separators = [line.get_ydata()[0] for line in ax.lines if line.get_color() not in colours]

        def owner(y, names=names, separators=separators):
            return list(names.values())[sum(y > separator for separator in separators)]

        for text in ax.texts:
            x, y = text.get_position()
            marks[owner(y), keys[x].split(" on\n")[0], "", text.get_text()] += 1
            places.append((x, y))
        for line in (line for line in ax.lines if line.get_color() in colours):
            x, y = line.get_xydata()[-1]
            shape = {"None": "gap", "v": "insert"}.get(line.get_marker(), "record")
            key = keys[-(-x // 1)].split("\n")[0]
            marks[owner(y), ax.get_title().split()[3], key, f"{colours[line.get_color()]} {shape}"] += 1
            places.append((x, y))
        assert len(set(places)) == len(places), "one mark hides another"
    plt.close(figure)
    return marks


def held(server, names, owners):
    """The marks that data_locks calls for. The owners come from InnoDB's own list of transactions."""
    marks = Counter()
    for lock in server.sql("SELECT * FROM performance_schema.data_locks WHERE object_schema = 'lab'").itertuples():
        while lock.ENGINE_TRANSACTION_ID not in owners:
            time.sleep(0.11)  # the list is made anew only after a tenth of a second in which nobody has read it
            owners |= dict(server.sql("SELECT trx_id, trx_mysql_thread_id FROM information_schema.innodb_trx").values)
        who, mode = names[str(owners[lock.ENGINE_TRANSACTION_ID])], lock.LOCK_MODE
        if lock.LOCK_TYPE == "TABLE":
            marks[who, "InnoDB's table lock", "", mode] += 1
            continue
        key = lock.LOCK_DATA.replace("supremum pseudo-record", "the end")
        shapes = ["gap"] if key == "the end" or mode.endswith(",GAP") else ["record", "gap"]
        shapes = ["insert"] if "INSERT" in mode else ["record"] if "NOT_GAP" in mode else shapes
        for shape in shapes:
            marks[who, lock.INDEX_NAME, key, f"{'waiting' if lock.LOCK_STATUS == 'WAITING' else mode[0]} {shape}"] += 1
    return marks


def random_statement(draw, number):
    def key():
        return draw.choice([10, 15, 20, 25, 30, 45])

    where = draw.choice([f"id = {key()}"] * 3 + [f"id > {key()}", f"k = {draw.randint(1, 3)}", "k IS NULL", "v = 1"])
    statements = {
        f"SELECT * FROM t WHERE {where} FOR UPDATE": 2,
        f"SELECT * FROM t WHERE {where} FOR SHARE": 3,
        f"INSERT INTO t (id, k) VALUES ({key()}, {draw.choice([1, 2, 3, 'NULL'])})": 4,
        f"UPDATE t SET {draw.choice([f'id = {key()}', 'k = 3', 'v = v + 1'])} WHERE {where}": 3,
        f"DELETE FROM t WHERE {where}": 2,
        "SELECT COUNT(*) FROM t": 1,
        "COMMIT AND CHAIN": 2,
        "ROLLBACK AND CHAIN": 2,
        f"ALTER TABLE t ADD COLUMN c{number} INT": 0.5,
    }
    return draw.choices(list(statements), list(statements.values()))[0]


def check_random_timeline(server, seed):
    draw, met, owners = random.Random(seed), Counter(), {}
    level = draw.choice(["REPEATABLE READ", "REPEATABLE READ", "READ COMMITTED", "SERIALIZABLE"])
    with server.session() as reader, lab.Stage(server, level) as stage:
        reader.sql("START TRANSACTION WITH CONSISTENT SNAPSHOT")  # or purge would move locks between our two looks
        steps = stage.play("\n".join(f"{who}: SELECT CONNECTION_ID()" for who in "ABC"))
        names = dict(zip(steps.result.str.removeprefix("→ "), steps.who, strict=True))
        stage.play("A: BEGIN\nB: BEGIN\nC: BEGIN")
        script = [f"{draw.choice('ABC')}: {random_statement(draw, number)}" for number in range(12)]
        for line in [*script, "A: COMMIT", "B: COMMIT", "C: COMMIT"]:
            ended_before = steps.ended.dropna()
            steps = stage.play(line)
            marks = Counter({mark: n for mark, n in drawn(steps).items() if mark[1] != "metadata lock"})
            assert marks == held(server, names, owners), (level, script, line)

            # What the timeline leaves waiting is what the server is still running, and all else ended in this step.
            waiting = steps[steps.ended.isna()].drop_duplicates("who")
            expected = dict(zip(waiting.who, waiting.sql, strict=True))
            wait_until(lambda expected=expected: running_now(server, names) == expected)
            assert (waiting.waited_for != "").all() and "another" not in "".join(waiting.waited_for)
            assert steps.ended[ended_before.index].equals(ended_before)
            assert set(steps.ended.drop(ended_before.index)[6:].dropna()) <= {len(steps)}
            met.update(mark[3] for mark in marks)
    assert "lock wait timeout" not in set(steps.error)
    return met + Counter(steps.waited_on) + Counter(steps.error)


def running_now(server, names):
    threads = server.sql("SELECT id, info FROM performance_schema.processlist WHERE command = 'Query'")
    return {names[str(number)]: sql for number, sql in threads.to_numpy() if str(number) in names}


def test_every_lock_is_drawn_for_its_owner_and_every_wait_ends_with_the_servers(server):
    met = sum((check_random_timeline(afresh(server), seed) for seed in range(14, 20)), Counter())
    assert {"S gap", "X record", "waiting record", "waiting insert", "row", "metadata"} <= set(met), met


def check_random_keys(server, seed):
    draw = random.Random(seed)
    table = random_table(draw, [list(TYPES)[(5 * seed + n) % len(TYPES)] for n in range(5)])
    rows = [table.row(draw) for _ in range(6)]
    server.sql(table.definition)
    for number, row in enumerate(rows):
        server.sql(insert(row, number))
    order = {index: server.sql(f"SELECT n FROM r ORDER BY {table.order(index)}").n for index in table.indexes}
    with lab.Stage(server) as stage:
        scans = []
        for index, columns in table.indexes.items():
            column, way = next(iter(columns.items()))
            scans.append(f"A: SELECT n FROM r FORCE INDEX ({index}) ORDER BY {column} {way} FOR UPDATE")
        stage.play("\n".join(["A: BEGIN", "A: DELETE FROM r WHERE n % 2", *scans]))
        for index, numbers in order.items():
            found = stage.locks("r", index).drop_duplicates("position")[:-1]
            typed = [", ".join(rows[n][name] for name in table.key(index)) for n in numbers]
            assert list(found.key) == typed and set(found.who) == {"A"}, (table.definition, index)
            assert list(found.state) == ["deleted" if n % 2 else "" for n in numbers]


@pytest.mark.parametrize("seed", range(6))  # which takes in every type
def test_locked_keys_are_shown_as_typed_and_deleted_ones_keep_their_place(server, seed):
    check_random_keys(server, seed)


def test_the_lock_on_a_new_row_appears_when_it_is_wanted_and_is_the_inserters(server):
    steps = play(
        server, "Ann: BEGIN\nAnn: INSERT INTO t VALUES (25, 0, 0)\nBob: DELETE FROM t WHERE id = 25\nAnn: COMMIT"
    )
    assert (steps.waited_for[2], steps.ended[2]) == ("Ann", 4) and steps.error.isna().all()
    assert lab.plot_timeline(steps).get_title() == "4 steps: Bob waits for Ann"
    before = lab.plot_locks(steps, step=2).figure.axes[1]
    assert "25\n(new)" in ticks(before.xaxis).values() and "implicitly" in before.get_xlabel()
    on_rows = {mark for mark in drawn(steps, 3) if mark[1] == "PRIMARY"}
    assert on_rows == {("Ann", "PRIMARY", "25", "X record"), ("Bob", "PRIMARY", "25", "waiting record")}
    assert lab.plot_locks(steps).get_title() == "Nothing is locked"
    with pytest.raises(lab.LabError, match="The steps are 1 to 4"):
        lab.plot_locks(steps, step=5)


def test_an_alter_behind_a_forgotten_commit_holds_up_a_reader(server):
    script = """
        Ann: BEGIN
        Ann: SELECT id FROM t WHERE id > 30 FOR UPDATE
        Bob: ALTER TABLE t ADD note TEXT
        Cy: SELECT COUNT(note) FROM t
        Cy: SELECT 1
        Ann: COMMIT
    """
    steps = play(server, script, watch="SELECT COUNT(*) FROM t")
    assert steps.waited_for.dropna().to_dict() == {2: "Ann", 3: "Bob"} and list(steps.ended[2:]) == [6] * 4
    assert "waits for Bob (metadata lock) until step 6, then → 0" in said(steps).replace("  ", " ")
    assert steps.sent[4] == 6 and list(steps.newest.isna()) == [False, False, True, True, True, False]
    marks = drawn(steps, 4)
    assert marks["Bob", "metadata lock", "", "EXCLUSIVE, waiting"] and marks["Ann", "PRIMARY", "the end", "X gap"]


def test_a_cycle_that_the_server_does_not_see_is_left_waiting(server):
    server.sql("CREATE TABLE r (id INT PRIMARY KEY)")
    script = """
        Ann: BEGIN
        Ann: SELECT * FROM r
        Bob: BEGIN
        Bob: DELETE FROM t WHERE id = 10
        Cy: ALTER TABLE r ADD note TEXT
        Bob: SELECT * FROM r
        Ann: DELETE FROM t WHERE id = 10
    """
    steps = play(server, script)
    assert list(steps[steps.ended.isna()].waited_for) == ["Ann", "Cy", "Bob"]


def test_values_and_errors_are_shown_as_the_server_gave_them(server):
    script = """
        1: SELECT SUM(id) + 1234767, NULL, 18446744073709551615, 1.50, '', TIME '25:00:00', 0xFF FROM t
        1: SELECT k FROM t WHERE id > 20 ORDER BY id
        2: SELECT id, k, v FORM t WHERE id = 10
        3: KILL CONNECTION_ID()
        3: SELECT 1
        4: DROP TABLE t
    """
    steps = play(server, script, watch="SELECT v FROM t")
    assert list(steps.result[:2]) == ["→ 1234867, NULL, 18446744073709551615, 1.50, '', 25:00:00, 0xFF", "→ 2; NULL"]
    assert "near 't WHERE id = 10'" in said(steps) and steps.error[4] == "the connection was closed"


def test_a_students_mistakes_are_shown_and_leave_nothing_behind(server):
    with lab.Stage(server) as stage:
        with pytest.raises(lab.LabError, match="Line 2 of the steps"):
            stage.play("A: BEGIN\nSELECT 1")
        with pytest.raises(lab.LabError, match="Did you mean by_k"):
            stage.locks("t", "byk")
        script = "A: BEGIN;\n\n# a comment\nA: SELEKT 1\nA: DELETE FROM t WHERE k LIKE '%2'\nB: DROP TABLE t\nB: DO 1"
        steps = stage.play(script)
    assert steps.ended.isna().to_list() == [False] * 3 + [True] * 2
    assert "near 'SELEKT 1'" in said(steps) and "is not sent, since B is still waiting" in said(steps)
    assert len(server.sql("SELECT * FROM t FOR UPDATE")) == 4


def test_stop_ends_the_steps_and_leaves_the_server_usable(server):
    def stop():
        with server.session() as session:
            wait_until(lambda: len(session.sql("SHOW PROCESSLIST").query("State == 'User sleep'")))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=stop).start()
    with pytest.raises(KeyboardInterrupt):
        play(server, "A: BEGIN\nA: DELETE FROM t\nB: UPDATE t SET v = 1\nA: DO SLEEP(500)")
    assert list(server.sql("SELECT v FROM t FOR UPDATE").v) == [0] * 4


def test_locks_on_a_secondary_index_and_a_waiting_insert(server):
    with lab.Stage(server) as stage:
        stage.play("A: BEGIN\nA: SELECT * FROM t WHERE k = 1 FOR UPDATE\nB: INSERT INTO t VALUES (15, 1, 0)")
        locks = stage.locks("t", "by_k").dropna()
        assert list(stage.locks("t").query("state == 'new'").key) == ["15"]  # which the insert has reached already
    assert list(zip(locks.key, locks.who, locks["mode"], strict=True)) == [
        ("1, 10", "A", "X"),
        ("2, 20", "A", "X,GAP"),
        ("2, 20", "B", "X,GAP,INSERT_INTENTION"),
    ]
    assert list(ticks(lab.plot_locks(locks).xaxis).values()) == ["1, 10", "2, 20"]


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("(id INT)", r"(#\d+ ){3}the end"),
        ("(id INT, UNIQUE (id))", r"(#\d+ ){3}.*1, #\d+ 2, #\d+ 3, #\d+ the end"),
        ("(id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2", "2 end of page 4 1 3 end of page 4"),
        ("(id INT PRIMARY KEY) ROW_FORMAT=REDUNDANT", "1 2 3 the end"),
        ("(id VARCHAR(1) CHARACTER SET utf16 PRIMARY KEY)", "'1' '2' '3' the end"),
    ],
)
def test_the_locks_of_other_kinds_of_table(server, definition, expected):
    server.sql(f"CREATE TABLE r {definition}")
    steps = play(server, "A: INSERT INTO r VALUES (1), (2), (3)\nA: BEGIN\nA: SELECT * FROM r FOR UPDATE")
    panels = lab.plot_locks(steps).figure.axes[1:]
    assert re.fullmatch(expected, " ".join(key for ax in panels for key in ticks(ax.xaxis).values()))


def test_a_key_that_changes_its_case_stays_one_key(server):
    server.sql("CREATE TABLE r (name VARCHAR(9) PRIMARY KEY)")
    with lab.Stage(server) as stage:
        stage.play("A: INSERT INTO r VALUES ('bo')\nA: BEGIN\nA: UPDATE r SET name = 'Bo' WHERE name = 'bo'")
        assert list(stage.locks("r").key.unique()) == ["'Bo'", "supremum pseudo-record"]


@pytest.mark.parametrize(
    ("holding", "release"),
    [
        ("LOCK TABLES t WRITE", "UNLOCK TABLES"),
        ("LOCK TABLES t READ", "UNLOCK TABLES"),
        ("FLUSH TABLES WITH READ LOCK", "UNLOCK TABLES"),
        ("DO GET_LOCK('job', 0)", "DO RELEASE_LOCK('job')"),
    ],
)
def test_other_kinds_of_wait(server, holding, release):
    steps = play(server, f"A: {holding}\nB: UPDATE t SET v = GET_LOCK('job', 99) WHERE id = 10\nA: {release}")
    assert (steps.waited_for[1], steps.ended[1]) == ("A", 3) and steps.error.isna().all()


def test_a_long_run_of_locks_is_drawn_as_one_and_a_leafs_end_is_not_the_indexes(server):
    server.sql("INSERT INTO t VALUES " + ", ".join(f"({n}, 0, 0)" for n in range(100, 1100)))
    steps = play(server, "A: BEGIN\nA: SELECT COUNT(v) FROM t WHERE id BETWEEN 200 AND 999 FOR UPDATE")
    keys = list(ticks(lab.plot_locks(steps).figure.axes[1].xaxis).values())
    assert keys[:7] == ["10", "… 102 more …", "199", "200", "201", "… 797 more …", "999"]
    assert keys[-1].startswith("end of page")
