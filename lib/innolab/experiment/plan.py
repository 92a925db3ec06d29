"""Arms into a shuffled plan, with what it will cost."""

import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from innolab import paths, processes, progress, sizes
from innolab.experiment import support
from innolab.experiment.arms import Arm
from innolab.experiment.setup import Setup
from innolab.host import machine
from innolab.programs import binaries
from innolab.servers import sandbox

_MB = 2**20


@dataclass(frozen=True)
class Trial:
    arm_id: int
    arm: Arm
    setup: Setup


@dataclass(frozen=True)
class Group:
    """Trials whose servers are up together and whose slices alternate; or one trial that runs alone and unbroken."""

    trials: tuple[Trial, ...]
    repeat: int
    seed: int
    slice_s: float | None
    tolerant: bool  # a server that will not start is a failed trial, and not the end of the run

    def servers(self) -> dict[str, list[Trial]]:
        by_server: dict[str, list[Trial]] = {}
        for trial in self.trials:
            by_server.setdefault(trial.setup.server_key(), []).append(trial)
        return by_server

    def seconds(self) -> float:
        starts = sum(0.8 + connections(t) / 2000 + t[0].setup.data.size_bytes / 300e6 for t in self.servers().values())
        return starts + sum(trial.setup.seconds + trial.setup.warmup_s for trial in self.trials)

    def memory_bytes(self) -> int:
        return sum(
            _size(trials[0].setup, "innodb_buffer_pool_size", "128M") + 400 * _MB + connections(trials) * _MB // 4
            for trials in self.servers().values()
        )

    def disk_bytes(self) -> int:
        setups = [trials[0].setup for trials in self.servers().values()]
        return sum(s.data.size_bytes + _size(s, "innodb_redo_log_capacity", "100M") + 100 * _MB for s in setups)

    def open_files(self) -> int:
        counts = [connections(trials) for trials in self.servers().values()]
        held = sum(len(trials[0].setup.hold) for trials in self.servers().values())
        in_server = max(max(counts) + sandbox.SPARE_CONNECTIONS, 100) + sandbox.RESERVED_FILES
        return max(in_server, held + max(trial.setup.threads for trial in self.trials) + 200)


Block = tuple[Group, ...]  # arms that are compared with each other, and so are measured on one host


@dataclass(frozen=True)
class Design:
    repeats: int
    slice_s: float | None
    group_by: tuple[str, ...]
    block_by: tuple[str, ...]
    tolerant: bool
    seed: int


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    summary: dict[str, Any]  # for the manifest
    refusal: str | None


def connections(trials: Sequence[Trial]) -> int:
    return sum(trial.setup.connections() for trial in trials) + len(trials[0].setup.hold)


def make(name: str, trials: Sequence[Trial], design: Design) -> Plan:
    """Runs on a host that will measure, since what is possible and what fits depend on it."""
    kept, notes = _with_available_driver(trials)
    reasons = {trial.arm_id: support.obstacle(trial.setup) for trial in kept}
    skipped = [{"arm": trial.arm, "reason": reasons[trial.arm_id]} for trial in kept if reasons[trial.arm_id]]
    kept = [trial for trial in kept if not reasons[trial.arm_id]]

    order = random.Random(f"{design.seed}/{name}")
    blocks: list[Block] = []
    for repeat in range(1, design.repeats + 1):
        for block in _split(order.sample(kept, len(kept)), design.block_by):
            together = _split(block, design.group_by) if design.slice_s else [[trial] for trial in block]
            groups = [Group(tuple(t), repeat, design.seed + repeat, design.slice_s, design.tolerant) for t in together]
            blocks.append(tuple(part for group in groups for part in _within_limits(group)))

    groups = [group for block in blocks for group in block]
    snapshots = {(trial.setup.engine, trial.setup.data.fingerprint): trial.setup.data.size_bytes for trial in kept}
    summary = {
        "arms": len(kept),
        "repeats": design.repeats,
        "slice_s": design.slice_s,
        "seconds": round(sum(group.seconds() for group in groups)),
        "memory_bytes": max((group.memory_bytes() for group in groups), default=0),
        "disk_bytes": max((group.disk_bytes() for group in groups), default=0) + sum(snapshots.values()),
        "workloads": sorted({f"{'+'.join(s.name for s in t.setup._scripts)} on {t.setup.data.name}" for t in kept}),
        "skipped": skipped,
        "notes": notes,
    }
    return Plan(blocks, summary, _refusal(summary, max((group.open_files() for group in groups), default=0)))


def _with_available_driver(trials: Sequence[Trial]) -> tuple[list[Trial], list[str]]:
    if not any(trial.setup.driver == "native" for trial in trials) or not (problem := binaries.missing("driver")):
        return list(trials), []
    kept = [trial for trial in trials if trial.setup.driver != "native"]
    for trial in trials:
        arm = trial.arm | ({"driver": "pymysql"} if "driver" in trial.arm else {})
        if trial.setup.driver == "native" and all(arm != other.arm for other in kept):
            kept.append(Trial(trial.arm_id, arm, replace(trial.setup, driver="pymysql", prepared=False)))
    return kept, [f"The native driver is not available: {problem}. Falling back to the slower pymysql driver."]


def _split(trials: Sequence[Trial], factors: Sequence[str]) -> list[list[Trial]]:
    parts: dict[str, list[Trial]] = {}
    for trial in trials:
        parts.setdefault(repr([trial.arm.get(factor) for factor in factors]), []).append(trial)
    return list(parts.values())


def _within_limits(group: Group) -> list[Group]:
    """Halve a group until its servers fit in memory together, and leave the machine room for other threads."""
    servers = list(group.servers().values())
    fits = group.memory_bytes() <= _usable_memory() and sum(map(connections, servers)) <= machine.thread_limit() // 2
    if fits or len(servers) == 1:
        return [group]
    halves = (servers[: len(servers) // 2], servers[len(servers) // 2 :])
    return [part for half in halves for part in _within_limits(replace(group, trials=tuple(sum(half, []))))]


def _refusal(summary: dict[str, Any], open_files: int) -> str | None:
    paths.cache().mkdir(parents=True, exist_ok=True)
    free, limit = shutil.disk_usage(paths.cache()).free, processes.raise_open_files()
    short = [
        f"{progress.size(summary[key])} of {what} where this machine has {progress.size(has)} to spare"
        for key, what, has in (("memory_bytes", "memory", _usable_memory()), ("disk_bytes", "disk", free))
        if summary[key] > has
    ]
    if short:
        return f"it needs {' and '.join(short)}. Choose a smaller profile, make room, or use a larger machine."
    if open_files > limit:
        return (
            f"it needs {open_files} open files and the hard limit is {limit}. Raise `ulimit -Hn` or use fewer threads."
        )
    return None


def _usable_memory() -> int:
    return int(0.9 * machine.memory_bytes())


def _size(setup: Setup, setting: str, default: str) -> int:
    return 0 if setup.existing else sizes.parse(setup.settings.get(setting, default))
