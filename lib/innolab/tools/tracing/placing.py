"""A probe that separates the threads which serve connections from a server's others."""

import ctypes
import functools
import os
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from innolab.errors import LabError
from innolab.host import machine, topology
from innolab.programs import binaries
from innolab.servers.public import Server
from innolab.tools.tracing import following, stepper
from innolab.tools.tracing.code import Code

_ONE_CORE = 1.6  # the slowdown of c/siblings.c is near 2 on one core, and seldom over 1.4 on two


@dataclass(frozen=True)
class ConnectionsOn:
    """A probe that puts a sandbox's connections on one CPU, and its background threads on the other cores.

    With the client on that CPU too, no query waits for a sleeping CPU to wake, or for purge to leave it. Where there is
    just one other CPU, the table `shared_core` numbers the slices after which the two were threads of one core.
    """

    cpu: int
    shares_server: ClassVar[bool] = True  # it looks after each of its own arm's slices, and counts no work

    def __call__(self, server: Server) -> Generator[Callable[[], None] | None, None, dict[str, pd.DataFrame]]:
        if problem := stepper.missing():
            raise stepper.cannot_trace(problem)
        layout = topology.read(machine.allowed_cpus()).set_index("cpu")["core"]
        if not server.pid or self.cpu not in layout:
            raise LabError(f"ConnectionsOn needs a sandbox, and one of the CPUs {layout.index.tolist()}.")
        others = layout.index[layout != layout[self.cpu]].tolist() or layout.index.tolist()
        with closing(Code(server.pid)) as code:
            for thread in map(int, os.listdir(f"/proc/{server.pid}/task")):
                with suppress(ProcessLookupError):
                    serves = following.waits_on(thread, code) is not None
                    os.sched_setaffinity(thread, [self.cpu] if serves else others)
        shared: list[bool] = []
        checkable = len(others) == 1 and others != [self.cpu]
        yield (lambda: shared.append(_slowdown()(self.cpu, others[0]) > _ONE_CORE)) if checkable else None
        return {"shared_core": pd.DataFrame({"slice": [number for number, one in enumerate(shared) if one]})}


@functools.cache
def _slowdown() -> Callable[[int, int], float]:
    function = ctypes.CDLL(binaries.binary("siblings")).slowdown
    function.restype = ctypes.c_double
    return function
