"""A thread's instructions, counted by a library inside its own process. It is quicker than a trace, and says less."""

import ctypes
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

import numpy as np

from innolab import processes
from innolab.errors import LabError
from innolab.processes import Placement
from innolab.programs import binaries
from innolab.tools.tracing import following, stepper
from innolab.tools.tracing.code import Code

_ON, _COUNT, _ADDRESSES = range(3)  # places in the file that c/counter.c shares
_TGKILL = 234


@dataclass(frozen=True)
class Count:
    instructions: int
    code_bytes: int


class Counter:
    def __init__(self, file: str) -> None:
        """The process to be counted must be started with `placement`."""
        self._shared = np.memmap(file, np.int64, "w+", shape=_ADDRESSES + following.MOST_STEPS)
        self.placement = Placement(preload=str(binaries.binary("counter")), environment=(("INNOLAB_COUNTER", file),))

    def count(self, pid: int, client: following.Client, code: Code) -> Count:
        shared, thread = self._shared, following.thread_on(client.socket, pid, code)

        def until_idle() -> None:
            deadline = time.monotonic() + processes.patience()
            while not shared[_COUNT] or following.waits_on(thread, code) != client.socket:
                if time.monotonic() > deadline:
                    raise LabError("The count broke off, because the thread no longer waits for its connection.")
                time.sleep(0.002)

        shared[_ON], shared[_COUNT] = 1, 0
        try:
            ctypes.CDLL(None).syscall(_TGKILL, pid, thread, signal.SIGTRAP)
            until_idle()  # the signal has woken it
            shared[_COUNT] = 0
            for request in client.requests:
                request()
                until_idle()
            addresses = shared[_ADDRESSES : _ADDRESSES + shared[_COUNT]]
        finally:
            shared[_ON] = 0
        if len(addresses) == following.MOST_STEPS:
            raise following.TooLong(f"It takes over {following.MOST_STEPS:,} instructions.")
        return Count(len(addresses), code.bytes_touched(addresses))


@contextmanager
def opened() -> Iterator[Counter]:
    if problem := stepper.missing():
        raise stepper.cannot_trace(problem)
    with NamedTemporaryFile(prefix="innolab-") as file:
        yield Counter(file.name)
