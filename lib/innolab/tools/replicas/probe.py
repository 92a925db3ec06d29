"""A probe that gives a trial's server a replica."""

from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import Any, ClassVar

import pandas as pd

from innolab.errors import LabError
from innolab.results.metrics import GAUGES
from innolab.servers import counters, emulated_disk
from innolab.servers.public import Server
from innolab.servers.sandbox import Sandbox
from innolab.tools.replicas.following import BEAT_S, Pair, following

_COUNTED = ("commits", "redo_syncs", "binlog_syncs", "data_syncs", "innodb_syncs", "rows_read", "pages_read")


@dataclass(frozen=True)
class Replica:
    """A probe: a second sandbox that follows the trial's server. It gives replica.csv, with `t_s` and `lag_s`.

    It has the source's settings apart from `settings`, and an emulated `disk` of its own if one is given.
    The trial fails unless it ends with the source's checksums.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    disk: Any = None
    needs: ClassVar[tuple[str, ...]] = ("tcp",)

    def __post_init__(self) -> None:
        emulated_disk.parse(self.disk)
        if not isinstance(self.settings, Mapping):
            raise LabError(f"A replica's settings must be a mapping, such as {{}}, and not {self.settings!r}.")

    def __call__(self, server: Server) -> Generator[None, None, dict[str, Any]]:
        if not isinstance(source := getattr(server, "_instance", None), Sandbox):
            raise LabError("A replica can follow only a sandbox. For a replica that exists, use `watch`.")
        over, disk = Event(), emulated_disk.parse(self.disk)
        with following(source, self.settings, disk) as pair, ThreadPoolExecutor(1) as pool:
            before = counters.sample(pair.replica)
            watching = pool.submit(_watch, pair, server, over)
            try:
                yield
            finally:
                over.set()
            lags, after = watching.result(), counters.sample(pair.replica)
            _hurry(pair.replica)
            pair.confirm_same()
        totals = {name: after[name] - before[name] for name in _COUNTED if name in after.keys() - GAUGES}
        columns = {"lag_s": lags["lag_s"].max(), **totals}
        return {"replica": lags, "trials": {f"replica_{name}": value for name, value in columns.items()}}


def _watch(pair: Pair, server: Server, over: Event) -> pd.DataFrame:
    rows = []
    while not over.wait(BEAT_S):
        if t_s := server.load_s():
            rows.append((t_s, pair.lag_s()))
            pair.beat()
    return pd.DataFrame(rows, columns=["t_s", "lag_s"], dtype=float).round(3)


def _hurry(replica: Sandbox) -> None:
    """What it has left to apply is no longer measured."""
    if replica.disk:
        replica.disk.confirm(replica.control)
        replica.disk.run_at(emulated_disk.Disk())
    replica.skip_syncs()
