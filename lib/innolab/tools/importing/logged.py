"""What a reader finds in a file, and the tables that it becomes."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from innolab.errors import LabError

MAX_RUNS = 250_000  # in one file
CUT_OFF = "an interval line is incomplete, and is left out"

# The numbers in one row of each table. A tool reports one or two percentiles of its own choice, so each interval
# says which; `metric` is a position in LoggedRun.metric_names.
INTERVAL = ("t_s", "tps", "qps", "tpmc", "errors_per_s", "percentile", "tail_ms", "p99_ms", "max_ms")
BUCKET = ("upper_ms", "count")
SAMPLE = ("t_s", "metric", "value")


class NotResults(LabError):
    """A file that holds no results at all. In a folder it is passed over; named by itself it is refused."""


class BadLine(LabError):
    """A place in a file that cannot be read without guessing. The importer adds the file's name."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


@dataclass(slots=True)
class LoggedRun:
    """One run in a file. Its rows lie end to end in arrays, as a log can have millions."""

    line: int  # where it starts
    trial: dict[str, Any]
    interval_rows: array = field(default_factory=lambda: array("d"))
    bucket_rows: array = field(default_factory=lambda: array("d"))
    sample_rows: array = field(default_factory=lambda: array("d"))
    metric_names: dict[str, int] = field(default_factory=dict)
    factors: Sequence[str] = ()  # the keys of `trial` that describe the arm
    notes: dict[str, int] = field(default_factory=dict)  # what the user should know, and its first line
    has_header: bool = False  # whether the tool's opening lines are there
    workload: dict[str, Any] = field(default_factory=dict)  # what a benchmark's log shows of the work that was asked
    clock: float | None = None  # for a status capture, the time at which t_s is 0, in seconds
    server: str = ""  # for a status capture, what identifies the server's process; it is never stored

    def samples(self) -> dict[float, dict[str, float]]:
        """The metrics at each t_s."""
        names = list(self.metric_names)
        samples: dict[float, dict[str, float]] = {}
        for t_s, at, value in zip(*[iter(self.sample_rows)] * len(SAMPLE), strict=True):
            samples.setdefault(t_s, {})[names[int(at)]] = value
        return samples

    def add_sample(self, t_s: float, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.sample_rows.extend((t_s, self.metric_names.setdefault(name, len(self.metric_names)), value))

    def add_to(self, runs: list["LoggedRun"]) -> None:
        if len(runs) == MAX_RUNS:
            raise BadLine(self.line, f"the limit is {MAX_RUNS:,} runs in a file. Split it.")
        runs.append(self)


def interval_table(runs: Sequence[LoggedRun]) -> pd.DataFrame:
    table = _stack([run.interval_rows for run in runs], INTERVAL)
    percentile, tail = table.pop("percentile"), table["tail_ms"]
    for value in sorted(percentile.dropna().unique()):
        name = f"p{value:g}_ms"
        table[name] = tail.where(percentile == value, table.get(name, np.nan))
    table["tail_ms"] = tail.where(percentile.isna())
    return table.drop(columns=[name for name in table.columns[4:] if table[name].isna().all()])


def latency_table(runs: Sequence[LoggedRun]) -> pd.DataFrame:
    return _stack([run.bucket_rows for run in runs], BUCKET).astype({"count": int})


def metric_table(runs: Sequence[LoggedRun]) -> pd.DataFrame:
    table = _stack([run.sample_rows for run in runs], SAMPLE)
    names = np.array([name for run in runs for name in run.metric_names], dtype=object)
    first = np.cumsum([0, *(len(run.metric_names) for run in runs)])
    return table.assign(metric=names[first[table["trial_id"] - 1] + table["metric"].to_numpy(int)])


def _stack(rows: Sequence[array], columns: Sequence[str]) -> pd.DataFrame:
    """The rows of all runs, which are numbered from 1."""
    values = np.frombuffer(bytearray().join(rows)).reshape(-1, len(columns))
    table = pd.DataFrame(values, columns=columns, copy=False)
    table.insert(0, "trial_id", np.repeat(np.arange(len(rows)) + 1, [len(own) // len(columns) for own in rows]))
    return table
