"""A disk of a stated speed, of which each sandbox has its own. programs/c/disk.c is the emulation."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from innolab.errors import LabError, did_you_mean
from innolab.processes import Placement
from innolab.programs import binaries
from innolab.servers.connection import Connection

SETTINGS = {"innodb_use_native_aio": False}  # the kernel's asynchronous I/O would pass the emulation by

_EXAMPLE = "iops=3000,mb_per_s=125,latency_ms=0.2,fsync_ms=1"
# struct device of disk_device.h
_FIELDS = (
    *("on", "operation_ns", "byte_ps", "latency_ns", "sync_ns", "cache_bytes"),
    *("free_at", "busy_until", "busy_ns", "reads", "read_bytes", "writes", "write_bytes", "dirty_bytes"),
    *("handed_out", "other", "data", "redo", "binlog", "text_log"),
)
_CACHE_MB = 1024
_UNSETTLED_BYTES = 2**18  # the server's counters and the device's are not read at one instant


@dataclass(frozen=True)
class Disk:
    iops: float = math.inf
    mb_per_s: float = math.inf
    latency_ms: float = 0
    fsync_ms: float = 0
    cache_mb: float = 0  # the page cache; where none is stated, it has _CACHE_MB

    def __str__(self) -> str:
        return ",".join(f"{name}={value:.10g}" for name, value in asdict(self).items() if 0 < value < math.inf)

    def in_words(self) -> str:
        forms = ("{:,.0f} operations a second", "{:g} MB/s", "{:g} ms for a request", "{:g} ms for an fsync")
        stated = zip((*forms, "{:,.0f} MB of page cache"), asdict(self).values(), strict=True)
        return ", ".join(form.format(value) for form, value in stated if 0 < value < math.inf)


def parse(spec: Any) -> Disk | None:
    """None for `real`. Otherwise from a mapping, or from text such as the example."""
    if spec is None or str(spec).strip().lower() in ("", "real"):
        return None
    if isinstance(spec, str):
        spec = dict(part.partition("=")[::2] for part in re.split(r"[\s,;]+", re.sub(r"\s*=\s*", "=", spec.strip())))
    if not isinstance(spec, Mapping):
        raise LabError(f"disk must be real, or describe a device as in {_EXAMPLE}, not {spec!r}.")
    names, numbers = [field.name for field in fields(Disk)], {}
    for given, value in spec.items():
        if (name := str(given).lower()) not in names:
            hint = did_you_mean(name, names)
            raise LabError(f"A disk has no {given!r}.{hint} Write real, or describe a device as in {_EXAMPLE}.")
        numbers[name] = float(value) if re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)?", str(value)) else math.nan
        if not (numbers[name] >= 0 if name.endswith("_ms") else numbers[name] >= 1):
            raise LabError(f"The disk's {name} must be a number of at least {int(name[-3:] != '_ms')}, not {value!r}.")
    if not str(replace(disk := Disk(**numbers), cache_mb=0)):
        raise LabError(f"An emulated disk needs at least one limit, as in {_EXAMPLE}.")
    return disk


class Device:
    """One server's disk. It takes no time until it is switched on, so that starting the server stays quick."""

    def __init__(self, disk: Disk, folder: Path) -> None:
        self._file, self._datadir = folder / "device", folder / "data"
        self._shared = np.memmap(self._file, np.int64, "w+", shape=len(_FIELDS))
        self._before: dict[str, float] = {}
        self.run_at(disk)

    def run_at(self, disk: Disk) -> None:
        self._shared[1:5] = 1e9 / disk.iops, 1e12 / 2**20 / disk.mb_per_s, 1e6 * disk.latency_ms, 1e6 * disk.fsync_ms
        self._shared[5] = min(disk.cache_mb or _CACHE_MB, 2**40) * 2**20

    def attached(self, placement: Placement) -> Placement:
        where = (("INNOLAB_DISK", str(self._file)), ("INNOLAB_DISK_FOLDER", str(self._datadir)))
        preload = ":".join(filter(None, [placement.preload, str(binaries.binary("disk"))]))
        return replace(placement, preload=preload, environment=placement.environment + where)

    def switch_on(self, control: Connection | None = None) -> None:
        self._shared[0] = 1
        if control:
            self._before = self._by_the_server(control)

    def counters(self) -> dict[str, float]:
        now = self.read()
        totals = {f"disk_{name}": now[name] for name in ("reads", "read_bytes", "writes", "write_bytes")}
        return totals | {"disk_busy_s": now["busy_ns"] / 1e9}

    def confirm(self, control: Connection) -> None:
        """What the server says it has read and written must have come through the emulation."""
        said, seen = self._by_the_server(control), self.read()
        for what, field in (
            ("reads", "handed_out"),
            ("data writes", "data"),
            ("redo", "redo"),
            ("binary log", "binlog"),
        ):
            if seen[field] + _UNSETTLED_BYTES < (expected := said[field] - self._before[field]) / 2:
                raise LabError(
                    f"The server's {what} passed the emulated disk by: it counts {expected / 2**20:.1f} MB, and the "
                    f"disk saw {seen[field] / 2**20:.1f}. This binary cannot be measured on one, so set disk to real."
                )

    def read(self) -> dict[str, float]:
        return dict(zip(_FIELDS, map(float, self._shared), strict=True))

    def _by_the_server(self, control: Connection) -> dict[str, float]:
        names = ("Innodb_page_size", "Innodb_pages_read", "Innodb_pages_written", "Innodb_os_log_written")
        status = dict(control.rows(f"SHOW GLOBAL STATUS WHERE Variable_name IN {names}"))
        page, read, written, redo = (int(status[name]) for name in names)
        binlog = sum(file.stat().st_size for file in self._datadir.glob("binlog.[0-9]*"))
        return {"handed_out": read * page, "data": written * page, "redo": redo, "binlog": binlog}
