"""Threads that are followed while each answers some requests on its socket."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import psutil

from innolab import processes, progress
from innolab.errors import LabError
from innolab.tools.tracing import stepper
from innolab.tools.tracing.code import Code
from innolab.tools.tracing.walk import Walk

MOST_STEPS = 5_000_000  # for each thread
_TURN, _LONGEST_TURN, _LAST_STEPS = 1000, 20_000, 40
_ASLEEP_S = 0.1  # after which a thread is taken to be waiting for the other
_READS, _POLLS = {0, 45}, {7, 271, 219}  # read, recvfrom; poll, ppoll, and restart_syscall, as which a poll goes on


class TooLong(LabError):
    """A trace has reached MOST_STEPS."""


@dataclass(frozen=True)
class Client:
    socket: int  # the descriptor, in the traced process, on which its requests arrive
    requests: Sequence[Callable[[], object]]  # each sends one, and waits for the reply
    expected: int = 0  # instructions, if the caller can guess them


class Followed:
    def __init__(
        self, code: Code, thread: int, steps: stepper.Stepper, client: Client, pool: ThreadPoolExecutor
    ) -> None:
        self.walk = Walk(code)
        self.ends: list[int] = []  # of each request, in instructions
        self._thread, self._stepper, self._socket, self._pool = thread, steps, client.socket, pool
        self._requests = deque(client.requests)
        self._reply: Future[object] | None = None
        while steps.step() or not self._idle():  # attaching has woken it
            pass

    @property
    def finished(self) -> bool:
        return not (self._requests or self._reply)

    def take_turn(self, length: int) -> None:
        """Go on until it holds no exclusive lock, so that a thread whose turn is next never finds one taken."""
        walk, moved = self.walk, time.monotonic()
        first_step, first_instruction = walk.steps, len(walk.addresses)
        while not self.finished:
            taken = walk.steps - first_step
            holding = any(hold.start >= first_instruction for hold in walk.holds.exclusive)
            if taken >= (_LONGEST_TURN if holding else length):
                return
            self._reply = self._reply or self._pool.submit(self._requests.popleft())
            if steps := self._stepper.step(length - taken if taken < length else _LAST_STEPS):
                walk.take(steps)
                moved = time.monotonic()
            elif self._reply.done() and (self._idle() or self._hung_up()):
                reply, self._reply = self._reply, None
                reply.result()
                walk.rest()
                self.ends.append(len(walk.addresses))
            elif time.monotonic() - moved > _ASLEEP_S and _is_asleep(self._thread) and not self._idle():
                return

    def _idle(self) -> bool:
        return waits_on(self._thread, self.walk.code) == self._socket

    def _hung_up(self) -> bool:
        return not os.path.lexists(f"/proc/{self._thread}/fd/{self._socket}")


@contextmanager
def follow(pid: int, clients: Sequence[Client], decoded: Code | None = None) -> Iterator[list[Followed]]:
    """The clients' threads take short turns. So they run at once, each with objects of its own, and never contend.

    Several traces of one process can share its `decoded` code, which saves each of them a second or two.
    """
    load = psutil.cpu_percent(0.05, percpu=True)
    cpus = sorted(os.sched_getaffinity(pid), key=lambda cpu: load[cpu])
    with closing(Code(pid)) if decoded is None else nullcontext(decoded) as code:
        pool = ThreadPoolExecutor(len(clients))
        with ExitStack() as stack, progress.task("Tracing") as show:
            stack.callback(pool.shutdown, wait=False)
            followed = []
            for number, client in enumerate(clients):
                thread = thread_on(client.socket, pid, code)
                steps = stack.enter_context(stepper.attached(thread, cpus[number % len(cpus)]))  # for per-CPU counters
                followed.append(Followed(code, thread, steps, client, pool))
            _run(followed, max(client.expected for client in clients), show)
        yield followed


def _run(followed: list[Followed], expected: int, show: Callable[[str], None]) -> None:
    started = shown = time.monotonic()
    while busy := [one for one in followed if not one.finished]:
        for one in busy:
            one.take_turn(_TURN)
            if one.walk.steps > MOST_STEPS:
                raise TooLong(
                    f"The trace reached its limit of {MOST_STEPS:,} instructions, and was given up. "
                    "Trace fewer statements, or ones that read fewer rows."
                )
        if time.monotonic() - shown > 1:
            shown, done = time.monotonic(), max(1, *(len(one.walk.addresses) for one in followed))
            how, total = ("about", expected) if done < expected else ("at most", MOST_STEPS)
            left = progress.duration(max(1, (shown - started) * (total - done) / done))
            show(f"Tracing: {done:,} instructions, {how} {left} left")


def thread_on(socket: int, pid: int, code: Code) -> int:
    deadline = time.monotonic() + processes.patience()
    while time.monotonic() < deadline:
        for thread in sorted(map(int, os.listdir(f"/proc/{pid}/task")), reverse=True):
            if waits_on(thread, code) == socket:
                return thread
        time.sleep(0.01)
    raise LabError("No thread of the server waits for the connection that is to be traced.")


def waits_on(thread: int, code: Code) -> int | None:
    """The descriptor from which a sleeping thread expects input."""
    try:
        call = Path(f"/proc/{thread}/syscall").read_text()
        if not _is_asleep(thread) or call != Path(f"/proc/{thread}/syscall").read_text() or call.startswith("running"):
            return None
    except PermissionError as error:
        raise stepper.forbidden(str(error.strerror)) from None
    except (FileNotFoundError, ProcessLookupError):
        return None
    number, argument = (int(word, 0) for word in call.split()[:2])
    if number in _READS:
        return argument
    return int.from_bytes(code.read(argument, 4), "little") if number in _POLLS else None


def _is_asleep(thread: int) -> bool:
    try:
        return Path(f"/proc/{thread}/task/{thread}/stat").read_text().rpartition(") ")[2].startswith("S")
    except (FileNotFoundError, ProcessLookupError):
        return False
