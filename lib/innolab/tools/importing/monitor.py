"""Read captures of SHOW ENGINE INNODB STATUS."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from innolab.results.metrics import from_monitor
from innolab.tools.importing.logged import LoggedRun

_BANNER = "INNODB MONITOR OUTPUT"
_TIME = re.compile(r"(\d\d)?(\d\d)-?(\d\d)-?(\d\d)[ T]{1,2}(\d?\d):(\d\d):(\d\d)")
_LSN = "Log sequence number"
_PROCESS = re.compile(r"^(?:Main thread process no\. |Process ID=)(\d+, (?:id |Main thread ID=)\w+)", re.MULTILINE)
_TWO_WORDS = re.compile(rf"^({_LSN}|Last checkpoint at) +(\d{{1,10}}) (\d{{1,10}})$", re.MULTILINE)


def parse(lines: Iterable[str]) -> list[LoggedRun]:
    """One run, with a sample for each report, in order of time."""
    run = LoggedRun(0, {"status": "ok"})
    found = []
    for line, time, report in _reports(lines):
        # Before 5.5 an LSN is printed as its two 32-bit halves.
        text = _TWO_WORDS.sub(lambda lsn: f"{lsn[1]} {(int(lsn[2]) << 32) + int(lsn[3])}", "\n".join(report))
        if metrics := from_monitor(text):
            found.append((line, time, metrics))
            if not run.server and (process := _PROCESS.search(text)):
                run.server = process[1]
    if not found:
        return []
    run.line = found[0][0]
    times = [time.timestamp() for _, time, _ in found if time]
    if found[0][1]:
        run.clock = min(times)
    samples: dict[float, dict[str, float]] = {}
    for count, (line, time, metrics) in enumerate(found):
        if time and run.clock is not None:
            t_s = time.timestamp() - run.clock
        else:
            t_s = count
            if count:
                run.notes.setdefault("a report has no time, so its t_s counts reports and not seconds", line)
        if samples.setdefault(t_s, metrics) is not metrics:
            run.notes.setdefault("a report has the same time as another, and is left out", line)
    for t_s in sorted(samples):
        run.add_sample(t_s, samples[t_s])
    run.trial["duration_s"] = max(samples)
    return [run]


def _reports(lines: Iterable[str]) -> Iterator[tuple[int, datetime | None, list[str]]]:
    report: list[str] = []
    first, time, has_lsn = 1, None, False
    for number, whole in enumerate(lines, 1):
        if time and not whole.endswith("\n") and _BANNER not in whole:
            break  # cut off, perhaps inside a number
        # Without \G, the client prints a report as one line with its line breaks escaped.
        for line in whole.split("\\n") if _BANNER in whole else (whole,):
            line = line.strip()
            if _BANNER in line or (has_lsn and line.startswith(_LSN)):
                yield first, time, report
                report, first, time, has_lsn = [], number, _time(line), False
            has_lsn = has_lsn or line.startswith(_LSN)
            report.append(line)
    yield first, time, report


def _time(banner: str) -> datetime | None:
    if not (match := _TIME.search(banner[:100])):
        return None
    century, year, month, day, hour, minute, second = map(int, match.groups("20"))
    try:
        return datetime(100 * century + year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
