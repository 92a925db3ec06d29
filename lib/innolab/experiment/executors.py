"""Where a plan's blocks run: on this machine, or on the workers of a Dask scheduler."""

import hashlib
import os
import socket
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from innolab import locks
from innolab.experiment.execute import Result, run_group
from innolab.experiment.plan import Block, Group
from innolab.host import machine

T = TypeVar("T")


@dataclass(frozen=True)
class Finished:
    group: Group
    results: list[Result]
    host_key: str
    host_facts: dict[str, Any]


class Executor(Protocol):
    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on a host that measures, with that host otherwise idle."""

    def run(self, blocks: Sequence[Block], salt: str, pulse: Callable[[], None]) -> Generator[Finished, None, None]: ...

    def close(self) -> None: ...


class Local:
    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        with locks.machine():
            return function(*arguments)

    def run(self, blocks: Sequence[Block], salt: str, pulse: Callable[[], None]) -> Generator[Finished, None, None]:
        with locks.machine():
            for block in blocks:
                for group in block:
                    yield Finished(group, run_group(group, pulse), host_key(salt), machine.facts())

    def close(self) -> None:
        pass


def host_key(salt: str) -> str:
    """Tells hosts apart within one run without naming them. Whatever has its own machine lock counts as a host."""
    return hashlib.sha256(f"{salt}/{socket.gethostname()}/{os.environ.get('INNOLAB_LOCK')}".encode()).hexdigest()[:4]
