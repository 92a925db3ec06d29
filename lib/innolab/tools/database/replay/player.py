"""The C program that plays a tape on a sandbox, and what it writes down."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from subprocess import PIPE, STDOUT

import numpy as np

from innolab import processes, progress
from innolab.errors import TrialFailed
from innolab.host import cpu
from innolab.processes import Placement
from innolab.programs.binaries import binary
from innolab.servers.address import Address
from innolab.servers.connection import Connection, SqlError
from innolab.servers.sandbox import Sandbox
from innolab.tools.database.replay.scratch import ScratchFile
from innolab.tools.database.replay.tape import Tape

# These match c/tape.h.
OUTCOME = np.dtype(
    [("insert_id", "u8"), ("sums_at", "u8"), ("ms", "f4"), ("ended_s", "f4")]
    + [(name, "u4") for name in ("rows", "changed", "matched", "columns", "names", "sum", "chain")]
    + [("error", "u2"), ("warnings", "u1"), ("state", "u1")]
)
RAN = 1  # and did not have to wait for another connection's later statement
STOPPED, _ENDLESS = 2**16 - 1, 128  # the error of a statement that had to be stopped, and the flag of its steps

# A statement is stopped after _TIMES as long as it was expected to take, and at the earliest after LEAST_LIMIT_S.
LEAST_LIMIT_S, _TIMES, _UNKNOWN_LIMIT_S = 20, 20, 300

Message = tuple[str, int, int, str]  # error, warning or column; its step; its code or place; and the raw text

_GENERAL_CI, _MYSQL_8_DEFAULT = 45, 255


def collation(session: Connection) -> int:
    """The one that a client of this server's generation asks for as it connects."""
    known = session.rows("SHOW COLLATION WHERE Collation = 'utf8mb4_0900_ai_ci' AND `Default` = 'Yes'")
    return _MYSQL_8_DEFAULT if known else _GENERAL_CI


def set_up(tape: Tape, address: Address, outcomes: ScratchFile, sums: ScratchFile) -> list[str]:
    """Make the server and the files ready for a tape. Returns the command of c/replay.c, up to its mode."""
    with Connection(address, timeout=3600) as session:
        tape.counters.set(session)
        spoken = min(collation(session), tape.collation or _MYSQL_8_DEFAULT)
    os.truncate(outcomes.path, len(tape) * OUTCOME.itemsize)
    files = [file.path for file in (tape.steps_file, tape.text_file, outcomes, sums)]
    return [str(word) for word in (binary("replay"), address.socket, address.user, address.database, spoken, *files)]


class Player:
    """Plays in order. `mode` and `number` are the last two arguments of c/replay.c."""

    def __init__(
        self, tape: Tape, address: Address, mode: str, number: int, placement: Placement | None = None
    ) -> None:
        self.file, self.sums_file = ScratchFile(), ScratchFile()
        command = [*set_up(tape, address, self.file, self.sums_file), mode, str(number)]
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

    def __init__(self, player: Player, tape: Tape, server: Sandbox, expected_s: np.ndarray) -> None:
        self._player, self._tape, self._server, self._expected_s = player, tape, server, expected_s
        self._running_since: dict[int, float] = {}  # by step
        self.position, self.file, self.sums_file = 0, player.file, player.sums_file
        self.messages: list[Message] = []

    def keep_to(self, one_cpu: int) -> None:
        """The server and the player take turns, which is quicker if neither has to wake another CPU."""
        assert self._server.pid
        cpu.move([self._server.pid, self._player.pid], [one_cpu])

    def play(self, until: int, seconds: float = 86400) -> None:
        self._player.tell(until, round(seconds * 1e9))
        while True:
            match self._player.hear(60):
                case ["done", position]:
                    self.position = int(position)
                    return
                case ["stalled", position, *pairs]:
                    threads = dict(zip(map(int, pairs[::2]), map(int, pairs[1::2]), strict=True))
                    self._player.tell(int(self._all_wait(threads, has_ended=int(position) == len(self._tape))))
                case [("error" | "warning" | "column") as kind, step, code, text]:
                    self.messages.append((kind, int(step), int(code), bytes.fromhex(text).decode(errors="replace")))

    def _all_wait(self, threads: Mapping[int, int], has_ended: bool) -> bool:
        """A wait for a lock is no fault of the statement's, until the log has ended and nothing can release it."""
        waiting, now = self._waiting_for_locks(), time.monotonic()
        for step, thread in threads.items():
            if thread in waiting and not has_ended:
                self._running_since.pop(step, None)
            elif now - self._running_since.setdefault(step, now) > (limit_s := self._limit_s(step)):
                self._stop(step, thread, limit_s)
        return waiting.issuperset(threads.values())

    def _waiting_for_locks(self) -> set[int]:
        """INNODB_TRX would be simpler to ask, but it is a cache that can be a tenth of a second old."""
        control = self._server.control
        states = {row[0]: str(row[6]) for row in control.send("SHOW PROCESSLIST")}
        monitor = control.send("SHOW ENGINE INNODB STATUS")[0][2].partition("LIST OF TRANSACTIONS")[2]
        for_rows = re.findall(r"^LOCK WAIT .*\n(?:.*\n)??\w+ thread id (\d+),", monitor, re.MULTILINE)
        others = {thread for thread, state in states.items() if re.match(r"Waiting for .*lock|User lock", state)}
        return others | set(map(int, for_rows))

    def _limit_s(self, step: int) -> float:
        expected_s = float(self._expected_s[step])
        return _UNKNOWN_LIMIT_S if math.isnan(expected_s) else max(LEAST_LIMIT_S, _TIMES * expected_s)

    def _stop(self, step: int, thread: int, limit_s: float) -> None:
        """Its later executions would each take as long again, so no replay of this tape sends them."""
        steps = self._tape.steps()[step:]
        steps["flags"][steps["statement"] == steps["statement"][0]] |= _ENDLESS
        self.messages.append(("error", step, STOPPED, f"no answer within {progress.duration(limit_s)}"))
        with suppress(SqlError):  # its connection has just ended
            self._server.control.rows(f"KILL QUERY {thread}")


@contextmanager
def in_order(tape: Tape, server: Sandbox, mode: str, expected_s: np.ndarray) -> Iterator[InOrder]:
    """`expected_s` has the time that each step should take, as far as that is known."""
    assert server.pid
    player = Player(tape, server.address("socket"), mode, server.pid)
    try:
        yield InOrder(player, tape, server, expected_s)
    except TrialFailed as error:
        raise TrialFailed(f"The replay stopped: {server.last_words() or error}.") from None
    finally:
        player.close()
