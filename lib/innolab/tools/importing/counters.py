"""Read captures of SHOW GLOBAL STATUS and of mysqladmin extended-status, absolute or relative."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

from innolab.results.metrics import GAUGES, from_status
from innolab.tools.importing.logged import LoggedRun

_ROW = re.compile(r'[| "]*+([A-Za-z]\w{2,80}+)[| \t",;]++(-?\d{1,20})[| \t",;]*+$')
_VERTICAL = re.compile(r" *(?:Variable_name: (\w+)|Value: (-?\d{1,20})) *$", re.IGNORECASE)
_LEVELS = GAUGES - {"uptime_s"}
_ENOUGH = 6  # samples, to tell totals from differences

Sample = tuple[int, dict[str, float]]  # its first line, and its metrics


def parse(lines: Iterable[str]) -> list[LoggedRun]:
    """One run for each life of the server. Differences are added up, so the metrics are those of a live run."""
    runs: list[LoggedRun] = []
    uptime = start = 0.0
    for count, (line, metrics) in enumerate(_totals(_samples(lines))):
        if not runs or metrics.get("uptime_s", uptime) < uptime:
            LoggedRun(line, {"status": "ok"}).add_to(runs)
            start = metrics.get("uptime_s", 0)
        run = runs[-1]
        if "uptime_s" in metrics and (not run.sample_rows or "uptime_s" in run.metric_names):
            uptime = metrics["uptime_s"]
            t_s = uptime - start
        elif "uptime_s" in run.metric_names:
            run.notes.setdefault("a sample is cut off before its Uptime, and is left out", line)
            continue
        else:
            t_s = count
            if count:
                run.notes.setdefault("the capture has no Uptime, so t_s counts samples and not seconds", line)
        run.add_sample(t_s, metrics)
        run.trial["duration_s"] = t_s
    return runs


def _samples(lines: Iterable[str]) -> Iterator[Sample]:
    """A sample ends where a name comes round again, as headers and rules are often filtered out."""
    rows: dict[str, str] = {}
    first, name = 1, ""
    for number, line in enumerate(lines, 1):
        if row := _ROW.match(line):
            name, value = row.groups()
            if line[0] == "|" and not line.rstrip().endswith("|"):
                continue  # cut off
        elif row := _VERTICAL.match(line):
            name, value = row[1] or name, row[2]
            if not value:
                continue
        else:
            continue
        if name in rows:
            if metrics := from_status(rows):
                yield first, metrics
            rows = {}
        if not rows:
            first = number
        # mysqladmin -r prints a fall as an unsigned 64-bit number.
        rows[name] = str(int(value) - 2**64) if len(value) == 20 and value[0] != "-" else value
    if metrics := from_status(rows):
        yield first, metrics


def _totals(samples: Iterator[Sample]) -> Iterator[Sample]:
    head = list(islice(samples, _ENOUGH))
    relative = _are_differences([metrics for _, metrics in head])
    totals: dict[str, float] = {}
    has_start = True
    for line, metrics in chain(head, samples):
        # The pool's size is never zero, and its change nearly always is. That also finds where another capture begins.
        if metrics["pool_pages"] <= 0 if "pool_pages" in metrics else relative and totals:
            has_start = has_start and bool(totals)
            for name, change in metrics.items():
                totals[name] = totals.get(name, 0) + change
            yield line, {name: totals[name] for name in metrics if has_start or name not in _LEVELS}
        else:
            totals, has_start = dict(metrics), True
            yield line, metrics


def _are_differences(samples: list[dict[str, float]]) -> bool:
    """Whether mysqladmin ran with -r: the first sample then holds totals, and the others hold changes."""
    if len(samples) < 2:
        return False
    if "pool_pages" in samples[1]:
        return samples[1]["pool_pages"] <= 0
    names = [name for name in samples[0] if name not in _LEVELS and name in samples[1]]
    series = [[sample[name] for sample in samples if name in sample] for name in names]
    fell = [values for values in series if values[1] < values[0]]
    restarted = len(samples) > 3 and all(a < b for values in fell for a, b in pairwise(values[1:]))
    return (bool(fell) and not restarted) or any(value < 0 for sample in samples for value in sample.values())
