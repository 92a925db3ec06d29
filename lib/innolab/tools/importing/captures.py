"""Join the status captures of one server that are spread over files, as pt-stalk leaves them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from innolab.results.metrics import GAUGES
from innolab.tools.importing.logged import LoggedRun

_STAMP = re.compile(r"(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_:]?(\d\d)[-_:]?(\d\d)")
_SLACK_S = 60  # between the time in a file's name and its first sample

Samples = dict[float, dict[str, float]]  # the metrics at each time, in order


def join(runs: list[LoggedRun], factors: Sequence[str]) -> tuple[list[LoggedRun], list[str]]:
    """The runs with each server's captures as one, and a note on each that was joined."""
    groups: dict[tuple[Any, ...], list[LoggedRun]] = defaultdict(list)
    for run in runs:
        if run.sample_rows and "driver" not in run.trial:
            folder, name = os.path.split(run.trial["source"])
            if run.clock is None and "uptime_s" in run.metric_names:
                run.clock = _stamp(name)
            if run.clock is not None:
                levels = [str(run.trial.get(factor)) for factor in (*factors, "repeat") if factor != "source"]
                groups[folder, *levels].append(run)
    gone: set[int] = set()
    notes = []
    for group in (group for group in groups.values() if len(group) > 1):
        for first, *others in _with_reports(_chains(group)):
            if others:
                _merge(first, others)
                gone.update(map(id, others))
                names = ", ".join(run.trial["source"] for run in others[:3]) + ", and others" * (len(others) > 3)
                notes.append(f"{first.trial['source']} is joined with {names}, as captures of one server.")
    return [run for run in runs if id(run) not in gone], notes


def _stamp(name: str) -> float | None:
    if not (match := _STAMP.search(name)):
        return None
    try:
        return datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def named_time(source: str) -> str | None:
    """The time in the name of a capture's file, whose zone is not known."""
    stamp = _stamp(os.path.basename(source))
    return None if stamp is None else f"{datetime.fromtimestamp(stamp, UTC):%Y-%m-%dT%H:%M:%S}"


def _start(run: LoggedRun) -> float:
    return run.clock or 0.0


def _end(run: LoggedRun) -> float:
    return _start(run) + run.trial["duration_s"]


def _has_uptime(run: LoggedRun) -> bool:
    return "uptime_s" in run.metric_names


def _chains(group: list[LoggedRun]) -> list[list[LoggedRun]]:
    """Captures of one kind, each of which carries on where the one before it stopped."""
    chains: list[list[LoggedRun]] = []
    for run in sorted(group, key=_start):
        if chain := next((chain for chain in reversed(chains) if _continues(chain[-1], run)), None):
            chain.append(run)
        else:
            chains.append([run])
    return chains


def _continues(earlier: LoggedRun, later: LoggedRun) -> bool:
    if _has_uptime(earlier) != _has_uptime(later):
        return False
    if earlier.server and later.server:
        if earlier.server != later.server:
            return False
    elif len({re.sub(r"\d+", "0", run.trial["source"]) for run in (earlier, later)}) > 1:
        return False
    last, first = earlier.samples()[earlier.trial["duration_s"]], later.samples()[0]
    gap_s = _start(later) - _end(earlier)
    if abs(first["uptime_s"] - last["uptime_s"] - gap_s) > _SLACK_S if _has_uptime(later) else gap_s <= 0:
        return False
    totals = (last.keys() & first.keys()) - (GAUGES - {"lsn", "uptime_s"})
    return last.get("pool_pages") == first.get("pool_pages") and all(first[name] >= last[name] for name in totals)


def _with_reports(chains: list[list[LoggedRun]]) -> list[list[LoggedRun]]:
    """InnoDB's reports join the counters that were collected with them, under the same time in the name."""
    counters = [chain for chain in chains if _has_uptime(chain[0])]
    joined = list(counters)
    for chain in (chain for chain in chains if not _has_uptime(chain[0])):
        prefixes = {_prefix(run) for run in chain} - {None}
        fitting = [own for own in counters if any(_prefix(run) in prefixes for run in own)]
        # A report's own time may be in another zone than the name's, and then the two cannot be lined up.
        if len(fitting) == 1 and abs(_start(chain[0]) - _start(fitting[0][0])) <= _SLACK_S:
            fitting[0] += chain
        else:
            joined.append(chain)
    return joined


def _prefix(run: LoggedRun) -> str | None:
    name = os.path.basename(run.trial["source"])
    return name[: stamp.end()] if (stamp := _STAMP.search(name)) else None


def _merge(first: LoggedRun, others: list[LoggedRun]) -> None:
    merged: Samples = defaultdict(dict)
    uptime = first.samples()[0].get("uptime_s", 0)
    for run in (first, *others):
        samples = run.samples()
        start = samples[0]["uptime_s"] - uptime if _has_uptime(run) else _start(run) - _start(first)
        taken = first.metric_names if _has_uptime(run) != _has_uptime(first) else ()
        for t_s, metrics in samples.items():
            merged[start + t_s] |= {name: value for name, value in metrics.items() if name not in taken}
    del first.sample_rows[:]
    origin = min(merged)
    for t_s in sorted(merged):
        first.add_sample(t_s - origin, merged[t_s])
    first.trial["duration_s"] = max(merged) - origin
