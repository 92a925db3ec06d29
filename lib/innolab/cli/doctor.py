"""What this host can measure, and how to get the rest."""

import importlib.util
import os
import shutil
from collections.abc import Iterator

from innolab import paths, processes, progress
from innolab.host import machine
from innolab.planning import support
from innolab.programs import binaries
from innolab.servers import engines
from innolab.tools.builds import rewriting


def report() -> Iterator[str]:
    facts = machine.facts()
    paths.cache().mkdir(parents=True, exist_ok=True)
    yield f"Host: {machine.hardware(facts)}, Linux {facts['kernel']}{', virtual' * facts['virtual']}"
    yield f"Cache: {paths.shown(paths.cache())}, with {progress.size(shutil.disk_usage(paths.cache()).free)} free"
    yield "\nEngines"
    for name, family in engines.NAMED.items():
        state = "installed" if engines.installed(name) else "is installed on first use"
        yield _line(name, engines.missing(name), f"{state} ({family.about})")
    files, load = processes.raise_open_files(), os.getloadavg()[0]
    checks = {
        "native driver": binaries.missing("driver"),
        **{name: missing() for name, missing in support.TOOLS.items()},
        "BOLT": rewriting.missing(),
        "speculation controls": machine.speculation_refused("both"),
        "Optuna": _extra("optuna", "search"),
        "Dask": _extra("distributed", "cluster"),
        "4,096 connections": None
        if files >= 14000
        else f"the hard limit on open files is {files}: raise `ulimit -Hn` to 16384",
        "scaling over cores": None
        if facts["cpus"] >= 16
        else f"{facts['cpus']} CPUs show mechanisms; scaling claims need 16 to 64",
        "an idle machine": None
        if load < 0.25 * facts["cpus"]
        else f"the load average is {load:.1f}: stop other work first",
    }
    yield "\nWhat studies can use"
    for name, problem in checks.items():
        yield _line(name, problem, "")


def _extra(module: str, extra: str) -> str | None:
    return None if importlib.util.find_spec(module) else f"install innolab with its `{extra}` extra"


def _line(name: str, problem: str | None, state: str) -> str:
    return f"  {'no ' if problem else 'yes'}  {name:22}{problem or state}".rstrip()
