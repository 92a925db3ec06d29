import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil
import pytest

import innolab as lab
from helpers import ROOT, SMALL, require, wait_until
from innolab import processes, progress
from innolab.programs import compiler
from innolab.servers import engines, families
from innolab.tools.tracing import following, sharing, statement, stepper

QUIET = {"performance_schema": False, "innodb_adaptive_hash_index": False, "log_bin": False}


def select(table=1, row=500):
    return f"SELECT c FROM sbtest{table} WHERE id = {row}"


@pytest.fixture(autouse=True)
def can_trace():
    require(stepper.missing())


@pytest.fixture(scope="module", params=["-pie", "-no-pie"])
def program(request, tmp_path_factory):
    require(stepper.missing())
    binary = tmp_path_factory.mktemp("traced") / "traced"
    options = ["-O1", "-fPIE", request.param, "-pthread", "-Wl,-z,now", "-Wall", "-Werror"]
    subprocess.run([*compiler.command(), *options, "-o", binary, ROOT / "tests/traced.c"], check=True)
    return binary


@contextmanager
def served(program, *requests):
    """Follows a thread of the program through each string of requests."""

    def ask(ours, request):
        ours.sendall(request.encode())
        assert ours.recv(1)

    with ExitStack() as stack:
        pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(2)]
        theirs = [pair[1].fileno() for pair in pairs]
        running = processes.spawn([program, *theirs], pass_fds=theirs)
        stack.callback(processes.kill, running)
        for ours, _ in pairs:
            ask(ours, "k")
        clients = [
            following.Client(descriptor, [partial(ask, ours, request) for request in asked])
            for (ours, _), descriptor, asked in zip(pairs, theirs, requests, strict=False)
        ]
        yield stack.enter_context(following.follow(running.pid, clients))
        for ours, _ in pairs:
            ask(ours, "k")  # both threads run on


def traced(program, requests):
    with served(program, requests) as (one,):
        return statement.tables(one.walk, list(requests), one.ends)


def test_a_known_program_is_counted_exactly(program):
    trace = traced(program, "kk")
    functions = trace.functions.set_index("function")
    assert functions.loc["count_down"].tolist() == [12 * 2002, 12 * 2002, 12]
    assert functions.loc["twice"].tolist() == [2 * 2, 2 * (2 + 2 * 2002), 2]
    assert functions.own.sum() == functions.total.max() == len(trace.steps) == trace.instructions
    assert trace.statements.end.tolist() == [trace.instructions / 2, trace.instructions]
    assert trace.system_calls.name.tolist() == ["write", "read"] * 2
    inner = trace.calls.query("function == 'count_down'").head(3)
    assert trace.calls.function[inner.caller].tolist() == ["twice", "twice", "look"]
    assert set(trace.steps.function[inner.start.iloc[0] : inner.end.iloc[0]]) == {"count_down"}
    spin = trace.locks.query("name == 'spin'")
    assert (spin.end - spin.start).tolist() == [105, 105] and (trace.atomics.function == "critical").sum() == 2


def test_its_lock_and_its_falsely_shared_line_are_found_and_its_pooled_object_is_not(program):
    with served(program, "k", "k") as (one, other):
        lines = sharing.table(one.walk, other.walk)
    found = lines[["name", "functions", "lock", "taken", "atomics", "false_sharing"]].itertuples(index=False, name=None)
    assert set(found) == {
        ("spin", "critical", "exclusive", 1, 1, False),
        ("spin", "critical", "none", 0, 0, False),  # what it guards
        ("pool", "borrow", "exclusive", 2, 4, False),
        ("readers", "look", "shared", 1, 2, False),
        ("flag", "serve", "none", 0, 2, False),
        ("running", "serve", "none", 0, 2, False),
        ("neighbours", "count_own", "none", 0, 0, True),
    }
    spin = lines.query("name == 'spin' and lock == 'exclusive'").squeeze()
    assert (len(lines), spin.held_instructions, spin.moved_lines) == (7, 105, 1)


def test_a_string_instruction_counts_once_and_writes_all_of_its_lines(program):
    with served(program, "f", "f") as (one, other):
        functions = statement.tables(one.walk, ["f"], one.ends).functions.set_index("function")
        lines = sharing.table(one.walk, other.walk)
    assert functions.own["fill"] == 4 and (lines.name == "buffer").sum() == 1563 and one.walk.steps < 1000


def test_the_count_is_valgrinds(program, tmp_path):
    require(not shutil.which("valgrind") and "valgrind is not installed")
    options = ["--tool=callgrind", "--toggle-collect=mixed", f"--callgrind-out-file={tmp_path / 'counts'}"]
    subprocess.run(["valgrind", *options, program, "alone"], check=True, capture_output=True)
    (counted,) = re.findall(r"^totals: (\d+)", (tmp_path / "counts").read_text(), re.MULTILINE)
    functions = traced(program, "m").functions.set_index("function")
    assert functions.total["mixed"] == int(counted) > 10_000
    assert functions.calls["fibonacci"] == 465 and functions.total["fibonacci"] == functions.own["fibonacci"]


@pytest.mark.slow
@pytest.mark.parametrize("engine", families.NAMED)
def test_counts_repeat_on_every_named_engine(engine):
    require(engines.missing(engine))
    with lab.sandbox(engine, SMALL, QUIET) as server:
        traces = [lab.trace(server, select()) for _ in range(3)]
    first, second, _ = sorted(traces, key=lambda trace: trace.instructions)  # on a busy machine, one can be 2.5% longer
    assert 30_000 < first.instructions < 120_000 and second.instructions == pytest.approx(first.instructions, rel=0.02)
    assert first.functions.set_index("function").total["dispatch_command"] > 0.95 * first.instructions
    assert {"write", "sendto"} & set(first.system_calls.name) and len(first.atomics) > 30 and first.code_bytes > 80_000


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "expected"), [("xtradb-5.6", {"trx_sys", "lock_sys"}), ("mysql-5.7", {"trx_sys"})])
def test_the_locks_of_a_transaction_are_the_articles(engine, expected):
    with lab.sandbox(engine, SMALL, QUIET) as server:
        lines = lab.shared_lines(server, ["BEGIN", select(1), "COMMIT"], ["BEGIN", select(2), "COMMIT"])
    assert set(lines.query("lock == 'exclusive'").name) & {"trx_sys", "lock_sys"} == expected
    assert lines.query("name == 'global_query_id'")[["lock", "atomics"]].to_numpy().tolist() == [["none", 3]]


@pytest.fixture(scope="module")
def old():
    with lab.sandbox("mysql-5.5", SMALL, QUIET) as server:
        yield server


@pytest.mark.slow
def test_a_held_section_grows_with_the_open_transactions_and_a_pooled_table_is_not_shared(old):
    def held(lines):
        return lines[lines.functions.str.contains("trx_assign_read_view")].held_instructions.max()

    alone = lab.shared_lines(old, select(1, 10), select(1, 900))
    assert len(alone) < 55 and not alone.functions.str.contains("row_sel_store_mysql_rec|build_template").any()
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(old.session()).sql("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        assert 15 < (held(lab.shared_lines(old, select(1, 10), select(1, 900))) - held(alone)) / 40 < 40


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["InnoDB", "MyISAM"])
def test_a_traced_write_takes_effect_once(old, storage):
    old.sql(f"CREATE TABLE once (n INT) ENGINE = {storage}")
    try:
        trace = lab.trace(old, ["BEGIN", "INSERT INTO once VALUES (1)", "COMMIT"])
        assert len(old.sql("SELECT * FROM once")) == 1 and len(trace.statements) == 3
    finally:
        old.sql("DROP TABLE once")


@pytest.mark.slow
def test_a_select_that_writes_through_a_function_takes_effect_once(old, capsys):
    old.sql("CREATE TABLE lasting (n INT) ENGINE = MyISAM")
    old.sql("CREATE FUNCTION bump() RETURNS INT DETERMINISTIC BEGIN INSERT INTO lasting VALUES (1); RETURN 1; END")
    old.sql("CREATE VIEW bumped AS SELECT bump() AS one")
    try:
        lab.trace(old, "SELECT 1")
        assert "not rehearsed" not in capsys.readouterr().out
        lab.trace(old, ["SELECT BUMP()", "SELECT one FROM bumped"])
        assert len(old.sql("SELECT * FROM lasting")) == 2 and "not rehearsed" in capsys.readouterr().out
    finally:
        for made in ("VIEW bumped", "FUNCTION bump", "TABLE lasting"):
            old.sql(f"DROP {made}")


@pytest.mark.slow
def test_one_connection_may_wait_for_the_others_row(old):
    before = old.sql("SELECT k FROM sbtest3 WHERE id = 1").k.item()
    update = ["BEGIN", "UPDATE sbtest3 SET k = k + 1 WHERE id = 1", "COMMIT"]
    assert lab.shared_lines(old, update, update).functions.str.contains("lock_").any()
    assert old.sql("SELECT k FROM sbtest3 WHERE id = 1").k.item() == before + 2


def let_go(server):
    """No tracer is left, the traced connection has ended, and the server answers."""
    tracers = [child for child in psutil.Process().children() if child.name().startswith("tracer")]
    return not tracers and wait_until(lambda: len(server.sql("SHOW PROCESSLIST")) == 1)


@pytest.mark.slow
def test_the_limit_an_error_and_stop_all_leave_the_server_running(old, monkeypatch):
    with pytest.raises(lab.LabError, match="error 1146"):
        lab.trace(old, "SELECT * FROM nowhere")
    with pytest.raises(lab.LabError, match="no connection|broke off"):
        lab.trace(old, ["COMMIT RELEASE", select()])
    with pytest.raises(lab.LabError, match="needs a statement"):
        lab.trace(old, [])
    assert let_go(old)

    @contextmanager
    def stop_at_the_first_progress(_):
        def show(text):
            assert re.match(r"Tracing: [\d,]+ instructions, at most .* left", text)
            raise KeyboardInterrupt

        yield show

    with monkeypatch.context() as patch:
        patch.setattr(progress, "task", stop_at_the_first_progress)
        for sql in ("DO SLEEP(600)", "SELECT SUM(LENGTH(c)) FROM sbtest1"):  # inside a system call, and outside
            with pytest.raises(KeyboardInterrupt):
                lab.trace(old, sql)
            assert let_go(old)
    monkeypatch.setattr(following, "MOST_STEPS", 5000)
    with pytest.raises(lab.LabError, match="limit of 5,000 instructions"):
        lab.trace(old, select())
    assert let_go(old)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["python", "tracer"])
def test_kill_9_leaves_no_thread_stopped(marked, tmp_path, victim):
    marked = marked | {"INNOLAB_LOCK": str(tmp_path / "lock")}
    script = (
        "import innolab as lab\nwith lab.sandbox('mysql-5.5') as server:\n"
        "    lab.trace(server, 'DO BENCHMARK(100000000, MD5(1))')"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=marked, stderr=subprocess.PIPE, text=True) as running:
        python = psutil.Process(running.pid)
        (tracer,) = wait_until(lambda: [child for child in python.children() if child.name().startswith("tracer")])
        wait_until(lambda: tracer.num_ctx_switches().voluntary + tracer.num_ctx_switches().involuntary > 2000)
        os.kill(running.pid if victim == "python" else tracer.pid, signal.SIGKILL)
        assert victim == "python" or "The trace broke off" in running.stderr.read()
    # The fixture now sees to it that no process is left.


@pytest.mark.slow
def test_where_it_cannot_trace_it_says_so(old, monkeypatch):
    with pytest.raises(lab.LabError, match="Only a sandbox"):
        lab.trace("localhost", select())
    with stepper.attached(old.pid, min(os.sched_getaffinity(0))):  # a thread can have only one tracer
        refusal = pytest.raises(lab.LabError, match="ptrace is forbidden.*replay")
        with refusal, stepper.attached(old.pid, min(os.sched_getaffinity(0))):
            pass
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(lab.LabError, match="this is aarch64.*replay"):
        lab.trace(old, select())
