"""Keep sandboxes from filling the disk: count what one will take, and stop it while there is still room."""

import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from innolab import progress
from innolab.errors import LabError
from innolab.servers import dialect
from innolab.servers.engines import Engine

_MB = 2**20
_USUAL_REDO = 100 * _MB
_OWN_FILES = 100 * _MB  # system tables, undo, doublewrite and temporary files
_BINLOG_PER_S = 10 * _MB  # an allowance for a load that writes; the watch stops one that writes more
_REMEDY = "Make room, ask for less data or a smaller redo log, or point INNOLAB_CACHE at a larger disk."
_promised: dict[Path, int] = {}  # to each sandbox of this process, which takes a while to make its files


def spare(folder: Path) -> int:
    """The bytes that the lab may fill. It leaves 2 GB of the disk free, or a tenth of a small one."""
    usage = shutil.disk_usage(folder)
    return usage.free - min(usage.total // 10, 2048 * _MB)


def needed(engine: Engine, settings: Mapping[str, Any], writing_s: float = 0) -> int:
    """The bytes that a server takes besides its tables, if its load writes for that long."""
    native = dialect.translate(engine, settings)[0]
    logged = bool(dialect.normal(native.get("log_bin", engine.since((8, 0)))))
    return _OWN_FILES + (dialect.redo_capacity(engine, native) or _USUAL_REDO) + int(logged * writing_s * _BINLOG_PER_S)


@contextmanager
def watched(folder: Path, size: int, stop: Callable[[], None]) -> Iterator[None]:
    """Set `size` bytes aside for the folder, and call `stop` if the disk runs low all the same."""
    left = spare(folder) - sum(max(0, promised - _taken(other)) for other, promised in list(_promised.items()))
    if size > left:
        has = progress.size(max(0, left))
        raise LabError(f"A server needs {progress.size(size)} of disk where this machine has {has} to spare. {_REMEDY}")
    over, low = threading.Event(), threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            if spare(folder) < 0:
                low.set()
                stop()

    _promised[folder] = size
    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        del _promised[folder]
        if low.is_set():  # in place of the lost connection that came of it
            raise LabError(f"The server was stopped before it filled the disk. Finished trials are kept. {_REMEDY}")


def _taken(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # the server has just removed it
            total += 512 * path.lstat().st_blocks
    return total
