"""A sandbox to work with by hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from innolab import locks, progress
from innolab.servers import engines, snapshots
from innolab.servers.sandbox import Sandbox
from innolab.workloads.datasets import Dataset


@contextmanager
def sandbox(
    engine: str = "mysql-8.4", data: Dataset | None = None, settings: Mapping[str, Any] | None = None
) -> Iterator[Sandbox]:
    """Start a private server on a fresh copy of `data`, and throw it away afterwards."""
    with locks.machine(), snapshots.restored(engines.resolve(engine), data, settings or {}) as server:
        server._await()
        progress.status("")
        yield server
