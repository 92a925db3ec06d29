"""The C program that plays a tape on a sandbox, and what it writes down."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import PIPE, STDOUT

import numpy as np

from innolab import processes
from innolab.database.replay.scratch import ScratchFile
from innolab.database.replay.tape import Tape
from innolab.errors import TrialFailed
from innolab.processes import Placement
from innolab.programs.binaries import binary
from innolab.servers.address import Address
from innolab.servers.connection import Connection
from innolab.servers.sandbox import Sandbox

# These match c/replay.h.
OUTCOME = np.dtype(
    [("insert_id", "u8"), ("ms", "f4"), ("ended_s", "f4")]
    + [(name, "u4") for name in ("rows", "changed", "matched", "sum", "chain")]
    + [("error", "u2"), ("warnings", "u1"), ("state", "u1")]
)
RAN = 1  # and did not have to wait for another connection's later statement

_GENERAL_CI, _MYSQL_8_DEFAULT = 45, 255


def collation(session: Connection) -> int:
    """The one that a client of this server's generation asks for as it connects."""
    known = session.rows("SHOW COLLATION WHERE Collation = 'utf8mb4_0900_ai_ci' AND `Default` = 'Yes'")
    return _MYSQL_8_DEFAULT if known else _GENERAL_CI


class Player:
    """`mode` and `number` are the last two arguments of c/replay.c."""

    def __init__(
        self, tape: Tape, address: Address, mode: str, number: int, placement: Placement | None = None
    ) -> None:
        with Connection(address, timeout=3600) as session:
            tape.counters.set(session)
            spoken = min(collation(session), tape.collation or _MYSQL_8_DEFAULT)
        self.file = ScratchFile()
        os.truncate(self.file.path, len(tape) * OUTCOME.itemsize)
        files = [file.path for file in (tape.steps_file, tape.text_file, self.file)]
        words = [address.socket, address.user, address.database, spoken, *files]
        command = [str(word) for word in (binary("replay"), *words, mode, number)]
        self._process = processes.spawn(command, placement, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
        self.pid, self._output = self._process.pid, processes.Lines()
        self._output.follow(self._process)
        try:
            if not self.hear(processes.patience()):
                raise TrialFailed("the replay did not start")
        except BaseException:
            self.close()
            raise

    def outcomes(self) -> np.ndarray:
        return self.file.mapped(OUTCOME)

    def tell(self, *numbers: int) -> None:
        assert self._process.stdin
        os.write(self._process.stdin.fileno(), " ".join(map(str, numbers)).encode() + b"\n")

    def hear(self, timeout: float) -> list[str] | None:
        if not (item := self._output.next(time.monotonic() + timeout)):
            return None
        if item[1] is None:
            raise TrialFailed("the replay died")
        if item[1].startswith("fatal "):
            raise TrialFailed(item[1].removeprefix("fatal "))
        return item[1].split(" ") if item[1] else self.hear(timeout)

    def close(self) -> None:
        self._output.close()
        processes.kill(self._process)


class InOrder:
    """Plays one statement at a time, in the log's order, a stretch at each call."""

    def __init__(self, player: Player, tape: Tape, server: Sandbox) -> None:
        self._player, self._server, self._end = player, server, len(tape)
        self.position, self.file = 0, player.file
        self.messages: list[tuple[str, int, int, str]] = []  # error or warning, step, code, and the raw text

    def play(self, until: int | None = None, seconds: float = 86400) -> None:
        self._player.tell(self._end if until is None else until, round(seconds * 1e9))
        while True:
            match self._player.hear(60):
                case ["done", position]:
                    self.position = int(position)
                    return
                case ["stalled", thread]:
                    self._player.tell(int(self._waits_for_lock(int(thread))))
                case [("error" | "warning") as kind, step, code, text]:
                    self.messages.append((kind, int(step), int(code), bytes.fromhex(text).decode(errors="replace")))

    def _waits_for_lock(self, thread: int) -> bool:
        """INNODB_TRX would be simpler to ask, but it is a cache that can be a tenth of a second old."""
        control = self._server.control
        states = [str(row[6]) for row in control.send("SHOW PROCESSLIST") if row[0] == thread]
        if any(re.match(r"Waiting for .*lock|User lock", state) for state in states):
            return True
        monitor = control.send("SHOW ENGINE INNODB STATUS")[0][2].partition("LIST OF TRANSACTIONS")[2]
        return bool(re.search(rf"^LOCK WAIT .*\n(?:.*\n)?\w+ thread id {thread},", monitor, re.MULTILINE))


@contextmanager
def in_order(tape: Tape, server: Sandbox, mode: str, placement: Placement | None = None) -> Iterator[InOrder]:
    assert server.pid
    player = Player(tape, server.address("socket"), mode, server.pid, placement)
    try:
        yield InOrder(player, tape, server)
    except TrialFailed as error:
        raise TrialFailed(f"The replay stopped: {server.last_words() or error}.") from None
    finally:
        player.close()
