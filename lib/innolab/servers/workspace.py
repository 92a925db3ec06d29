"""Private folders for sandboxes. One that a killed run left behind is swept up by the next run."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from innolab import locks, paths

_SOCKETS = "innolab-socket-"


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder in the cache. Its `run` links to a second one, whose path is short enough for a socket."""
    parent = (paths.cache() / "sandboxes").resolve()  # it may be a link to another file system
    parent.mkdir(parents=True, exist_ok=True)
    with locks.held(parent):  # or a sweep could take a folder between its making and its locking
        sweep()
        folder = Path(tempfile.mkdtemp(dir=parent))
        lock = locks.try_lock(folder)
    try:
        short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 60 else "/tmp"
        (folder / "run").symlink_to(tempfile.mkdtemp(prefix=_SOCKETS, dir=short))
        yield folder
    finally:
        _remove(folder)
        if lock is not None:
            os.close(lock)


def sweep() -> None:
    for folder in (paths.cache() / "sandboxes").glob("*"):
        with suppress(FileNotFoundError):  # its owner is removing it
            if (lock := locks.try_lock(folder)) is not None:
                _remove(folder)
                os.close(lock)


def _remove(folder: Path) -> None:
    if (sockets := (folder / "run").resolve()).name.startswith(_SOCKETS):
        shutil.rmtree(sockets, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
