"""From a server's logs to scripts."""

import codecs
import gzip
import json
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymysql.converters import escape_string

import innolab as lab
from helpers import require, started
from innolab.cli import main
from innolab.load import dry_run
from innolab.servers.connection import Connection
from innolab.tools.database import gate
from innolab.tools.database.querylog import patterns, transactions
from innolab.tools.database.querylog import scripts as writing
from innolab.tools.database.querylog.convert import convert
from innolab.workloads import catalog

BANNER = "mysqld, Version: 8.4.2 (Source). started with:\nTcp port: 0  Unix socket: s\nTime    Id Command    Argument\n"


def slow(*statements, seconds=0.0001, more=""):
    """Each statement is its text, or its connection and its text."""
    entries = [one if isinstance(one, tuple) else (1, one) for one in statements]
    return BANNER + "".join(
        f"# Time: 2024-01-01T00:00:00.000000Z\n# User@Host: a[a] @ localhost []  Id: {who:5}\n"
        f"# Query_time: {seconds:.6f}  Lock_time: 0.000000 Rows_sent: 1\n{more}SET timestamp=1;\n{sql};\n"
        for who, sql in entries
    )


def converted(folder, *logs, **options):
    files = [folder / f"{number}.log" for number in range(len(logs))]
    for file, log in zip(files, logs, strict=True):
        file.write_bytes(log if isinstance(log, bytes) else log.encode(errors="surrogateescape"))
    said = "\n".join(convert(files, folder / "out", **options))
    scripts = {script.name: script for script in catalog.scripts(folder / "out", {})}
    return scripts, pd.read_csv(folder / "out/statements.csv").fillna("").set_index("fingerprint"), said


def runs(script, times=60):
    return {tuple(sql for _, sql in script.render(Random(seed))) for seed in range(times)}


def order(who, n, email=None):
    return [
        (who, sql)
        for sql in (
            "BEGIN",
            f"SELECT a FROM t WHERE id = {n}",
            f"UPDATE t SET e = 'u{n if email is None else email}@x' WHERE id = {n}",
            "COMMIT",
        )
    ]


def orders(numbers):
    """What an UPDATE stores is drawn apart from the row that it goes to, so that it changes that row."""
    return {tuple(sql for _, sql in order(1, n, email)) for n in numbers for email in numbers}


MIXED = [one for n in range(0, 6, 2) for pair in zip(order(1, n), order(2, n + 1), strict=True) for one in pair]
MIXED += [
    (3, "select /* trace 1 */ a\nFROM t WHERE id IN (1, 2)"),
    (3, "SELECT a FROM t WHERE id IN (3)"),
    (3, "SHOW TABLES"),
]


def test_transactions_are_put_back_together_with_their_values(tmp_path):
    scripts, statements, said = converted(tmp_path, slow(*MIXED))
    assert {name: script.weight for name, script in scripts.items()} == {"update_t": 6, "select_t": 2}
    assert runs(scripts["update_t"], 400) == orders(range(6))
    assert (tmp_path / "out/update_t.sql").read_text().splitlines()[1:5] == [
        "\\draw id from update_t.values",
        "\\draw e from update_t.values",
        "BEGIN;",
        "SELECT a FROM t WHERE id = :id;",
    ]
    assert statements["count"].sum() == len(MIXED) and statements.loc["show tables", "action"] == "left out"
    assert statements.loc["select a from t where id in(?+)", "count"] == 2
    assert "96.3% of the logged time" in said and "@x" not in (tmp_path / "out/statements.csv").read_text()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: codecs.BOM_UTF8 + text.removeprefix(BANNER).encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("# Time", f"{BANNER}\n# Time").replace("Id:     ", "Id: 900").encode(),  # flushed
        lambda text: text.replace("# Time", "2024-01-01T00:00:00.000Z # Time").encode(),  # CloudWatch's export
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "clean").mkdir()
    assert converted(tmp_path, save(slow(*MIXED)))[1].equals(converted(tmp_path / "clean", slow(*MIXED))[1])


def test_a_connection_that_had_autocommit_off_before_the_log_began(tmp_path):
    scripts, statements, _ = converted(tmp_path, slow(*(one for n in range(4) for one in order(1, n)[1:])))
    assert runs(scripts.pop("update_t")) == orders((1, 2, 3)) and not scripts
    assert "may have begun before the log" in statements.loc["commit", "why"]


def test_a_threshold_is_pointed_out_and_glues_nothing_together(tmp_path):
    scripts, _, said = converted(tmp_path, slow("SELECT 1", "COMMIT", "UPDATE t SET a = 1", "COMMIT", seconds=2))
    assert [len(script.statements()) for script in scripts.values()] == [1, 1] and "has a threshold" in said


def test_weights_allow_for_sampling(tmp_path):
    sampled = slow("SELECT a FROM t", more="# Log_slow_rate_type: query  Log_slow_rate_limit: 20\n")
    scripts, statements, _ = converted(tmp_path, sampled, slow("SELECT a FROM u"))
    assert [script.weight for script in scripts.values()] == [20, 1] and list(statements["count"]) == [1, 1]


def test_shards_are_one_script_and_other_databases_are_left_out(tmp_path):
    log = slow(*(f"SELECT c1 FROM shop.part{n}" for n in range(3)), more="use shop;\n") + slow("DO 1", more="use b;\n")
    scripts, statements, _ = converted(tmp_path, log)
    assert [runs(script) for script in scripts.values()] == [{(f"SELECT c1 FROM part{n}",) for n in range(3)}]
    assert statements.loc["do ?", "why"] == "it ran in the database b"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("hello\n", "neither a slow log"),
        (BANNER, "holds no statement"),
        (slow("SHOW TABLES"), "Left out 1: it asks about the server"),
    ],
)
def test_a_log_with_nothing_to_run_is_explained(tmp_path, log, words):
    with pytest.raises(lab.LabError, match=words):
        converted(tmp_path, log)


def test_too_many_different_statements_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "MOST_PATTERNS", 2)
    with pytest.raises(lab.LabError, match="over 2 different statements"):
        converted(tmp_path, slow("SELECT a", "SELECT b", "SELECT c"))
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def session():
    with started("mysql-5.7") as server, Connection(server.address("socket")) as connection:
        yield connection


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.binary(max_size=6) | st.text("'\"\\\n\t;:#-/*`% aé", max_size=8).map(str.encode), min_size=1, max_size=3
    )
)
def test_any_logged_value_reaches_the_server_as_it_did_then(session, logged):
    quoted = [escape_string(value.decode(errors="surrogateescape")).replace("\\n", "\n") for value in logged]
    with tempfile.TemporaryDirectory() as folder:
        scripts, _, _ = converted(Path(folder), slow(*(f"SELECT HEX(_binary'{text}')" for text in quoted)))
    got = set()
    for seed in range(30):
        assert not dry_run.once(
            *scripts.values(), session, Random(seed), 0, lambda *sent: got.add(sent[2].fetchone()[0])
        )
    assert got == {value.hex().upper() for value in logged}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(0, len(slow(*MIXED))))
def test_a_log_cut_anywhere_gives_whole_statements_and_leaks_no_value(end):
    with tempfile.TemporaryDirectory() as folder, suppress(lab.LabError):
        scripts, statements, _ = converted(Path(folder), slow(*MIXED)[:end])
        whole = {gate.statement(sql).lower() for _, sql in MIXED}
        assert all(
            gate.statement(sql).lower() in whole for one in scripts.values() for run in runs(one, 3) for sql in run
        )
        assert not statements.index.str.contains("@x|'").any()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mysql-5.5", "mysql-8.4", "mariadb"])
def test_counts_agree_with_pt_query_digest(tmp_path, engine):
    require(not shutil.which("pt-query-digest") and "pt-query-digest is not installed")
    data = lab.sbtest(tables=8, rows=1000)
    (script,) = catalog.scripts("oltp_read_write", data.constants)
    with started(engine, data, {"long_query_time": 0, "innodb_flush_log_at_trx_commit": 0}) as server:
        for log in ("slow_query_log", "general_log"):
            server.control.rows(f"SET GLOBAL {log}_file = '{tmp_path / log}', GLOBAL {log} = ON")
        for seed in range(10):
            with Connection(server.address("socket")) as connection:
                dry_run.once(script, connection, Random(seed), 0)
        server.control.rows("SET GLOBAL slow_query_log = OFF, GLOBAL general_log = OFF")
    for log, kind in (("slow_query_log", "slowlog"), ("general_log", "genlog")):
        command = ["pt-query-digest", "--no-version-check", f"--type={kind}", "--limit=100%", "--output=json"]
        theirs = json.loads(subprocess.run([*command, tmp_path / log], capture_output=True, check=True).stdout)
        (tmp_path / kind).mkdir()
        scripts, ours, _ = converted(tmp_path / kind, (tmp_path / log).read_bytes())
        assert ours["count"].to_dict() == {one["fingerprint"]: one["query_count"] for one in theirs["classes"]}
        whole = [one.weight for one in scripts.values() if len(one.statements()) == len(script.statements())]
        assert whole == ([] if (engine, kind) == ("mysql-5.5", "slowlog") else [10])  # that log names no connections


def test_a_copied_folder_runs_its_own_scripts(tmp_path):
    converted(tmp_path, slow(*MIXED))
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy")
    (copy / "select_t.sql").write_text("SELECT 'edited';")
    for source in (copy, main._parameters([], copy / "workload.yml")["workload"]):
        assert runs(catalog.scripts(source, {})[1]) == {("SELECT 'edited'",)}
    (copy / "select_t.sql").unlink()
    with pytest.raises(lab.LabError, match="copy/select_t.sql"):
        catalog.scripts(copy, {})


def test_a_script_keeps_its_session_or_is_left_out_with_the_reason(tmp_path):
    usual, other = "SET SESSION sql_mode = 'ANSI'", "SET time_zone = '+09:00'"
    log = slow(
        *((1, sql) for sql in ("SET NAMES utf8mb4", usual, "SET @a = 7", "SELECT b FROM t WHERE a = @a")),
        *((1, sql) for sql in ("SELECT n INTO @n FROM u", "DELETE FROM u WHERE n = @n")),
        *((1, sql) for sql in ("CREATE TEMPORARY TABLE tmp (a INT)", "INSERT INTO tmp VALUES (1)")),
        (1, "INSERT INTO line VALUES (LAST_INSERT_ID())"),
        (1, "UPDATE visit SET seen = NOW() WHERE at > NOW() - INTERVAL 1 HOUR"),
        *((2, sql) for sql in (other, "SELECT a FROM zoned")),
        *((3, sql) for sql in ("SET NAMES latin1", "SELECT a FROM old WHERE a = 'caf\udce9'")),
    )
    scripts, statements, _ = converted(tmp_path, log)
    assert {script.session for script in scripts.values()} == {(usual,)}
    assert set().union(*map(runs, scripts.values())) == {
        ("SET @a = 7", "SELECT b FROM t WHERE a = @a"),
        ("SELECT n INTO @n FROM u",),
        ("UPDATE visit SET seen = NOW() WHERE at > FROM_UNIXTIME(1) - INTERVAL 1 HOUR",),
    }
    why = " ".join(statements.why)
    assert all(words in why for words in ("@n from", "temporary table", "LAST_INSERT_ID()", "other session", "latin1"))


def test_a_restart_ends_every_connection(tmp_path):
    log = slow("BEGIN", "DO 1", "COMMIT", "SET autocommit = 0") + slow(*["UPDATE b SET n = n + 1"] * 6)
    assert converted(tmp_path, log)[0]["update_b"].weight == 6


def test_a_database_that_only_the_statements_name_is_found(tmp_path):
    scripts, _, _ = converted(tmp_path, slow("SELECT a FROM shop.t"))
    assert runs(scripts["select_t"]) == {("SELECT a FROM t",)}


def test_batches_of_every_size_keep_their_rows(tmp_path):
    sizes = range(1, 301)
    batches = (f"INSERT INTO t (a, b) VALUES {', '.join(f'({n}, {row})' for row in range(n))}" for n in sizes)
    scripts, statements, _ = converted(tmp_path, slow(*batches))
    rows = sum(script.weight * (script.statements()[0].text().count("(") - 1) for script in scripts.values())
    assert list(statements.action) == ["kept"] and len(scripts) < 20 and rows == pytest.approx(sum(sizes), rel=0.01)


def test_the_costliest_work_is_kept_however_late_it_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(transactions, "_MOST_SHAPES", 4)
    cheap = [f"SELECT {letter} FROM t" for letter in "abcdefgh"]
    log = (
        slow(*cheap)
        + slow("SELECT a FROM costly", seconds=0.5).removeprefix(BANNER)
        + slow(*cheap).removeprefix(BANNER)
    )
    assert list(converted(tmp_path, log, most_scripts=1)[0]) == ["select_costly"]


def test_perconas_slow_statements_are_not_sampled_and_its_routines_count_once(tmp_path):
    rate, routine = "# Log_slow_rate_type: query  Log_slow_rate_limit: 20\n", "# Stored_routine: shop.{}\n"
    parts = [
        slow("SELECT a FROM slow", seconds=1.5, more=rate),
        slow("SELECT a FROM inside", more=routine.format("p")),
        slow("DO 1"),
        slow("SELECT a FROM twice", more=routine.format("q")),
        slow("CALL q()"),
    ]
    scripts, _, said = converted(tmp_path, BANNER + "".join(part.removeprefix(BANNER) for part in parts))
    assert {name: one.weight for name, one in scripts.items()} == {
        "select_slow": 1,
        "select_inside": 1,
        "do": 1,
        "call_q": 1,
    }
    assert "100.0% of the logged time" in said


@pytest.mark.parametrize("existed", [False, True])
def test_the_folder_is_private_and_whole_or_not_there(tmp_path, monkeypatch, existed):
    if existed:
        (tmp_path / "out").mkdir(0o755)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(writing, "write", lambda *_: 1 / 0)
        converted(tmp_path, slow(*MIXED))
    assert {path.name for path in tmp_path.rglob("*")} == {"0.log"} | ({"out"} if existed else set())
    converted(tmp_path, slow(*MIXED))
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").iterdir()} == {0o600}
