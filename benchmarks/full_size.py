"""How far the miniature is from a larger experiment, for the headlines on the socket, the trx_list and BOLT.

Usage: ./lab exec python benchmarks/full_size.py FOLDER
It takes about half an hour on 2 cores, and goes on where it stopped if it is given the same folder.
"""

import sys
from collections.abc import Callable
from typing import Any

import pandas as pd

import innolab as lab

ENGINES = ["mysql-8.4", "mysql-5.5", "xtradb-5.6"]
SMALL, LARGE = lab.sbtest(tables=8, rows=10_000), lab.sbtest(tables=8, rows=125_000)
SETTINGS = {"innodb_buffer_pool_size": "512M", "performance_schema": False}
IN_SLICES: dict[str, Any] = {"slice_s": 0.02, "seconds": 1.5, "warmup_s": 0.3}
UNBROKEN: dict[str, Any] = {"paired": "unbroken", "warmup_s": 1}
WAYS = {
    "small, in slices": IN_SLICES | {"data": SMALL},
    "large, in slices": IN_SLICES | {"data": LARGE},
    "small, for 3 s": UNBROKEN | {"data": SMALL, "seconds": 3},
    "large, for a minute": UNBROKEN | {"data": LARGE, "seconds": 60},
}

Measure = Callable[..., pd.DataFrame]


def socket(measure: Measure) -> lab.Estimate:
    trials = measure(lab.grid(engine=ENGINES[0], transport=["socket", "tcp"]), threads=64, settings=SETTINGS)
    return lab.ratio(trials, "qps", {"transport": "socket"}, {"transport": "tcp"})


def trx_list(measure: Measure) -> lab.Estimate:
    def readers(arm: dict[str, Any]) -> list[list[str]]:
        return [["BEGIN", f"SELECT c FROM sbtest{n % 8 + 1} WHERE id = {n // 8 + 1}"] for n in range(arm["held"])]

    trials = measure(
        lab.grid(engine=ENGINES[1:], held=[0, 4000]),
        workload=f"BEGIN;\n{lab.workload_text('point_select')}COMMIT;",
        hold=readers,
        threads=4,
        settings=SETTINGS | {"log_bin": False},
        group_by=["engine"],
        repeats=3,
    )
    kept = trials.assign(kept=lab.relative(trials, "tps", to={"held": 0})).query("held > 0")
    return lab.ratio(kept, "kept", {"engine": "xtradb-5.6"}, {"engine": "mysql-5.5"})


def bolt(measure: Measure) -> lab.Estimate:
    builds = {"stock": None, "bolt": lab.Bolt("point_select", SMALL, SETTINGS, seconds=8, profile="trace", builds=100)}
    arms = lab.grid(engine=ENGINES[0], build=list(builds))
    trials = measure(arms, build=lambda arm: builds[arm["build"]], threads=64, settings=SETTINGS)
    return lab.ratio(trials, "qps", {"build": "bolt"}, {"build": "stock"})


def measuring(study: lab.Study, name: str, way: dict[str, Any]) -> Measure:
    return lambda arms, **options: study.measure(name, arms, **{"repeats": 5} | way | options).trials


study = lab.Study("full_size", {"run_dir": sys.argv[1], "engines": ENGINES, "seed": 3101})
for headline in (socket, trx_list, bolt):
    for number, (label, way) in enumerate(WAYS.items(), 1):
        print(f"{headline.__name__}, {label}: {headline(measuring(study, f'{headline.__name__}_{number}', way))}")
study.finish()
