"""The side of a study that needs servers."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from innolab import locks, paths, progress
from innolab.errors import LabError

if sys.platform != "linux":
    raise LabError("Measuring needs Linux. Here, set mode to replay to work with the reference run.")

from innolab.host import machine
from innolab.measuring import repeats
from innolab.measuring.executors import Executor, Local, host_key
from innolab.measuring.runner import Experiment
from innolab.planning import plan, setup, summary
from innolab.planning.arms import factors_of
from innolab.results.folder import read_run
from innolab.servers import engines
from innolab.store import description, folders, request
from innolab.store.journal import Journal
from innolab.study.parameters import Parameter
from innolab.study.surroundings import Surroundings


class Measurer:
    def __init__(
        self,
        study: str,
        values: Mapping[str, Any],
        declared: Mapping[str, Parameter],
        reopen: bool,
        around: Surroundings,
    ) -> None:
        self.engines = _labelled(values["engines"], remote=bool(values["scheduler"]))
        self._values, self._reopen, self._unattended = dict(values), reopen, around.output is not None
        self._executor: Executor | None = None
        remote = self._connected().call if values["scheduler"] else None
        facts = remote(machine.facts) if remote else machine.facts()
        recorded = {name: value for name, value in values.items() if declared[name].recorded}
        left_alone = [name for name in recorded if recorded[name] == declared[name].default(values["profile"])]
        self._request = request.Request(study, recorded, left_alone, values["figure"], facts)
        wish = folders.Wish(values["run_dir"], reopen, around.by_hand, values["minutes"])
        shown = request.anonymous(recorded | {"engines": list(self.engines)})
        self.journal = Journal(*folders.claim(self._request, wish, shown), in_place=reopen)
        salt = self.journal.manifest["started"]
        self.journal.add_host(remote(host_key, salt) if remote else host_key(salt), facts)
        self.journal.save()
        progress.send(folder=str(self.journal.folder))
        # An unattended run keeps the machine to its end, so that two runs do not take turns between experiments.
        self._machine = locks.claim_machine() if self._unattended and not remote else None

    def measure(
        self,
        name: str,
        arms: Sequence[Mapping[str, Any]],
        options: Mapping[str, Any],
        design: Mapping[str, Any],
        family: str,
        goal: repeats.Goal | None,
        superseded: list[str],
    ) -> None:
        """`superseded` gains the experiments that this one replaces, even if it is then cut short."""
        trials = [self._trial(number, arm, options) for number, arm in enumerate(arms, 1)]
        careful = self._values["profile"] != "smoke"
        whole = plan.Design(**design, seed=self._values["seed"], careful=careful)
        scripts = {"workload": trials[0].setup.scripts} if trials and not callable(options.get("workload")) else {}
        shared = {family: description.digest({**options, **scripts})} if family else {}
        factors = factors_of([trial.arm for trial in trials] or arms)
        experiment = Experiment(name, trials, factors, whole, shared, self.journal, self._connected(), superseded)
        experiment.run(goal if careful else None, self._values["minutes"])

    def record(self, name: str, observe: Callable[[], pd.DataFrame]) -> bool:
        """Returns whether an earlier table was superseded."""
        asked = {"version": description.VERSION, "function": description.digest(observe)}
        manifest, exists = self.journal.manifest, (self.journal.folder / f"{name}.csv").exists()
        # The first release kept no description of a function, so its table is taken for this one's.
        was = manifest.setdefault("records", {}).setdefault(name, {"asked": asked, "measured": manifest["started"]})
        if exists and was["asked"] == asked:
            progress.note(f"{name}: read the stored table, recorded {summary.moment(was['measured'])}.")
            self.journal.save()
            return False
        if exists:
            progress.note(f"{name}: its function, or a value that it reads, has changed, so it is recorded again.")
        with progress.task(f"{name}: recording"):
            table = self._connected().call(observe)
        if not isinstance(table, pd.DataFrame):
            raise LabError(f"The function that records {name} must return a DataFrame, not {type(table).__name__}.")
        self.journal.record(name, table, asked)
        return exists

    def follow_files(self) -> None:
        """The run now stands for the files as they are, so that it is found again after a restart."""
        self.journal.protect()
        self.journal.manifest["identity"] = self._request.identity(list(self.journal.manifest["parameters"]))

    def finish(self) -> None:
        run, plans = read_run(self.journal.folder), self.journal.manifest["experiments"]

        def keys(rows: list[dict[Any, Any]]) -> set[tuple[str, int, int]]:
            return {(r["experiment"], r["repeat"], r["arm_id"]) for r in rows if not plans[r["experiment"]]["tolerant"]}

        if owed := keys(run.failed.to_dict("records")) - keys(run.trials.to_dict("records")):
            progress.note(f"{len(owed)} trials failed and are left out. Run this again to measure only those.")
        elif self._reopen:
            progress.note(f"To come back to this session, set run_dir to {paths.portable(self.journal.folder)}")
        self.journal.close(not owed, minutes=self._values["minutes"], report_due=self._unattended)
        if self._executor:
            self._executor.close()
        self._executor = self._machine = None

    def _trial(self, number: int, given: Mapping[str, Any], options: Mapping[str, Any]) -> plan.Trial:
        arm = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
        chosen = options.get("engine", arm.get("engine", next(iter(self.engines))))
        label = chosen(arm) if callable(chosen) else chosen
        engine = self.engines.get(label) or str(label)
        label = label if label in self.engines else next(iter(_labelled([engine], bool(self._values["scheduler"]))))
        made = setup.for_arm(arm, {**options, "engine": engine})
        label = made.server.existing.engine.name if made.server.existing else label
        return plan.Trial(number, {**arm, "engine": label}, made)

    def _connected(self) -> Executor:
        if not self._executor and self._values["scheduler"]:
            from innolab.measuring.cluster import Cluster  # Dask is an extra

            self._executor = Cluster(self._values["scheduler"])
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
