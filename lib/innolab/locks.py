"""File locks, which the kernel releases however their holder ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from innolab import progress

if sys.platform != "win32":  # where only replay works, which locks nothing
    import fcntl

_machine: int | None = None


def try_lock(path: Path) -> int | None:
    """Lock a file or folder that exists, and return the descriptor to close; None if another process has it."""
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


@contextmanager
def machine() -> Iterator[None]:
    """Have the machine to ourselves, as far as other innolab runs go, whoever started them."""
    global _machine
    if _machine is not None:
        yield
        return
    path = Path(os.environ.get("INNOLAB_LOCK") or "/tmp/innolab.lock")
    if not path.exists():
        path.touch()
        path.chmod(0o644)
    fd = try_lock(path)
    try:
        if fd is None:
            progress.status("Another innolab run is measuring on this machine. Waiting for it to end.")
            fd = os.open(path, os.O_RDONLY)
            fcntl.flock(fd, fcntl.LOCK_EX)
        _machine = fd
        yield
    finally:
        # An unattended run keeps the lock until it exits, so that two runs do not take turns between experiments.
        if fd is not None and not (progress.EVENTS in os.environ and _machine is not None):
            os.close(fd)
            _machine = None


@contextmanager
def held(path: Path) -> Iterator[None]:
    fd = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)  # NFS locks only what is open for writing
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


@contextmanager
def building(target: Path) -> Iterator[None]:
    """Have one entry of the cache to ourselves, which hosts that share a home folder need."""
    target.parent.mkdir(parents=True, exist_ok=True)
    (lock := target.with_name(f".{target.name}.lock")).touch()
    with held(lock):
        yield
