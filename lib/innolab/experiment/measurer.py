"""The side of a study that needs servers."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from innolab import paths, progress
from innolab.errors import LabError

if sys.platform != "linux":
    raise LabError("Measuring needs Linux. Here, set mode to replay to work with the reference run.")

from innolab.experiment import plan, runner, setup
from innolab.experiment.executors import Executor, Local, T, host_key
from innolab.experiment.journal import Journal
from innolab.host import machine
from innolab.results.folder import read_run
from innolab.servers import engines
from innolab.workloads.datasets import fingerprint


class Measurer:
    def __init__(self, study: str, values: Mapping[str, Any], not_recorded: Collection[str], reopen: bool) -> None:
        self.engines = _labelled(values["engines"], remote=bool(values["scheduler"]))
        self._seed, self._scheduler = values["seed"], values["scheduler"]
        self._executor: Executor | None = None
        facts = self.call(machine.facts) if self._scheduler else machine.facts()
        recorded = {name: value for name, value in values.items() if name not in not_recorded}
        contents = _contents({name: value for name, value in recorded.items() if name != "engines"})
        identity = fingerprint(
            study,
            [recorded, *contents] if contents else recorded,
            values["figure"],
            machine.hardware(facts),
            facts["mitigations"],
        )
        recorded = _without_paths(recorded | {"engines": list(self.engines)})
        self.journal = Journal(study, values["run_dir"], recorded, identity, reopen)
        salt = self.journal.manifest["started"]
        self.journal.add_host(self.call(host_key, salt) if self._scheduler else host_key(salt), facts)
        self.journal.save()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._connected().call(function, *arguments)

    def measure(
        self,
        name: str,
        arms: Sequence[Mapping[str, Any]],
        options: Mapping[str, Any],
        repeats: int,
        slice_s: float | None,
        group_by: tuple[str, ...],
        block_by: tuple[str, ...],
        tolerant: bool,
    ) -> None:
        trials = []
        for number, given in enumerate(arms, 1):
            arm = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
            chosen = options.get("engine", arm.get("engine", next(iter(self.engines))))
            label = chosen(arm) if callable(chosen) else chosen
            engine = self.engines.get(label) or str(label)
            label = label if label in self.engines else next(iter(_labelled([engine], bool(self._scheduler))))
            made = setup.for_arm(arm, {**options, "engine": engine})
            label = made.existing.engine.name if made.existing else label
            trials.append(plan.Trial(number, {**arm, "engine": label}, made))
        self.journal.manifest["finished"] = False
        design = plan.Design(repeats, slice_s, group_by, block_by, tolerant, self._seed)
        runner.run(name, trials, design, self.journal, self._connected())

    def finish(self) -> None:
        run, plans = read_run(self.journal.folder), self.journal.manifest["experiments"]

        def keys(rows: list[dict[Any, Any]]) -> set[tuple[str, int, int]]:
            return {(r["experiment"], r["repeat"], r["arm_id"]) for r in rows if not plans[r["experiment"]]["tolerant"]}

        if owed := keys(run.failed.to_dict("records")) - keys(run.trials.to_dict("records")):
            progress.note(f"{len(owed)} trials failed and are left out. Run this again to measure only those.")
        self.journal.manifest["finished"] = not owed
        self.journal.save()
        self.journal.release()
        if self._executor:
            self._executor.close()
            self._executor = None

    def _connected(self) -> Executor:
        if not self._executor and self._scheduler:
            from innolab.experiment.cluster import Cluster  # Dask is an extra

            self._executor = Cluster(self._scheduler)
        self._executor = self._executor or Local()
        return self._executor


def _labelled(specs: Sequence[str], remote: bool) -> dict[str, str]:
    """A binary given by path goes by its version, which keeps the path out of the results."""
    labelled: dict[str, str] = {}
    for spec in specs:
        if engines.is_name(spec):
            labelled[spec] = spec
            continue
        only_there = remote and os.path.isabs(spec) and not os.path.exists(spec)
        label = Path(spec).parent.parent.name if only_there else engines.resolve(spec).name
        labelled[f"{label} ({len(labelled) + 1})" if label in {*labelled, *specs} else label] = spec
    return labelled


def _contents(value: Any) -> list[str]:
    """Digests of the files that the parameters name, so that editing one begins another run."""
    if isinstance(value, dict | list):
        return [
            digest
            for item in (value if isinstance(value, list) else [*value, *value.values()])
            for digest in _contents(item)
        ]
    files = [os.path.expanduser(part) for part in str(value).split(",")] if isinstance(value, str | Path) else []
    readable = [Path(file) for file in files if os.path.isfile(file) and os.access(file, os.R_OK)]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in readable]


def _without_paths(value: Any) -> Any:
    """Parameters as the manifest keeps them: no home folder, and no account or host from a URL."""
    if isinstance(value, dict):
        return {_without_paths(key): _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    if isinstance(value, str | Path):
        text = re.sub(r"(?<=://).*", "…", str(value))
        return paths.shown(Path(text)) if os.path.isabs(text) else text
    return value
