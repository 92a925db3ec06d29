"""A copy of a server with its machine code rearranged by LLVM BOLT, from a profile taken under load."""

import os
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import Any

from innolab import locks, paths, processes, progress
from innolab.errors import LabError
from innolab.load import binding
from innolab.load.drivers import DRIVERS
from innolab.load.interface import Job
from innolab.probes import perf
from innolab.programs import binaries
from innolab.servers import snapshots
from innolab.servers.connection import SqlError
from innolab.servers.engines import Engine
from innolab.workloads import catalog
from innolab.workloads.datasets import Dataset, fingerprint

_BRANCH_RECORDS = ("-e", "cycles:u", "-j", "any,u")
_PLAIN_SAMPLES = ("-e", "cpu-clock:u", "-F", "10000")
_THREADS = 16


@dataclass(frozen=True)
class Bolt:
    """For the `build` option: the engine optimized for `workload`, which it is watched running for `seconds`."""

    workload: catalog.Source
    data: Dataset
    settings: Mapping[str, Any] = field(default_factory=dict)  # they decide which code is hot
    seconds: float = 20

    def missing(self) -> str | None:
        return missing()

    def apply(self, engine: Engine) -> Engine:
        stock = engine.binary.stat()
        scripts = catalog.scripts(self.workload, self.data.constants)
        key = fingerprint(engine.binary, stock.st_size, stock.st_mtime, scripts, self)
        folder = paths.cache() / "builds" / f"{engine.name}-bolt-{key}"
        optimized = replace(engine, binary=folder / "bin" / engine.binary.name)
        with locks.building(folder):
            if (folder / ".complete").exists():
                return optimized
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "bin").mkdir(parents=True)
            (folder / "lib").symlink_to(engine.basedir / "lib")  # the binary finds its libraries beside itself
            with progress.task(f"Profiling {engine.name} and optimizing it with BOLT"):
                self._optimize(engine, optimized.binary)
            if self._answers(engine) != self._answers(optimized):
                raise LabError(
                    f"The optimized {engine.name} answers differently from the stock one, so it is not used."
                )
            for binary in (engine.binary, optimized.binary):
                _evict(binary)
            (folder / ".complete").touch()
        return optimized

    def _optimize(self, engine: Engine, target: Path) -> None:
        samples, profile = target.with_name("perf.data"), target.with_name("profile")
        branches = perf.can_record(*_BRANCH_RECORDS)
        self._train(engine, samples, _BRANCH_RECORDS if branches else _PLAIN_SAMPLES)
        processes.output(
            [_tool("perf2bolt"), engine.binary, "-p", samples, "-o", profile, *([] if branches else ["-nl"])]
        )
        options = ["-reorder-blocks=ext-tsp", "-lite"]
        if branches:  # plain samples miss short hot blocks, and splitting those off as cold costs the whole gain
            options += ["-split-functions", "-split-all-cold"]
        if _has_relocations(engine.binary):  # only then can whole functions move
            options += ["-reorder-functions=cdsort"]
        processes.output([_tool("llvm-bolt"), engine.binary, "-data", profile, "-o", target, *options])
        samples.unlink()

    def _train(self, engine: Engine, samples: Path, events: tuple[str, ...]) -> None:
        with snapshots.restored(engine, self.data, self.settings, connections=_THREADS) as server:
            server.wait_until_ready()
            scripts = binding.bind(catalog.scripts(self.workload, self.data.constants), server.address("socket"))
            job = Job(server.address("socket"), tuple(scripts), _THREADS)
            assert server.pid
            driver = DRIVERS["pymysql" if binaries.missing("driver") else "native"](job)
            with closing(driver), perf.recording(server.pid, samples, events):
                driver.start(self.seconds, lambda: None)
                driver.wait(self.seconds + processes.patience())

    def _answers(self, engine: Engine) -> list[object]:
        """Every reply to 200 transactions with fixed keys, and then the tables' checksums."""
        answers: list[object] = []
        with snapshots.restored(engine, self.data, self.settings) as server:
            server.wait_until_ready()
            for script in catalog.scripts(self.workload, self.data.constants):
                for _, sql in (step for seed in range(200) for step in script.render(Random(seed))):
                    try:
                        answers.append(server.control.rows(sql))
                    except SqlError as error:
                        answers.append(error.code)
            return answers + [server.control.rows(f"CHECKSUM TABLE {t}") for t in snapshots.tables(server.control)]


def missing() -> str | None:
    if not (_tool("llvm-bolt") and _tool("perf2bolt")):
        return "LLVM BOLT is not installed (Debian: apt install bolt-19)"
    return perf.missing()


def _tool(name: str) -> str:
    """Debian keeps the plain names, by which perf2bolt knows itself, in a folder for each version."""
    folders = [os.environ.get("PATH", ""), *map(str, sorted(Path("/usr/lib").glob("llvm-*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(folders)) or ""


def _evict(binary: Path) -> None:
    """A file that was just written can sit in the page cache in other page sizes than one that was read from disk."""
    with binary.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _has_relocations(binary: Path) -> bool:
    with binary.open("rb") as file:
        file.seek(max(0, binary.stat().st_size - 2**20))  # the section names are at the end
        return b".rela.text\0" in file.read()
