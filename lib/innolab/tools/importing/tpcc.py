"""Read the output of tpcc-mysql, old and new."""

import re
from collections.abc import Iterable
from math import gcd, nan

import numpy as np

from innolab.tools.importing.logged import CUT_OFF, INTERVAL, LoggedRun

_MS = r"(\d{1,15}\.\d{1,9}|-?nan|inf)"
_NEW = re.compile(rf"(\d{{1,9}}), +trx: +(\d{{1,15}}), +95%: +{_MS}, +99%: +{_MS}, +max_rt: +{_MS}(?:,|$)")
# The old form's times are left out: it states neither their unit nor their percentile, and builds differ in both.
_OLD = re.compile(r"(\d{1,9}), +(\d{1,15})\(\d+\):")
_LIKE_AN_INTERVAL = re.compile(r"\d+, +(?:t|\d+\()")
_PARAMETER = re.compile(r"\[(connection|warehouse|measure)\]: *(\d{1,9})\b")
_COLUMNS = {"connection": "threads", "warehouse": "warehouses", "measure": "duration_s"}
_RAMP_UP = re.compile(r"(?:\[rampup\]: *|RAMP-UP TIME\.?\( *)(\d{1,9}) +\(?sec")
_MEAN = re.compile(r"avg_rt: +(\d{1,15}\.\d+) ")
_ERRORS = re.compile(r"\[([0-4])\] +sc: *\d+ +lt: *\d+ +rt: *(\d{1,15}) +fl: *(\d{1,15})")
_DURATION = re.compile(r"in (\d{1,9}) sec\.")
_TPMC = re.compile(r"(\d{1,15}(?:\.\d+)?) +TpmC")
_DEFAULT_STEP_S = 10


def parse(lines: Iterable[str]) -> list[LoggedRun]:
    """The runs in the output, in order. One without a TpmC line has the status `failed`."""
    reader = _Reader()
    for reader.line, line in enumerate(lines, 1):
        if line.strip():
            reader.read(line.strip(), is_whole=line.endswith("\n"))
    reader.finish()
    return reader.runs


class _Reader:
    started: bool  # past the parameters
    last_t_s: int
    step_s: int
    ramp_up_s: int | None

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self.line = 1
        self._begin()

    def read(self, line: str, is_whole: bool) -> None:
        trial = self.run.trial
        if not trial and not self.started:
            self.run.line = self.line
        is_whole = is_whole or line.count(",") >= (8 if "trx:" in line else 5)  # it reaches its last field
        if is_whole and (match := _NEW.match(line)):
            self._interval(int(match[1]), float(match[2]), 95, *(float(ms) or nan for ms in match.groups()[2:]))
        elif is_whole and (match := _OLD.match(line)):
            self._interval(int(match[1]), float(match[2]), nan, nan, nan, nan)
        elif _LIKE_AN_INTERVAL.match(line):
            self.run.notes.setdefault(CUT_OFF, self.line)
        elif match := _PARAMETER.match(line):
            column, value = _COLUMNS[match[1]], int(match[2])
            if self.started or trial.get(column, value) != value:
                self.finish()
            self.run.trial[column] = value
            self.run.has_header = True
        elif line.startswith(("RAMP-UP TIME", "MEASURING START")):
            if self.step_s or "tpmc" in trial:
                self.finish()
            self.started = self.run.has_header = True
        elif match := _ERRORS.match(line):
            if "tpmc" in trial:
                self.finish()
            self.started = True
            self.errors.setdefault(match[1], int(match[2]) + int(match[3]))  # the totals are printed twice
            if match[1] == "0" and (mean := _MEAN.search(line)):  # New-Order
                self.run.trial["mean_ms"] = float(mean[1])
        elif match := _DURATION.match(line):
            trial["duration_s"] = int(match[1])
        elif match := _TPMC.match(line):
            if "tpmc" in trial:
                self.finish()
            self.started = True
            self.run.trial["tpmc"] = float(match[1])
        if match := _RAMP_UP.match(line):
            self.ramp_up_s = int(match[1])

    def finish(self) -> None:
        run, trial = self.run, self.run.trial
        if run.interval_rows:
            self._counts_to_rates()
        if self.errors:
            trial["errors"] = sum(self.errors.values())
        if "mean_ms" in trial:
            self._take_ramp_up_out_of_mean()
        run.workload = {"tool": "tpcc-mysql"} | {name: trial[name] for name in ("warehouses",) if name in trial}
        if "tpmc" not in trial:
            trial["duration_s"] = self.last_t_s or nan
        if "tpmc" in trial or "threads" in trial or run.interval_rows:
            trial.update(status="ok" if "tpmc" in trial else "failed", driver="tpcc-mysql")
            run.add_to(self.runs)
        self._begin()

    def _begin(self) -> None:
        self.run = LoggedRun(self.line, {})
        self.started = False
        self.last_t_s = self.step_s = 0
        self.ramp_up_s = None
        self.errors: dict[str, int] = {}  # retries and failures, for each type of transaction

    def _take_ramp_up_out_of_mean(self) -> None:
        """avg_rt is the time taken since the ramp-up began, over the transactions counted since it ended."""
        run, trial = self.run, self.run.trial
        printed, measured_s = trial.pop("mean_ms"), trial.get("duration_s")
        if self.ramp_up_s is None or not measured_s:
            run.notes["avg_rt includes a ramp-up of unknown length, and is left out"] = run.line
            return
        # Connections are always busy, so the time that they spend grows evenly with the length of the run.
        trial["mean_ms"] = round(printed * measured_s / (measured_s + self.ramp_up_s), 3)
        if self.ramp_up_s:
            run.notes["avg_rt includes the ramp-up, so mean_ms is an estimate with that share taken out"] = run.line

    def _interval(self, t_s: int, new_orders: float, percentile: float, tail: float, p99: float, most: float) -> None:
        if not t_s:
            return
        if t_s < self.last_t_s or t_s == self.last_t_s == self.step_s or "tpmc" in self.run.trial:
            self.finish()
        # Not the gap between two lines: people cut the middle out of a long run.
        self.started, self.last_t_s, self.step_s = True, t_s, gcd(self.step_s, t_s)
        self.run.interval_rows.extend((t_s, new_orders, nan, nan, nan, percentile, tail, p99, most))

    def _counts_to_rates(self) -> None:
        rows = np.frombuffer(self.run.interval_rows).reshape(-1, len(INTERVAL))
        step_s = self.step_s if len(rows) > 1 else gcd(self.step_s, _DEFAULT_STEP_S)
        rows[:, INTERVAL.index("tpmc")] = rows[:, INTERVAL.index("tps")] * 60 / step_s
        rows[:, INTERVAL.index("tps")] /= step_s
        if not np.isnan(longest := rows[:, INTERVAL.index("max_ms")]).all():
            self.run.trial["max_ms"] = float(np.nanmax(longest))
