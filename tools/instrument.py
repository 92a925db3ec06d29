"""Write the section "What the instrument resolves" of runbooks/method.md from the reference run of harness_check."""

from pathlib import Path

import pandas as pd

import innolab as lab
from innolab.analysis.findings import measured_text

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "runbooks/method.md"
HEADING = "## What the instrument resolves\n"
FOLLOWING = "`tests/test_precision.py` checks"
NATIVE = {"native": "native", "native, batches": "native with `batch`"}


def markdown(table: pd.DataFrame) -> str:
    rows = [list(table.columns), ["---"] * len(table.columns), *table.to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def shown(estimate: lab.Estimate) -> str:
    return measured_text(estimate.value, estimate.low, estimate.high, estimate.unit)


def checks(run: lab.Run) -> pd.DataFrame:
    trials = dict(list(run.trials.groupby("experiment")))

    def against_a(experiment: str) -> lab.Estimate:
        return lab.ratio(trials[experiment], "tps", of={"arm": "b"}, to={"arm": "a"})

    def width(experiment: str) -> str:
        return f"±{against_a(experiment).half_width:.1%} after {trials[experiment].wall_s.sum():.0f} s"

    def finding(claim: str) -> str:
        (row,) = run.findings[run.findings.claim.str.startswith(claim)].itertuples()
        return measured_text(row.measured, row.ci_low, row.ci_high, "")

    threes = lab.ratios(trials["writes"].eval("three = (repeat + 2) // 3"), "tps", "arm", baseline="a", by=["three"])
    misses = ((threes.ci_low > 1) | (threes.ci_high < 1)).sum()
    p95 = trials["stall"].groupby("loop").p95_ms.mean()
    results = {
        "identical servers under reads": (
            f"In slices, the interval is {width('paired')}. "
            f"With one server run after the other, it is {width('back_to_back')}."
        ),
        "identical servers under writes, side by side": (
            f"The interval is {width('writes')}. Of {len(threes)} independent comparisons, {misses} excluded 1."
        ),
        "deliberate slowdowns of about 5% in reads and 8% in writes": (
            f"They leave {shown(against_a('planted'))} and {shown(against_a('planted_writes'))} of the throughput."
        ),
        "a setting whose cost is all background work": (
            f"It leaves {shown(against_a('flushing_side_by_side'))} of the throughput side by side, and "
            f"{shown(against_a('flushing_alone'))} in unbroken trials of one server at a time."
        ),
        "the emulated disk's speed, by the server's counters": (
            f"It delivers {finding('A disk of iops')} times the stated operations a second, and "
            f"{finding('A disk of mb_per_s')} times the stated bandwidth."
        ),
        "an emulated disk that is too fast to matter": (
            f"The throughput is {shown(against_a('disk_cost'))} times that without the emulation."
        ),
        "p95 of a trial in which the server freezes for one second": (
            f"It is {p95['fixed rate']:.0f} ms at a fixed rate, and {p95['closed loop']:.1f} ms in a closed loop."
        ),
        "sampling the counters once a second": f"It leaves {shown(against_a('sampling'))} of the throughput.",
    }
    return pd.DataFrame(results.items(), columns=["check", "result"])


def against_sysbench(run: lab.Run) -> pd.DataFrame:
    races = run.trials[run.trials.experiment.str.startswith("race_")]
    shape = run.trials.query("experiment == 'shape'")
    measures = [
        ("QPS", races, "qps"),
        ("client CPU for a query", races, "client_cpu_us"),
        ("open transactions", shape, "mean_open"),
        ("`Threads_running`", shape, "mean_running"),
        ("p99", shape, "p99_ms"),
    ]
    rows = []
    for measure, trials, column in measures:
        for threads, part in trials.groupby("threads"):
            ratios = [lab.ratio(part, column, {"client": client}, {"client": "sysbench"}) for client in NATIVE]
            rows.append([measure, threads, *map(shown, ratios)])
    return pd.DataFrame(rows, columns=["÷ sysbench's", "connections", *NATIVE.values()])


def costs(run: lab.Run) -> pd.DataFrame:
    means = run.trials.query("experiment == 'cost'").groupby(["threads", "client"])[["qps", "client_cpu_us"]].mean()
    cells = means.apply(lambda mean: f"{round(mean.qps, -2):,.0f} at {mean.client_cpu_us:.0f} µs", axis=1)
    return cells.unstack()[[*NATIVE, "sysbench", "pymysql"]].rename(columns=NATIVE).reset_index(names="connections")


def section(run: lab.Run) -> str:
    host = next(iter(run.manifest["hosts"].values()))
    machine = f"{host['cpus']} {'virtual ' * host['virtual']}CPUs ({host['cpu_model']})"
    return f"""
These figures are from the reference run of `harness_check`, with {run.trials.version.iloc[0]} on {machine} that client
and server share. The brackets hold 95% intervals, and the times include server restarts. The
[scoreboard](scoreboard.md#harness_check) has the verdicts. `tools/instrument.py` writes these tables.

{markdown(checks(run))}
The next table compares the native driver with sysbench. QPS and CPU time are for point selects, in paired slices. The
other rows are for `BEGIN; SELECT; COMMIT`, with each client alone.

{markdown(against_sysbench(run))}
The last table shows point selects with each driver. Each cell gives the QPS and the client's CPU time for one query,
both as means of the repeats. It is one sweep that begins at one connection, so the default driver
[takes every reply singly](#drivers) throughout, where in the table above it takes them in pairs from 16 connections on.

{markdown(costs(run))}
"""


def page() -> str:
    text = PAGE.read_text(encoding="utf-8")
    start, end = text.index(HEADING) + len(HEADING), text.index(FOLLOWING)
    return text[:start] + section(lab.read_run(ROOT / "data/reference/harness_check")) + text[end:]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
