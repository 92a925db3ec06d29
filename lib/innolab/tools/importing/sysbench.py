"""Read the output of sysbench 0.4 to 1.1 and of sysbench-tpcc."""

import re
from collections.abc import Iterable
from enum import IntEnum
from math import isnan, nan
from typing import Any

from innolab.tools.importing.logged import CUT_OFF, INTERVAL, LoggedRun

_N = r"(\d{1,15}(?:\.\d{1,9})?)"
_CENTS = r"(\d{1,15}\.\d\d)"  # sysbench prints two decimals, so a number with fewer was cut off
_TIME = rf"\[ *{_N}s *\] +"
_INTERVAL_1_0 = re.compile(
    rf"{_TIME}thds: +(\d{{1,9}}) +tps: +{_N} +qps: +{_N} +\([^)]*\) +lat \((\w+), ?{_N}%\): +{_N}"
    rf" +err/s:? +{_N} +reconn/s:? +\d"
)
_INTERVAL_0_5 = re.compile(
    rf"{_TIME}(?:threads:|Intermediate results:) +(\d{{1,9}})(?: threads)?, +tps: +{_N}, +reads(?:/s)?: +{_N},"
    rf" +writes(?:/s)?: +{_N},? +response time: +{_N}(\w+) +\({_N}%\)(?:, +errors(?:/s)?: +{_CENTS})?"
)
_INTERVAL_START = re.compile(rf"{_TIME}thds: +(\d{{1,9}}) +tps: +{_N} +qps: +{_N} +\(")  # the rest was wrapped
_INTERVAL_CSV = re.compile(rf"{_N},(\d{{1,9}}),{_CENTS},{_CENTS},(?:[\d.]+,){{3}}{_CENTS},{_CENTS},[\d.]+$")
_LIKE_AN_INTERVAL = re.compile(rf"{_TIME}(?:th|Int|$)|\d+,\d+,\d+\.\d\d,")
_BUCKET = re.compile(rf"{_N} +\|\** +(\d{{1,15}})$")
_COUNT_AND_RATE = re.compile(rf"(\d{{1,15}}) +\({_N} per sec")
_LATENCY = re.compile(r"(\d{1,15}\.\d{2,9})(?: ?([uµμm]?s)\b|(?![\w.]))")
_PERCENTILE = re.compile(rf"(?:approx\. +)?{_N}(?:th|st|nd|rd)? percentile$")
_NUMBER = re.compile(_N)
# Of an echoed command, only the script's name and the numbers that size its work are read.
_COMMAND = re.compile(r"(?:^|[\s/])(?:sysbench|tpcc\.lua)\s(?:.*\s)?(?:run\b|\\$)")
_SCRIPT = re.compile(
    r"(?:^|\s)(?:--test=)?(?:[^\s=]*/)?(\w{1,40}(?=\.lua\b)|oltp_\w{1,30}|select_random_\w{1,10}|bulk_insert)(?:\.lua)?(?!\S)"
)
_SIZE = re.compile(r"--(?:oltp-)?(tables|table[-_]size|scale|range[-_]size)(?:-count)?=(\d{1,15})(?!\S)")

_MS = {"us": 0.001, "µs": 0.001, "μs": 0.001, "ms": 1.0, "s": 1000.0, "sec": 1000.0}
_LATENCIES = {"avg": "mean_ms", "max": "max_ms"}
_COUNTS = {
    "transactions": ("transactions", "tps"),
    "queries": ("queries", "qps"),
    "read/write requests": ("queries", "qps"),
    "other operations": ("other_queries", "other_qps"),  # before 1.0, which counts them among its queries
    "ignored errors": ("errors", None),
    "deadlocks": ("errors", None),
}
_NUMBERS = {"total time": "duration_s", "time elapsed": "duration_s", "events/s (eps)": "eps"}
_NUMBERS |= {"total number of events": "events", "events (avg/stddev)": "events_per_thread"}
_NOT_A_DATABASE = {
    *("CPU speed", "Prime numbers limit", "Maximum prime number checked in CPU test"),
    *("File operations", "Extra file open flags", "Total operations", "Operations performed"),
}


class _Stage(IntEnum):
    """The parts of a run, in order. Any may be missing; a step backwards means that another run has begun."""

    HEADER = 0
    RUNNING = 1
    HISTOGRAM = 2
    SUMMARY = 3
    DONE = 4


def parse(lines: Iterable[str]) -> list[LoggedRun]:
    """The database runs in the output, in order. One without a summary has the status `failed`."""
    reader = _Reader()
    for reader.line, line in enumerate(lines, 1):
        reader.is_whole = line.endswith("\n")
        if line := line.strip():
            reader.read(line)
    reader.finish()
    return reader.runs


class _Reader:
    in_checkpoint: bool  # in a summary of part of the run, from --report-checkpoints

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self.line, self.is_whole = 0, True
        self.command: dict[str, Any] = {}  # what the last echoed command asked for, as a loop echoes it only once
        self._begin()

    def read(self, line: str) -> None:
        if ("sysbench" in line or ".lua" in line) and _COMMAND.search(line := line[:2000]):
            self.command = {"script": script[1]} if (script := _SCRIPT.search(line)) else {}
            self.command |= {name.replace("-", "_"): int(size) for name, size in _SIZE.findall(line)}
        elif line[0] == "[" or (line[0].isdigit() and "," in line):
            self._interval(line)
        elif line[0].isdigit() and (bucket := _BUCKET.match(line)):
            if not self.in_checkpoint:
                self._reach(_Stage.HISTOGRAM)
                self.run.bucket_rows.extend((float(bucket[1]), float(bucket[2])))
        elif line.startswith(("sysbench 0.", "sysbench 1.", "sysbench v0.", "Running the test with")):
            self.in_checkpoint = False
            self._reach(_Stage.HEADER)
            self.run.has_header = True
            if version := re.match(r"sysbench v?(\d[\d.]{0,12})", line):
                self.run.trial["driver_version"] = version[1]
        elif line.startswith(("Initializing worker threads", "Threads started")):
            self._reach(_Stage.RUNNING)
            self.run.has_header = True
        else:
            label, _, value = line.partition(":")
            self._labelled(label, value.lstrip())

    def finish(self) -> None:
        run, trial, said = self.run, self.run.trial, self.said
        if said.get("duration_s") and "events" in said and ("eps" in said or "max_ms" in trial):
            trial.setdefault("tps", said.get("eps", said["events"] / said["duration_s"]))  # where no SQL is counted
        if said.get("events_per_thread") and said.get("events"):
            trial.setdefault("threads", round(said["events"] / said["events_per_thread"]))
        if "duration_s" in said or run.interval_rows:
            trial["duration_s"] = said.get("duration_s") or self.last_t_s
        if "percentile" in said:  # the CSV hook does not say which percentile it prints
            for at in range(INTERVAL.index("percentile"), len(run.interval_rows), len(INTERVAL)):
                if isnan(run.interval_rows[at]):
                    run.interval_rows[at] = said["percentile"]
        if self.is_database and ("threads" in trial or "tps" in trial):
            trial.update(status="ok" if "tps" in trial else "failed", driver="sysbench")
            self._describe_workload()
            run.add_to(self.runs)
        self._begin()

    def _describe_workload(self) -> None:
        trial, workload = self.run.trial, self.run.workload
        workload["tool"] = "sysbench"
        if units := trial.get("transactions") or self.said.get("events"):
            workload |= {name: count / units for name, count in self.statements.items()}
            workload["retried"] = trial.get("errors", 0) / units

    def _begin(self) -> None:
        self.run = LoggedRun(self.line, {})
        self.said: dict[str, float] = {}  # figures that only serve to work out others
        self.statements: dict[str, float] = {}
        self.stage = _Stage.HEADER
        self.last_t_s = self.first_t_s = -1.0
        self.unit = "ms"
        self.is_database = True
        self.in_checkpoint = False

    def _reach(self, stage: _Stage) -> None:
        if stage < self.stage:
            self.finish()
        if not self.run.trial:
            self.run.line = self.line
        self.stage = stage

    def _interval(self, line: str) -> None:
        if match := _INTERVAL_1_0.match(line):
            t_s, threads, tps, queries, unit, percentile, tail, errors = match.groups()
            qps = float(queries)
        elif match := _INTERVAL_0_5.match(line):
            t_s, threads, tps, reads, writes, tail, unit, percentile, errors = match.groups("nan")
            qps = round(float(reads) + float(writes), 2)
        elif match := _INTERVAL_CSV.match(line):
            t_s, threads, tps, queries, tail, errors = match.groups()
            qps, unit, percentile = float(queries), "ms", "nan"
        elif self.is_whole and (match := _INTERVAL_START.match(line)):
            t_s, threads, tps, queries = match.groups()
            qps, unit, percentile, tail, errors = float(queries), "ms", "nan", "nan", "nan"
        else:
            if line.endswith("Checkpoint report:"):
                self.in_checkpoint = True
            elif _LIKE_AN_INTERVAL.match(line):
                self.run.notes.setdefault(CUT_OFF, self.line)
            return
        time = float(t_s)
        # The reporter is a thread of its own, so its last line can land inside the summary.
        overlaps = self.stage < _Stage.DONE and self.last_t_s >= 0
        if overlaps and self.stage > _Stage.RUNNING and time == self.last_t_s:
            return  # the last line, quoted again
        if time < self.last_t_s or time <= self.first_t_s or (self.stage > _Stage.RUNNING and not overlaps):
            self.finish()
        if self.last_t_s < 0:
            self._reach(_Stage.RUNNING)
            self.first_t_s = time
            self.run.trial.setdefault("threads", int(threads))
        self.last_t_s = time
        tail_ms = _in_ms(tail, unit)
        self.run.interval_rows.extend((time, float(tps), qps, nan, float(errors), float(percentile), tail_ms, nan, nan))

    def _labelled(self, label: str, value: str) -> None:
        if label == "Number of threads" and (number := _NUMBER.match(value)):
            threads = int(float(number[1]))
            self._reach(_Stage.HEADER)
            if self.run.trial.get("threads", threads) != threads:
                self.finish()
            self.run.trial["threads"] = threads
            self.run.has_header = True
            self.run.workload = {**self.command, "rate": 0}
        elif label == "Target transaction rate" and (number := _NUMBER.match(value)):
            self.run.workload["rate"] = int(float(number[1]))
        elif label == "execution time (avg/stddev)":
            if self.stage == _Stage.SUMMARY:
                self.stage = _Stage.DONE
            self.in_checkpoint = False
        elif self.in_checkpoint:
            return
        elif label in ("read", "write") and _NUMBER.fullmatch(value):
            if "transactions" in self.run.trial:
                self.finish()
            self._reach(_Stage.SUMMARY)
            self.statements[f"{label}s"] = float(value)
        elif label in _COUNTS and (match := _COUNT_AND_RATE.match(value)):
            count, rate = _COUNTS[label]
            if count == "transactions" and count in self.run.trial:
                self.finish()
            self._reach(_Stage.SUMMARY)
            self.run.trial[count] = int(match[1])
            if rate:
                self.run.trial[rate] = float(match[2])
        elif label in _NUMBERS and (number := _NUMBER.match(value)):
            if _NUMBERS[label] != "duration_s" or value.startswith("s", number.end()):
                if _NUMBERS[label] in self.said:
                    self.finish()
                self._reach(_Stage.SUMMARY)
                self.said[_NUMBERS[label]] = float(number[1])
        elif label == "FATAL" and "threads" in self.run.trial:  # so that the next header is not taken for an echo
            self.stage = max(self.stage, _Stage.RUNNING)
        elif label in _NOT_A_DATABASE:
            if self.stage == _Stage.DONE:
                self.finish()
            self.is_database = False
        elif label.startswith("Latency ("):
            self.unit = label.removeprefix("Latency (").removesuffix(")")
        elif self.stage == _Stage.SUMMARY and (latency := _LATENCY.match(value)):
            column = _LATENCIES.get(label)
            if percentile := _PERCENTILE.match(label):
                self.said["percentile"] = float(percentile[1])
                column = f"p{self.said['percentile']:g}_ms"
            if column:
                self.run.trial[column] = _in_ms(latency[1], latency[2] or self.unit)


def _in_ms(number: str, unit: str) -> float:
    """sysbench prints a latency of zero where it timed nothing."""
    value = float(number) if unit == "ms" else round(float(number) * _MS.get(unit, nan), 9)
    return value or nan
