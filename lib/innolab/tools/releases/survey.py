"""A first look at several engines: what each is, and whether it runs the scripts."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from innolab import locks, progress
from innolab.servers import snapshots
from innolab.tools.releases import bench, builds
from innolab.workloads import catalog
from innolab.workloads.datasets import Dataset


def survey_engines(
    engines: Mapping[str, str], workloads: Mapping[str, catalog.Source], data: Dataset, settings: Mapping[str, Any]
) -> pd.DataFrame:
    """Install the engines, and run each script once on each. Both are given by their labels.

    `rows` were returned or changed. A script that an engine refuses is an error.
    """
    scripts, rows = bench.scripts(workloads, data), []
    with locks.machine():
        installed = builds.install(engines.values())
        snapshots.prepare(installed, data, settings)
        with progress.steps("Trying the scripts on each engine", len(installed)) as advance:
            for number, (label, engine) in enumerate(zip(engines, installed, strict=True), 1):
                compiler = builds.compiler(engine)
                with bench.started(engine, data, settings) as server:
                    for name, script in bench.bound(scripts, server).items():
                        with server.connect() as connection:
                            done = bench.rehearse(script, connection, engine)
                        rows.append((label, engine.name, compiler, name, not script.only_reads(), done.rows))
                advance(number)
    return pd.DataFrame(rows, columns=["engine", "version", "compiler", "workload", "writes", "rows"])
