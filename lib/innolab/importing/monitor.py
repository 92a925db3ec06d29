"""Read captures of SHOW ENGINE INNODB STATUS."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from innolab.importing.logged import LoggedRun
from innolab.results.metrics import from_monitor

_BANNER = "INNODB MONITOR OUTPUT"
_TIME = re.compile(r"(\d\d)?(\d\d)-?(\d\d)-?(\d\d)[ T]{1,2}(\d?\d):(\d\d):(\d\d)")
_LSN = "Log sequence number"
_TWO_WORDS = re.compile(rf"^({_LSN}|Last checkpoint at) +(\d{{1,10}}) (\d{{1,10}})$", re.MULTILINE)


def parse(lines: Iterable[str]) -> list[LoggedRun]:
    """One run, with a sample for each report."""
    run = LoggedRun(0, {"status": "ok"})
    start = None
    count = 0
    for line, time, report in _reports(lines):
        # Before 5.5 an LSN is printed as its two 32-bit halves.
        text = _TWO_WORDS.sub(lambda lsn: f"{lsn[1]} {(int(lsn[2]) << 32) + int(lsn[3])}", "\n".join(report))
        if not (metrics := from_monitor(text)):
            continue
        if not count:
            run.line, start = line, time
        elif not (start and time):
            run.notes.setdefault("a report has no time, so its t_s counts reports and not seconds", line)
        run.trial["duration_s"] = (time - start).total_seconds() if start and time else count
        run.add_sample(run.trial["duration_s"], metrics)
        count += 1
    return [run] if count else []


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
        return datetime(100 * century + year, month, day, hour, minute, second)
    except ValueError:
        return None
