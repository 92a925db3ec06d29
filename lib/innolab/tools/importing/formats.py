"""Tell by its content what a file holds, and hand it to the readers."""

import re
from pathlib import Path

from innolab.tools.importing import counters, foreign, monitor, repeats, sysbench, table, text, tpcc
from innolab.tools.importing.logged import SAMPLE, LoggedRun, NotResults

# A reader runs only on a file that has one of its marks. A terminal session may have those of several.
_SYSBENCH = (b"Number of threads:", b" per sec.)", b" tps: ", b"total number of events:")
_SYSBENCH_CSV = re.compile(rb",\d+\.\d\d(?:,\d+\.\d\d){7}")
_TPCC = (b"[connection]:", b"TpmC", b", trx: ", b"MEASURING START")
_TPCC_OLD = re.compile(rb"\(\d+\):\d")
_MONITOR = (b"INNODB MONITOR OUTPUT", b"Log sequence number", b"Modified db pages")
_COUNTERS = (b"uptime", b"questions", b"com_", b"innodb_", b"threads_")


def read_runs(path: Path, decimal: str | None) -> list[LoggedRun]:
    """The runs in a file, in its order."""
    data = text.read(path)
    runs: list[LoggedRun] = []
    if _has(data, _SYSBENCH):
        runs += sysbench.parse(text.unprefixed_lines(data))
    if _has(data, _TPCC) or _TPCC_OLD.search(data):
        runs += tpcc.parse(text.unprefixed_lines(data))
    runs, examples = repeats.without_examples(runs, data)
    captures = counters.parse(text.lines(data)) if _has(data.lower(), _COUNTERS) else []
    if _has(data, _MONITOR):
        captures += monitor.parse(text.lines(data))
    if not runs and not captures:
        try:
            runs = _rows(data, decimal)
        except NotResults as error:
            quoted = examples and "only quotes interval lines as an example, and holds no run."
            raise NotResults(foreign.describe(data) or quoted or str(error)) from None
    if examples:
        [*runs, *captures][0].notes["an interval line that is only quoted as an example is left out"] = examples[0].line
    return sorted(_joined(runs, captures), key=lambda run: run.line)


def _rows(data: bytes, decimal: str | None) -> list[LoggedRun]:
    # The hook's lines have no header. Under one they are a table like any other, but a row is not a run.
    is_hook = _SYSBENCH_CSV.search(data, 0, 2**16)
    if runs := (is_hook and sysbench.parse(text.unprefixed_lines(data))) or table.parse(text.lines(data), decimal):
        return runs
    raise NotResults(
        "holds no database run of sysbench or tpcc-mysql, no server status, "
        "and no table with columns of threads and throughput."
    )


def _has(data: bytes, marks: tuple[bytes, ...]) -> bool:
    return any(mark in data for mark in marks)


def _joined(runs: list[LoggedRun], captures: list[LoggedRun]) -> list[LoggedRun]:
    """Status captures belong to the file's run if it has just one, and else stand by themselves."""
    if len(runs) > 1 or not captures:
        return runs + captures
    first, *others = runs + captures
    alone = []
    for capture in others:
        if "uptime_s" in first.metric_names and "uptime_s" in capture.metric_names:  # the server was restarted
            alone.append(capture)
            continue
        new = {at: name for name, at in capture.metric_names.items() if name not in first.metric_names}
        for t_s, at, value in zip(*[iter(capture.sample_rows)] * len(SAMPLE), strict=True):
            if at in new:
                first.add_sample(t_s, {new[at]: value})
        first.notes |= capture.notes
    return [first, *alone]
