"""Watch a sandbox under a steady load, while one stall of each kind is planted in it, and one pause of the load.

Usage: ./lab exec python tools/plant_stalls.py FOLDER [ENGINE]
This records the example of the diagnose notebook, and the tests use it too. The disk is emulated.
"""

import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import innolab as lab
from innolab.load import native
from innolab.load.interface import Job
from innolab.results import folder as store
from innolab.servers import counters, engines, snapshots
from innolab.servers.emulated_disk import Disk
from innolab.servers.sandbox import Sandbox
from innolab.workloads import catalog

CALM_S, STALL_S, LONGEST_S = 5, 4, 15
STOPPED = 300  # statements in three seconds, which is a quarter of what the users ask for
FAST, STUCK = Disk(fsync_ms=0.2), Disk(fsync_ms=2000)
SLOW = Disk(iops=10)  # a faster one makes only a stutter; with STUCK, 8.4 may not report its log until afterwards
SETTINGS = {"innodb_buffer_pool_size": "32M", "innodb_redo_log_capacity": "8M", "log_bin": False}
SETTINGS |= {"innodb_adaptive_flushing": False, "innodb_max_dirty_pages_pct_lwm": 0}  # so that the log can fill
SETTINGS |= {"innodb_flush_method": "O_DIRECT"}  # or a page cache would serve the reads of a slow disk
DATA = lab.sbtest(1, 6000).then(
    "CREATE TABLE accounts (id INT PRIMARY KEY, email VARCHAR(40), visits INT)",
    "INSERT INTO accounts SELECT id, 'someone@example.com', 0 FROM sbtest1 WHERE id <= 1000",
    "CREATE TABLE archive (id INT PRIMARY KEY, seen INT, body VARBINARY(7000))",
    "INSERT INTO archive SELECT id, 0, REPEAT('x', 7000) FROM sbtest1",
    "UPDATE archive SET body = REPEAT('w', 7000) WHERE id <= 2000",  # or the undo log's file grows during a stall
)
VISIT = (
    "\\set id random(1, 1000)\nUPDATE accounts SET visits = visits + 1, email = 'secret@example.com' WHERE id = :id;"
)
BROWSE = "\\set id random(1, 6000)\nSELECT seen FROM archive WHERE id = :id;"
TAKE_TURNS = "SELECT GET_LOCK('mail to secret@example.com', 60);\nSELECT RELEASE_LOCK('mail to secret@example.com');"


@contextmanager
def watched(server: Sandbox, out: Path, *grants: str) -> Iterator[Callable[[], float]]:
    """Yields the watch's clock, and ends the watch with Ctrl-C."""
    server.control.rows("CREATE USER watcher@localhost")
    for grant in grants:
        server.control.rows(f"GRANT {grant} TO watcher@localhost")
    url = f"mysql://watcher@/?unix_socket={server.address('socket').socket}"
    command = [str(Path(sys.executable).with_name("innolab")), "watch", url, "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout and any(line.startswith("Watching") for line in watch.stdout)
            began = time.monotonic()
            yield lambda: time.monotonic() - began
        finally:
            watch.send_signal(signal.SIGINT)
            watch.communicate()


@contextmanager
def users(server: Sandbox, script: str) -> Iterator[None]:
    """Eight of them, who think for 20 ms between their statements."""
    job = Job(server.address("socket"), catalog.scripts(script, {}), threads=8, think_ms=20, prepared=False)
    with closing(native.open_driver(job)) as driver:
        driver.start(3600, lambda: None)
        yield


def holding(server: Sandbox, *statements: str) -> None:
    with server.connect() as session:
        for sql in statements:
            session.rows(sql)
        time.sleep(STALL_S)


@contextmanager
def piled_up(server: Sandbox, waiters: int) -> Iterator[int]:
    """So many connections wait for one row of sbtest1. Yields the one that holds it. It ends the server."""
    sql = "UPDATE sbtest1 SET c = 'secret@example.com' WHERE id = 1"
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    patient = ["SET innodb_lock_wait_timeout = 3600"]
    with server.connect() as holder, server.address("socket").sockets([patient] * waiters) as sockets:
        holder.rows("BEGIN")
        holder.rows(sql)
        for socket in sockets:  # COM_QUERY, with no thread to wait for each answer
            socket.sendall((len(sql) + 1).to_bytes(4, "little") + b"\x03" + sql.encode())
        while counters.status(server.control)["row_lock_waiters"] < waiters:
            time.sleep(0.1)
        yield holder.rows("SELECT CONNECTION_ID()")[0][0]
        server.kill()  # which is quicker than letting the queue drain


def wait_for_a_stall(server: Sandbox) -> None:
    """How soon a bad disk stops the users depends on what the server happens to be flushing."""
    deadline, asked = time.monotonic() + LONGEST_S, [counters.status(server.control)["questions"]]
    while time.monotonic() < deadline:
        time.sleep(1)
        asked.append(counters.status(server.control)["questions"])
        if len(asked) > STALL_S and min(b - a for a, b in zip(asked, asked[3:], strict=False)) < STOPPED:
            return


def with_a_disk(server: Sandbox, disk: Disk, batch: list[str]) -> None:
    """The disk turns into this one for a while, and a batch job runs."""

    def job() -> None:
        with server.connect() as session:
            for sql in batch:
                session.rows(sql)

    assert server.disk
    server.disk.run_at(disk)
    (thread := threading.Thread(target=job)).start()
    (relief := threading.Timer(LONGEST_S, server.disk.run_at, [FAST])).start()  # SHOW STATUS can wait for the disk too
    wait_for_a_stall(server)
    relief.cancel()
    server.disk.run_at(FAST)
    thread.join()


def plant(engine: str, out: Path, *grants: str) -> dict[str, tuple[float, float]]:
    """Returns when each was planted, by the cause that it should be given."""
    planted = {}
    with ExitStack() as stack:
        server = stack.enter_context(snapshots.restored(engines.resolve(engine), DATA, SETTINGS, disk=FAST))
        server.wait_until_ready()
        assert server.disk
        server.disk.switch_on(server.control)
        server.control.rows("SELECT MAX(seen), MAX(visits) FROM accounts JOIN archive USING (id) WHERE id <= 300")
        server.control.rows("CHECKSUM TABLE accounts")
        load = stack.enter_context(ExitStack())
        load.enter_context(users(server, VISIT))
        clock = stack.enter_context(watched(server, out, *grants))

        @contextmanager
        def episode(name: str) -> Iterator[None]:
            time.sleep(CALM_S)
            start = clock()
            yield
            planted[name] = start, clock()

        with episode("row locks"):
            holding(server, "BEGIN", "SELECT COUNT(*) FROM accounts FOR UPDATE")
        with episode("table or metadata locks"):
            holding(server, "LOCK TABLES accounts WRITE")
        with episode("pause"):
            load.close()
            time.sleep(STALL_S)
            load.enter_context(users(server, VISIT))
        with episode("disk saturated"):
            with_a_disk(server, STUCK, [])
        with episode("checkpoint limit"):  # commits no longer wait for the disk, so it is the log that stops them
            server.control.rows("SET GLOBAL innodb_flush_log_at_trx_commit = 0")
            batch = (f"UPDATE archive SET body = REPEAT('{n % 10}', 7000) WHERE id <= 10" for n in range(1000))
            while (now := counters.sample(server))["modified_age_bytes"] < 0.96 * now["async_limit_bytes"]:
                server.control.rows(next(batch))
            with_a_disk(server, SLOW, ["UPDATE archive SET body = REPEAT('y', 7000) WHERE id <= 300"])
        load.close()
        load.enter_context(users(server, BROWSE))
        with episode("no free pages"):
            with_a_disk(server, STUCK, ["UPDATE archive SET seen = seen + 1"])
        load.close()
        load.enter_context(users(server, TAKE_TURNS))
        with episode("user locks"):
            holding(server, "SELECT GET_LOCK('mail to secret@example.com', 60)")
        with episode("server down"):
            load.close()
            server.kill()
            time.sleep(STALL_S)
            server.launch()
            server.wait_until_ready()
            load.enter_context(users(server, BROWSE))
        time.sleep(CALM_S)
    return planted


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    print(plant([*sys.argv, "mysql-8.4"][2], folder, "PROCESS ON *.*", "SELECT ON performance_schema.*"))
    manifest = store.read_manifest(folder)
    manifest["notes"].append("This is an example. Its stalls were planted in a sandbox, on an emulated disk.")
    store.write_manifest(folder, manifest)
