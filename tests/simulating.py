"""A study's own cells on a machine that is not there. The lab plans each experiment, and a formula gives its trials."""

import functools
import math
from dataclasses import dataclass, field

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import innolab as lab
from helpers import ROOT, execute_here
from innolab.analysis import pictures
from innolab.cli import notebooks
from innolab.host import limits, machine, topology
from innolab.measuring.experiment import Experiment
from innolab.planning import plan
from innolab.results import schema
from innolab.servers import engines, snapshots
from machines import fake_machine

# These experiments need no more than two cores, so the reference run answers for them, as it does for the traces.
ON_ANY_MACHINE = ("locks", "held", "profile", "declared", "isolation")
_resolve, _missing = functools.cache(engines.resolve), functools.cache(engines.missing)  # a plan asks for each arm


@dataclass(frozen=True)
class World:
    """How its servers behave. By default, as in the articles."""

    ceilings: dict = field(default_factory=lambda: {"mysql-5.5": 60e3, "xtradb-5.6": 120e3})  # the QPS that locks allow
    falls_from: dict = field(default_factory=lambda: {"mysql-5.5": 256, "xtradb-5.6": 2048})  # connections
    by_tables: tuple = (0.75, 1, 1)  # the speed on one, on two, and on more
    beside_open_writers: float = 0.6
    spared_by_writers: tuple = ()  # these engines even gain a little
    with_planted_lock: float = 0.1
    version_of_57: str = "mysql-5.7.20"
    limit: str = "server CPU"

    def qps(self, arm, series, threads, cores, cpus):
        share = self.by_tables[min(arm.get("tables", 8), 3) - 1]
        if arm.get("transactions") == "stay open":
            share *= 1.1 if series in self.spared_by_writers else self.beside_open_writers
        share *= self.with_planted_lock if arm.get("lock") == "planted" else 1
        share *= min(1, self.falls_from.get(series, math.inf) / threads)
        share *= 0.9 if arm.get("transport") == "tcp" else 1
        return share * min(6e3 * threads, 12e3 * cores + 3e3 * (cpus - cores), self.ceilings.get(series, math.inf))


@dataclass
class Simulated:
    plans: dict = field(default_factory=dict)
    figures: dict = field(default_factory=dict)  # by name, the number of things that are drawn in each
    drawn: dict = field(default_factory=dict)  # and the data of each
    findings: pd.DataFrame = None

    def groups(self, experiment):
        return [group for block in self.plans[experiment].blocks for group in block]

    def trials(self, experiment):
        return [trial for group in self.groups(experiment) for trial in group.trials]


def simulate(monkeypatch, folder, shape, study, world, figure="many-cores", quota=None, render=False, **values):
    done, runs, noise = Simulated(), {}, np.random.default_rng(1)
    measure, record, draw = lab.Study.measure, lab.Study.record, lab.Study.figure
    reference = functools.cache(lambda: lab.read_run(ROOT / "data/reference" / study))

    def run(experiment, *_):
        done.plans[experiment.name] = made = plan.make(experiment.name, experiment.trials, experiment.design)
        assert not made.refusal
        runs[experiment.name] = _run(experiment.name, experiment.factors, done.groups(experiment.name), world, noise)

    def measured(study, name, arms, **options):
        if name in ON_ANY_MACHINE:
            return reference().experiment(name)
        measure(study, name, arms, **options)
        return runs[name]

    def recorded(study, name, *given):
        return record(study, name, *given) if name in ("cpu_sets", "chosen") else reference().table(name)

    def drawn(study, name, *given, **options):
        done.drawn[name] = given[0]
        done.figures[name] = sum(len(ax.lines) + len(ax.patches) for ax in plt.gcf().axes)
        draw(study, name, *given, **options)

    with monkeypatch.context() as patch:
        fake_machine(patch, folder, shape, quota)
        patch.setattr(machine, "memory_bytes", lambda: 128 << 30)
        patch.setattr(plan, "_usable_disk", lambda: 500 << 30)
        patch.setattr(plan.processes, "raise_open_files", lambda: 65536)
        patch.setattr(limits, "thread_room", lambda: limits.Room(100_000, "", ""))
        patch.setattr(snapshots, "_INVENTORY", "as if no data were in the cache")
        patch.setattr(engines, "resolve", _resolve)
        patch.setattr(engines, "missing", _missing)
        patch.setattr("innolab.study.measured.identity", lambda *_: {})  # slow, and only for resuming
        patch.setattr(Experiment, "run", run)
        patch.setattr(lab.Study, "measure", measured)
        patch.setattr(lab.Study, "record", recorded)
        patch.setattr(lab.Study, "figure", drawn)
        if not render:
            patch.setattr(pictures.Picture, "publish", lambda *_: None)
        notebook = notebooks.load(study)
        if figure:
            notebooks.only_for(notebook, figure)
        execute_here(notebook, run_dir=str(folder / study), figure=figure, **values)
    done.findings = pd.read_csv(folder / study / "findings.csv")
    return done


def _run(name, factors, groups, world, noise):
    core_of, rows, seconds = topology.usable().set_index("cpu").core.to_dict(), [], []
    for group in groups:
        for trial in group.trials:
            load, engine = trial.setup.load, engines.resolve(trial.setup.server.engine)
            cpus = trial.setup.server.server_cpus or list(core_of)
            qps = world.qps(trial.arm, engine.series, load.threads, len(set(map(core_of.get, cpus))), len(cpus))
            qps *= noise.lognormal(0, 0.01)
            row = {"trial_id": len(rows) + 1, "experiment": name, "repeat": group.repeat, "arm_id": trial.arm_id}
            row |= {"status": "ok", "driver": load.driver, "threads": load.threads, "disk": "real", **trial.arm}
            version = world.version_of_57 if engine.series == "mysql-5.7" else engine.name
            row |= {"series": engine.series, "version": version, "limit": world.limit, "duration_s": load.seconds}
            rows.append(row | {"qps": qps, "tps": qps, "server_cpu_us": 1e6 * len(cpus) / qps, "beside_tps": 2000.0})
            seconds += [(len(rows), "measure", qps, load.threads)] * math.ceil(load.seconds)
    each_second = pd.DataFrame(seconds, columns=["trial_id", "phase", "tps", "open"])
    tables = {"trials": pd.DataFrame(rows), "intervals": each_second, "open": each_second} if rows else {}
    return lab.Run({"trials": schema.empty("trials")} | tables, {"experiments": {name: {"factors": factors}}})
