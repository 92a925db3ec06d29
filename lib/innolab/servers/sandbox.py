"""A private server on a data directory of its own. It reads no option file and dies with this process."""

import os
import re
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import STDOUT, Popen
from typing import Any

from innolab import processes, sizes
from innolab.errors import LabError, TrialFailed
from innolab.host import limits
from innolab.processes import Placement
from innolab.servers import dialect, emulated_disk, messages, schemas, tls
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError
from innolab.servers.engines import Engine
from innolab.servers.instance import DATABASE, Instance, WontStart
from innolab.workloads import lexer
from innolab.workloads.datasets import Dataset

RESERVED_FILES = 810  # mysqld lowers max_connections until this many descriptors are left for tables
SPARE_CONNECTIONS = 20
BACKGROUND_THREADS = 50  # at most. MySQL 8.4 has a further reading thread for every two CPUs
ALWAYS_RECORDED = (
    *(
        "innodb_buffer_pool_size",
        "innodb_buffer_pool_instances",
        "innodb_flush_log_at_trx_commit",
        "innodb_doublewrite",
    ),
    *("innodb_flush_method", "innodb_io_capacity", "innodb_io_capacity_max", "innodb_adaptive_hash_index", "log_bin"),
    "innodb_redo_log_capacity",
    *("innodb_max_dirty_pages_pct", "performance_schema", "character_set_server", "transaction_isolation"),
)


class Sandbox(Instance):
    made_from: tuple[Dataset | None, Mapping[str, Any]]  # with its settings, if it is a copy of a snapshot

    def __init__(
        self,
        engine: Engine,
        folder: Path,
        settings: Mapping[str, Any],
        connections: int = 0,
        transports: Collection[str] = (),
        placement: Placement | None = None,
        strict: bool = True,
        disk: emulated_disk.Disk | None = None,
    ) -> None:
        """`folder` comes from workspace.private_folder(), and holds the data directory in `data`."""
        self.engine, self.folder, self.datadir = engine, folder, folder / "data"
        self._placement, self.strict = engine.placed(placement), strict
        messages.learn(engine)
        if disk:
            self.disk = emulated_disk.Device(disk, folder)
            self._placement, settings = self.disk.attached(self._placement), {**settings, **emulated_disk.SETTINGS}
        self._network = sorted(set(transports) - {"socket"})
        self._root = Address("root", socket=str((folder / "run").resolve() / "s"), in_sandbox=True)
        self.database = DATABASE  # in which its connections begin, if in any
        self._password = secrets.token_hex(16)
        self._process: Popen[bytes] | None = None
        self._asked, self._lacking = dialect.translate(engine, settings)
        self._room = dialect.translate(engine, _room_for(connections))[0]
        if not strict:  # a user's baseline has the engine's own table cache, which may be what holds it back
            del self._room["table_open_cache"]
        for name in ("max_connections", "max_prepared_stmt_count"):
            if name in self._asked and not strict:  # a baseline that was written for other load must not refuse ours
                self._asked[name] = max(sizes.parse(self._asked[name]), self._room[name])

    def connect(self) -> Connection:
        return Connection(replace(self._root, database=self.database), timeout=7 * 86400)

    def skip_syncs(self) -> None:
        """For work that is not timed, where no commit has to reach the disk."""
        self.control.rows("SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL sync_binlog = 0")

    def pause(self, seconds: float) -> None:
        """Freeze the whole server for a while."""
        assert self._process
        self._process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(seconds)
        finally:
            self._process.send_signal(signal.SIGCONT)

    def restart(self, crash: bool = False) -> str:
        """Stop it, cleanly or with kill -9, and start it on the same data. Returns the new start's error log."""
        self.kill() if crash else self.shut_down()
        self.launch()
        self.wait_until_ready()
        return self._log()

    @contextmanager
    def launched(self, wait: bool = True) -> Iterator["Sandbox"]:
        try:
            self.launch()
            if wait:
                self.wait_until_ready()
            yield self
        finally:
            self.kill()  # its data is thrown away, so a clean stop would only cost time

    def configuration(self) -> list[str]:
        """The first of its arguments, which carry its settings."""
        return ["--no-defaults", *dialect.arguments({**self._room, **self._asked})]

    def launch(self) -> None:
        options = {**isolation(self.engine, self.folder), "socket": self._root.socket, "skip_name_resolve": None}
        if "mysqlx" in self.engine.options:
            options["mysqlx"] = "OFF"
        if self._network:
            self.port = free_port()
            options |= {"bind_address": "127.0.0.1", "port": self.port}
            options |= tls.write_certificate(self.folder) if "tls" in self._network else {}
        else:
            options["skip_networking"] = None
        Path(f"{self._root.socket}.lock").unlink(missing_ok=True)
        with (self.folder / "error.log").open("wb") as log:
            command = [str(self.engine.binary), *self.configuration(), *dialect.arguments(options)]
            self._process = processes.spawn(command, self._placement, stdout=log, stderr=STDOUT, cwd=self.folder)
        self.pid = self._process.pid

    def wait_until_ready(self) -> None:
        """Wait until it answers, and read back what it was asked for."""
        for attempts_left in (2, 1, 0):
            if self._answers():
                break
            if not (attempts_left and "Address already in use" in self._log()):  # someone took the port meanwhile
                raise WontStart(f"{self.engine.name} would not start. {self._telling_lines()}")
            self.launch()
        self.control.lift_limits()
        self.variables = dialect.in_force(self.control)
        self.control.rows(f"CREATE DATABASE IF NOT EXISTS {DATABASE}")
        self.control.rows(f"USE {DATABASE}")
        needed = {name: self._room[name] for name in ("max_connections",) if name not in self._asked}
        if wrong := dialect.mismatches(needed | (self._asked if self.strict else {}), self.variables):
            raise WontStart(
                f"{self.engine.name} did not take its settings: {'; '.join(wrong)}. Ask for values it accepts."
            )
        for transport in ("socket", *self._network):
            self._create_account(transport)

    def _answers(self) -> bool:
        assert self._process
        deadline = time.monotonic() + 20 * processes.patience()  # recovery and a large pool take their time
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as knock:
                listening = knock.connect_ex(str(self._root.socket)) == 0
            if listening:
                with suppress(TrialFailed):
                    self.control = Connection(self._root)
                    return True
            if "You may have to recover from a backup" in self._log():  # after a damaged page, recovery can hang
                return False
            time.sleep(0.02)
        return False

    def _create_account(self, transport: str) -> None:
        """Each transport has an account that can log in by no other."""
        address = self.address(transport)
        account = f"'{address.user}'@'{'localhost' if address.socket else address.host}'"
        with suppress(SqlError):
            self.control.rows(f"DROP USER {account}")
        self.control.rows(
            f"CREATE USER {account}" + (f" IDENTIFIED BY '{address.password}'" if address.password else "")
        )
        for schema in schemas.names(self.control):
            self.control.rows(f"GRANT ALL ON {lexer.quoted(schema)}.* TO {account}")
        if address.tls:
            self.control.rows(f"ALTER USER {account} REQUIRE SSL")
        if address.password:
            address.connect().close()  # fills the SHA-2 cache, without which sysbench would need TLS

    def address(self, transport: str) -> Address:
        if transport == "socket":
            return replace(self._root, user="lab_socket", database=self.database)
        address = Address(f"lab_{transport}", self._password, port=self.port, database=self.database, in_sandbox=True)
        return replace(address, tls=transport == "tls", tls_verifies="nothing")  # our own, on the loopback interface

    def shut_down(self) -> None:
        assert self._process
        self.control.close()
        del self.control
        self._process.terminate()
        if self._process.wait():
            raise LabError(f"{self.engine.name} did not stop cleanly. {self._telling_lines()}")

    def halt(self) -> None:
        """Stop it writing, from any thread. Whoever waits for it sees a lost connection."""
        if self._process:
            self._process.kill()

    def kill(self) -> None:
        if self._process:
            processes.kill(self._process)
        if hasattr(self, "control"):
            self.control.close()
            del self.control

    def facts(self) -> dict[str, Any]:
        settings = dialect.effective(dict.fromkeys((*ALWAYS_RECORDED, *self._room, *self._asked)), self.variables)
        adjusted = dialect.mismatches(self._asked, self.variables)
        return {**super().facts(), "settings": settings, "lacking": self._lacking, "adjusted": adjusted}

    def last_words(self) -> str | None:
        assert self._process
        time.sleep(0.1)  # its sockets close a moment before it can be reaped
        if (code := self._process.poll()) is None:
            return None
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        said = "" if code == -signal.SIGKILL else messages.of_crash(self._log())
        return f"the server {ending}" + f". Its error log has: {said}" * bool(said)

    def _log(self) -> str:
        text = (self.folder / "error.log").read_text(errors="replace")
        return re.sub(rf"{re.escape(str(self.folder))}|{re.escape(str(self._root.socket))}", "SANDBOX", text)

    def _telling_lines(self) -> str:
        if shutil.disk_usage(self.folder).free < 2**24:
            return "The disk that holds the cache is full: make room, or point INNOLAB_CACHE at a larger one."
        if (room := limits.thread_room()).threads < BACKGROUND_THREADS:
            return f"There is room for only {max(0, room.threads)} more threads, because {room.limit}. {room.remedy}."
        lines = self._log().splitlines()
        errors = [
            line for line in lines if re.search(r"error|fatal|signal|assert", line, re.I) and "Aborting" not in line
        ]
        return "Its error log says:\n  " + "\n  ".join(errors[:4] or lines[-4:])


def isolation(engine: Engine, folder: Path) -> dict[str, Any]:
    """The options that keep a server inside its folder."""
    options = {"basedir": engine.basedir, "datadir": folder / "data", "tmpdir": folder, "pid_file": folder / "pid"}
    texts = engine.shared_file("english/errmsg.sys")
    return {
        **options,
        **({"lc_messages_dir": texts.parents[1]} if texts else {}),
        **({"user": "root"} if os.geteuid() == 0 else {}),
        "secure_file_priv": (folder / "run").resolve(),
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _room_for(connections: int) -> dict[str, Any]:
    """The limits that must rise together for many connections."""
    connections, files = max(connections + SPARE_CONNECTIONS, 100), processes.raise_open_files()
    return {
        "max_connections": connections,
        "back_log": min(connections, 4096),
        "max_prepared_stmt_count": 1048576,
        "table_open_cache": max(400, min(8000, (files - connections - 10) // 2)),
        "open_files_limit": min(files, connections + 16100),
        "innodb_file_per_table": True,
    }
