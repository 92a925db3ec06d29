"""No timed claim holds whatever the data: with its arms swapped in the reference run, it is no longer reproduced.

A claim that two arms are alike, or that one arm stays within a bound, may survive a swap. Its arm is spoiled instead.
"""

import json
import shutil

import pandas as pd
import pytest

from helpers import NOTEBOOKS, ROOT, execute_here
from innolab.analysis import pictures
from innolab.cli import notebooks

OLD, XTRADB, NEWER = "mysql-5.5", "xtradb-5.6", "mysql-5.7"
BATCHES = "native, batches"


def edit(folder, table, where, change):
    """`where` picks trials by their columns, as text. Other tables follow them by trial_id."""
    path = folder / f"{table}.csv"
    rows, trials = (pd.read_csv(one, dtype=str, keep_default_na=False) for one in (path, folder / "trials.csv"))
    for column, levels in where.items():
        trials = trials[trials[column].isin([levels] if isinstance(levels, str) else levels)]
    chosen = rows.trial_id.isin(trials.trial_id) if where else rows.index == rows.index
    changed = rows.copy()
    changed.loc[chosen] = change(rows[chosen])
    assert not changed.equals(rows), (table, where)
    changed.to_csv(path, index=False)


def swap(column, one, other, table="trials", **where):
    columns = ["engine", "series"] if column == "engine" else [column]
    exchange = {name: {one: other, other: one} for name in columns}
    return lambda folder: edit(folder, table, where, lambda rows: rows.replace(exchange))


def spoil(column, factor, table="trials", **where):
    def scaled(rows):
        if table == "metrics":  # which has a row for each value
            own = rows.metric == column
            return rows.assign(value=rows.value.mask(own, (factor * rows.value.astype(float)).astype(str)))
        return rows.assign(**{column: (factor * rows[column].astype(float)).astype(str)})

    return lambda folder: edit(folder, table, where, scaled)


# For each study, the edits of each replay. A claim takes several if its arms are in other claims too.
REPLAYS = {
    "03_commit_and_durability": [[swap("threads", "1", "64", experiment="group")]],
    "socket_vs_tcp": [
        [
            swap("transport", "socket", "tcp", experiment=["sweep", "clients"], driver=["native", "sysbench"]),
            swap("driver", "native", "sysbench", experiment="clients"),
            swap("transport", "tls", "tcp", driver="pymysql"),
            spoil("qps", 0.8, experiment="network", transport="tcp"),
        ]
    ],
    "trx_list_contention": [
        [
            swap("engine", OLD, XTRADB, experiment=["held", "sweep"]),
            swap("held_kind", "read", "read_only", experiment="declared"),
            swap("transactions", "stay open", "commit at once"),
        ],
        [swap("engine", OLD, NEWER, experiment="sweep"), swap("held", "0", "4000", experiment="held")],
        [swap("engine", XTRADB, NEWER, experiment="sweep")],
    ],
    "hot_mutexes": [
        [
            swap("engine", OLD, NEWER),
            swap("tables", "1", "8", experiment="single_table"),
            swap("tables", "1", "2", experiment="tables"),
            swap("operation", "write_one_line", "write_two_lines", "host_costs"),
        ]
    ],
    "scalability": [
        [
            swap("engine", OLD, NEWER, experiment="doubling"),
            swap("engine", OLD, "mysql-8.4", experiment="winners"),
            swap("cpus", "1 core", "2 cores", experiment="winners", engine=NEWER),
        ]
    ],
    "mitigations": [
        [swap("speculation", "none", name, experiment="live", server="first")]
        for name in ("ssbd", "indirect_branch", "both")
    ],
    "code_layout": [
        [
            swap("build", "stock", "bolt", experiment=["race", "rates", "untrained"]),
            swap("build", "trace", "unchanged copy"),
            swap("log", "binary log on", "binary log off"),
            swap("change", "stock", "performance_schema on"),
            swap("step", "start", "optimized server"),
            swap("step", "socket", "optimized client"),
        ],
        [swap("step", "optimized server", "socket"), swap("change", "stock", "binary log off")],
    ],
    "flushing_tuning": [
        [swap("test", "baseline", "tuned"), swap("test", "dirty_limit", "io_capacity")],
        [
            swap("test", "tuned", "io_capacity"),
            swap("experiment", "stalls", "dirty_limit", test=["tuned", "io_capacity"]),
            spoil("dirty_pages", 0.2, "metrics", test="dirty_limit"),
        ],
    ],
    "flushing_conditions": [
        [
            swap("test", "baseline", "tuned"),
            swap("test", "relaxed", "timely"),
            swap("change", "8.0's values", "all of 8.4's defaults"),
        ],
        [swap("test", "relaxed", "limit_only"), spoil("worst_tps", 0.3, change="8.0's values")],
    ],
    "flushing_followup": [
        [
            spoil("tps", 0.7, instances="16"),
            swap("threads", "16", "32", experiment="users"),
            swap("phase", "warmup", "measure", "intervals", experiment="restart"),
        ]
    ],
    "harness_check": [
        [
            swap("arm", "a", "b", experiment=["planted", "planted_writes"]),
            spoil("tps", 0.9, experiment=["paired", "writes", "flushing_alone", "disk_cost", "sampling"], arm="b"),
            swap("disk", "iops=2000", "mb_per_s=20"),
            swap("client", "native", "sysbench", experiment=["race_1", "race_16", "race_256"]),
            swap("client", BATCHES, "native, epoll"),
            swap("loop", "fixed rate", "closed loop"),
        ],
        [swap("client", BATCHES, "sysbench"), spoil("qps", 0.9, experiment="race_1", client=BATCHES)],
        [swap("client", BATCHES, "native")],
    ],
    "purge_lag": [
        [swap("case", "snapshot", "no snapshot")],
        [swap("case", "snapshot", "READ COMMITTED")],
        [swap("case", "snapshot", "bookmark")],
        [spoil("tps", 0.1, "steps", case="snapshot")],
    ],
    "random_keys": [
        [swap("key", "random UUID", "ordered UUID", experiment="inserts")],
        [spoil("pages_read", 0.1, key="random UUID")],
    ],
    "replica_lag": [
        [swap("case", "1 applier", "48 appliers")],
        [swap("case", "1 applier", "1 applier, no syncs"), swap("case", "12 appliers", "48 appliers")],
        [swap("case", "48 appliers", "48 appliers, hot row")],
    ],
    "tuning_session": [[swap("arm", "baseline", "tuned")]],
    "versions": [[swap("engine", OLD, "mysql-9", defaults=""), swap("engine", "mysql-8.0.31", "mysql-8.0.32")]],
    "what_if": [[swap("side", "before", "after")]],
}
ONE_ARM = {"capacity"}  # its claim is about the rate at which its own search ended


def timed_claims(folder):
    path = folder / "findings.csv"
    found = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["claim", "ci_low"])
    return found.dropna(subset="ci_low").fillna("").set_index("claim")


def replayed(study, folder, edits):
    """The run no longer says what was asked for, since a cell may choose its arms from the results before it."""
    run = shutil.copytree(ROOT / "data/reference" / study, folder / "run")
    manifest = json.loads((run / "manifest.json").read_text())
    for entry in (*manifest["experiments"].values(), *manifest.get("records", {}).values()):
        entry.pop("asked", None)
    (run / "manifest.json").write_text(json.dumps(manifest))
    for change in edits:
        change(run)
    execute_here(notebooks.load(study), folder / "out", mode="replay", run_dir=str(run))
    return timed_claims(folder / "out")


def test_no_study_with_a_timed_claim_is_left_out():
    assert {name for name in NOTEBOOKS if len(timed_claims(ROOT / "data/reference" / name))} == {*REPLAYS, *ONE_ARM}


@pytest.mark.slow
@pytest.mark.parametrize("study", REPLAYS)
def test_swapped_arms_are_not_reproduced(tmp_path, monkeypatch, study):
    """what_if words a claim in the direction that it finds, so there it is the answer that has to turn."""
    monkeypatch.setattr(pictures.Picture, "publish", lambda *_: None)
    stored = timed_claims(ROOT / "data/reference" / study)
    swapped = pd.concat(replayed(study, tmp_path / str(at), edits) for at, edits in enumerate(REPLAYS[study]))
    both = swapped.join(stored, how="inner", rsuffix="_stored").query("measured != measured_stored")
    turned = both.query("verdict_stored != 'reproduced' or verdict != 'reproduced' or answer != answer_stored")
    assert set(stored.index) - set(turned.index) == set()
