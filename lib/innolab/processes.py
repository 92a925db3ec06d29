"""Child processes that die with this one, even after kill -9."""

import os
import selectors
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import Any

from innolab.errors import LabError

# The controls of prctl(PR_SET_SPECULATION_CTRL) that each value of `speculation` mitigates.
SPECULATION = {"none": (), "ssbd": (0,), "indirect_branch": (1,), "both": (0, 1)}

# A child's limit on open files, where the hard limit allows as many. MySQL 5.5 and 5.7 set aside 16 bytes for each,
# and containers allow up to 2³⁰. A server whose settings need more raises its own limit.
CHILD_FILES = 2**17


@dataclass(frozen=True)
class Placement:
    cpus: tuple[int, ...] = ()  # empty: wherever this process may run
    speculation: str = "none"
    preload: str = ""  # a shared library's path
    environment: tuple[tuple[str, str], ...] = ()


def patience() -> float:
    """Seconds that a server may stay silent before it counts as frozen."""
    return float(os.environ.get("INNOLAB_PATIENCE_S", 60))


def spawn(command: Sequence[str | Path], placement: Placement | None = None, **options: Any) -> Popen[bytes]:
    """Start a child in a session of its own, so that Ctrl-C reaches only us and we stop things in order."""
    placement = placement or Placement()
    cpus, controls = (" ".join(map(str, numbers)) for numbers in (placement.cpus, SPECULATION[placement.speculation]))
    helper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_exec.py"))]
    return Popen(
        [*helper, str(os.getpid()), cpus, controls, placement.preload, str(CHILD_FILES), *map(str, command)],
        env=_inherited() | dict(placement.environment),
        start_new_session=True,
        **{"stdin": DEVNULL, **options},
    )


def _inherited() -> dict[str, str]:
    """This process's environment without what Dask adds to a worker's, which would change how a server allocates."""
    if not (dask := sys.modules.get("dask")):
        return dict(os.environ)
    added = {("PYTHONHASHSEED", "6640")}  # the nanny's own choice, which is in no configuration
    for section in ("pre-spawn-environ", "environ"):
        added |= {(name, str(value)) for name, value in dask.config.get(f"distributed.nanny.{section}", {}).items()}
    # A nanny leaves alone what its own environment already sets, so any other value is the user's.
    return {
        name: value for name, value in os.environ.items() if (name, value) not in added and not name.startswith("DASK_")
    }


def kill(process: Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in (process.stdin, process.stdout):
        if pipe:
            with suppress(BrokenPipeError):
                pipe.close()


def output(command: Sequence[str | Path], placement: Placement | None = None, **options: Any) -> str:
    """Run a tool to its end and return what it printed. If it fails, the error holds its last lines."""
    process = spawn(command, placement, **{"stdout": PIPE, "stderr": STDOUT, **options})
    try:
        text = process.communicate()[0].decode(errors="replace")
    finally:
        kill(process)
    if process.returncode:
        raise LabError(f"{Path(command[0]).name} failed: {' / '.join(text.strip().splitlines()[-3:])[-500:]}")
    return text


def raise_open_files() -> int:
    """Raise this process's limit on open files as far as it goes without root, and return it."""
    import resource  # Windows has none, and a replay imports this module

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


class Lines:
    """The output of several children, line by line, with a deadline."""

    def __init__(self) -> None:
        self._selector = selectors.PollSelector()
        self._partial: dict[int, bytes] = {}
        self._ready: deque[tuple[int, str | None]] = deque()

    def follow(self, process: Popen[bytes]) -> None:
        assert process.stdout
        self._selector.register(process.stdout.fileno(), selectors.EVENT_READ, process.pid)

    def next(self, deadline: float) -> tuple[int, str | None] | None:
        """A child's pid and its next line (None once it has closed its output), or None at the deadline."""
        while not self._ready:
            if not (events := self._selector.select(max(0, deadline - time.monotonic()))):
                return None
            for key, _ in events:
                chunk = os.read(key.fd, 1 << 16)
                *lines, self._partial[key.data] = (self._partial.get(key.data, b"") + chunk).split(b"\n")
                self._ready += [(key.data, line.decode(errors="replace")) for line in lines]
                if not chunk:
                    self._selector.unregister(key.fd)
                    self._ready.append((key.data, None))
        return self._ready.popleft()

    def close(self) -> None:
        self._selector.close()
