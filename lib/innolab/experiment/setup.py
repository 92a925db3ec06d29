"""What one arm asks for: its server, its load and its length."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, Protocol

from innolab.errors import LabError, did_you_mean
from innolab.experiment.arms import Arm
from innolab.load.drivers import DRIVERS
from innolab.processes import SPECULATION
from innolab.servers.engines import Engine
from innolab.servers.instance import Instance
from innolab.servers.public import Server
from innolab.workloads import catalog
from innolab.workloads.datasets import Dataset, sbtest
from innolab.workloads.script import Script

# A generator. It runs to its `yield` before the measured load and on from there afterwards. It may return tables
# by name, which are stored with the trial; under "trials" it returns a dict of further columns.
Probe = Callable[[Server], Generator[None, None, Mapping[str, Any] | None]]

TRANSPORTS = ("socket", "tcp", "tls")
_CHOICES = {"driver": DRIVERS, "transport": TRANSPORTS, "speculation": SPECULATION, "io": ("io_uring", "epoll")}


class Build(Protocol):
    """Another binary of the same engine, made on the host that measures it."""

    def missing(self) -> str | None: ...

    def apply(self, engine: Engine) -> Engine: ...


class Existing(Protocol):
    """A running server that can stand in for a sandbox."""

    @property
    def engine(self) -> Engine: ...

    def borrowed(
        self, data: Dataset, scripts: Sequence[Script], settings: Mapping[str, str]
    ) -> AbstractContextManager[Instance]: ...


@dataclass(frozen=True)
class Setup:
    """The options of Study.measure; runbooks/adding-a-study.md describes each."""

    # The server. Arms that agree on all of these share one while they are measured together.
    engine: str = "mysql-8.4"
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: Dataset = field(default_factory=sbtest)
    server: str = ""
    build: Build | None = None
    server_cpus: tuple[int, ...] = ()
    pin: bool = False
    speculation: str = "none"
    preload: str = ""
    companion: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    hold: Sequence[Sequence[str]] = ()
    strict: bool = True
    existing: Existing | None = None  # a running server to use in place of a sandbox

    # The load.
    workload: catalog.Source = "point_select"
    constants: Mapping[str, int] = field(default_factory=dict)
    driver: str = "native"
    transport: str = "socket"
    threads: int = 8
    prepared: bool = True
    rate: float | None = None
    session: Sequence[str] = ()
    client_cpus: tuple[int, ...] = ()
    processes: int | None = None
    io: str = "io_uring"
    beside: tuple[catalog.Source, int] | None = None

    # The trial.
    seconds: float = 2
    warmup_s: float = 0.5
    sample: bool = False
    probes: Sequence[Probe] = ()
    needs: Sequence[str] = ()

    # Filled in from the above, so that a worker needs none of the notebook's files.
    _scripts: tuple[Script, ...] = ()
    _beside_scripts: tuple[Script, ...] = ()

    def server_key(self) -> str:
        names = [field.name for field in fields(self)]
        return repr([getattr(self, name) for name in names[: names.index("workload")]])

    def connections(self) -> int:
        return self.threads + (self.beside[1] if self.beside else 0)

    def script_constants(self) -> dict[str, int]:
        return {**self.data.constants, **self.constants}


OPTIONS = [field.name for field in fields(Setup) if not field.name.startswith("_")]


def for_arm(arm: Arm, options: Mapping[str, Any]) -> Setup:
    """An option is a value or a function of the arm. Where it is not given, a factor of that name sets it."""
    for name in options:
        if name not in OPTIONS:
            raise LabError(f"measure() has no option {name}.{did_you_mean(name, OPTIONS)}")
    chosen = {name: value for name, value in arm.items() if name in OPTIONS}
    chosen |= {name: value(arm) if callable(value) else value for name, value in options.items()}
    for name in ("server_cpus", "client_cpus"):
        cpus = chosen.get(name, ())
        chosen[name] = tuple(map(int, str(cpus).split() if isinstance(cpus, str | Integral) else cpus))
    setup = Setup(**chosen)
    for name, choices in _CHOICES.items():
        if getattr(setup, name) not in choices:
            raise LabError(f"{name} must be one of {', '.join(choices)}, not {getattr(setup, name)!r}.")
    if setup.threads < 1 or setup.seconds <= 0 or setup.warmup_s < 0 or (setup.rate is not None and setup.rate <= 0):
        raise LabError(f"threads, seconds and rate must be above zero, in the arm {arm}.")
    constants = setup.script_constants()
    return replace(
        setup,
        threads=int(setup.threads),
        prepared=setup.prepared and setup.driver != "pymysql",
        _scripts=catalog.scripts(setup.workload, constants),
        _beside_scripts=catalog.scripts(setup.beside[0], constants) if setup.beside else (),
    )
