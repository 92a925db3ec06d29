"""Measure one group of trials on freshly started servers."""

import os
import random
import shlex
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from subprocess import DEVNULL
from typing import Any

import pandas as pd

from innolab import paths, processes
from innolab.errors import LabError, TrialFailed
from innolab.experiment.load import Load, fits_in_pool, placements
from innolab.experiment.plan import Group, Trial, connections
from innolab.servers import counters, engines, snapshots
from innolab.servers.instance import Instance, WontStart
from innolab.servers.public import Server


@dataclass(frozen=True)
class Result:
    trial: Trial
    tables: dict[str, pd.DataFrame]  # "trials" has its one row
    server: Mapping[str, Any] | None  # facts for the manifest


def run_group(group: Group, pulse: Callable[[], None]) -> list[Result]:
    """If one trial breaks down, all of its group fail, since they are no longer paired."""
    started = time.monotonic()
    try:
        with ExitStack() as stack:
            servers = _start_servers(group, stack)
            try:
                results = _measure(group, servers, stack, pulse)
            except TrialFailed as error:
                last_words = (server.last_words() for server in servers.values())
                reason = next(filter(None, last_words), str(error))
                full = shutil.disk_usage(paths.cache()).free < 2**24
                raise TrialFailed(reason + ("; the cache's disk is full" if full else "")) from None
    except (TrialFailed, WontStart) as error:
        if isinstance(error, WontStart) and not group.tolerant:
            raise
        row = {"status": "failed", "reason": " ".join(str(error).split())}
        results = [Result(trial, {"trials": pd.DataFrame([row])}, None) for trial in group.trials]
    except OSError as error:
        raise LabError(
            f"The sandbox could not be set up: {error.strerror or error}. Finished trials are kept. Check the room "
            f"in {paths.shown(paths.cache())} and the limit on open files, then run the same command again."
        ) from None
    for result in results:
        result.tables["trials"]["wall_s"] = round((time.monotonic() - started) / len(results), 2)
    return results


def _start_servers(group: Group, stack: ExitStack) -> dict[str, Instance]:
    sandboxes, borrowed = {}, {}
    for key, trials in group.servers().items():
        setup = trials[0].setup
        if setup.existing:
            scripts = [script for trial in trials for script in (*trial.setup._scripts, *trial.setup._beside_scripts)]
            borrowed[key] = stack.enter_context(setup.existing.borrowed(setup.data, scripts, setup.settings))
            continue
        engine = engines.resolve(setup.engine)
        sandbox = snapshots.restored(
            setup.build.apply(engine) if setup.build else engine,
            setup.data,
            setup.settings,
            connections=connections(trials),
            transports={trial.setup.transport for trial in trials},
            placement=placements(setup)[0],
            strict=setup.strict,
        )
        sandboxes[key] = stack.enter_context(sandbox)
    for server in sandboxes.values():
        server.wait_until_ready()
    return {**sandboxes, **borrowed}


def _measure(
    group: Group, servers: Mapping[str, Instance], stack: ExitStack, pulse: Callable[[], None]
) -> list[Result]:
    for key, trials in group.servers().items():
        _prepare(servers[key], trials[0], bool(group.slice_s), stack)
    if not group.slice_s:
        _drain_writes()
    loads = [Load(trial, servers[trial.setup.server_key()], group.seed, stack, pulse) for trial in group.trials]
    for load in loads:
        load.run(max(load.setup.warmup_s, 0.05), "warmup")
        if group.slice_s and load.setup.driver != "sysbench" and load.shortest_slice() > 4 * group.slice_s:
            load.run(0.05, "warmup")  # a cold server's latency would make the slices needlessly long

    probes = [(load, stack.enter_context(closing(p(Server(load.server))))) for load in loads for p in load.setup.probes]
    for _, probe in probes:
        next(probe)
    if group.slice_s:
        _alternate(loads, group.slice_s, random.Random(group.seed))
    else:
        loads[0].run(loads[0].setup.seconds, "measure")
    extras: dict[Load, dict[str, pd.DataFrame]] = {load: {} for load in loads}
    for load, probe in probes:
        try:
            next(probe)
        except StopIteration as end:
            extras[load] |= end.value or {}
            load.columns.update(extras[load].pop("trials", {}))

    for load in loads:
        if load.setup.hold:
            _confirm_held(load)
        load.columns |= {"status": "ok", "version": load.server.engine.name, "series": load.server.engine.series}
    return [Result(load.trial, load.tables() | extras[load], load.server.facts()) for load in loads]


def _prepare(server: Instance, trial: Trial, in_memory: bool, stack: ExitStack) -> None:
    setup = trial.setup
    if in_memory and fits_in_pool(setup, server):
        with server.connect() as session:
            for table in snapshots.tables(session):
                session.rows(f"CHECKSUM TABLE {table}")  # reads every row into the buffer pool
    if setup.companion:
        _start_companion(setup.companion.replace("{pid}", str(server.pid)), stack)
    if setup.hold:
        stack.enter_context(server.address(setup.transport).sockets(setup.hold))


def _start_companion(command: str, stack: ExitStack) -> None:
    """It may keep running or end well. If it fails, the arm is not what it claims to be."""
    process = processes.spawn(shlex.split(command), stdout=DEVNULL, stderr=DEVNULL)

    def stop(error: type[BaseException] | None, *_: object) -> None:
        status = process.poll()
        processes.kill(process)
        if status and not error:
            raise LabError(f"The command `{command}` failed with status {status}. Run it by hand to see why.")

    stack.push(stop)


def _drain_writes() -> None:
    """Let the disk finish with the restored copy, and with the trial before, so that neither lands in this one."""
    os.sync()


def _alternate(loads: list[Load], slice_s: float, order: random.Random) -> None:
    """Rounds in which the arms get a slice each, in an order drawn afresh, so that drift falls on all alike.

    An arm that needs longer slices gets fewer of them, evenly spread, and does not coarsen the others.
    """
    turns = {load: max(1, int(load.setup.seconds / max(slice_s, load.shortest_slice()) + 1e-9)) for load in loads}
    rounds = max(turns.values())
    own_rounds = {load: {(2 * turn + 1) * rounds // (2 * n) for turn in range(n)} for load, n in turns.items()}
    for number in range(rounds):
        for load in order.sample(loads, len(loads)):
            if number in own_rounds[load]:
                load.run(max(load.setup.seconds / turns[load], load.shortest_slice()), "measure")


def _confirm_held(load: Load) -> None:
    """With the load paused, the server must count exactly the transactions that were left open."""
    expected = sum(any(sql.upper().startswith(("BEGIN", "START")) for sql in held) for held in load.setup.hold)
    for _ in range(10):
        if (found := counters.open_transactions(load.server)) == expected:
            load.columns["open_transactions"] = found
            return
        time.sleep(0.15)  # the table is a cache, refreshed only when it has been left alone for 0.1 s
    raise TrialFailed(f"the server has {found} open transactions where {expected} were held")
