"""Read a user's own table of results: a row for each run, with its threads and its throughput."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

from innolab.tools.importing import values
from innolab.tools.importing.headings import THROUGHPUTS, Column, column
from innolab.tools.importing.logged import MAX_RUNS, BadLine, LoggedRun, NotResults

_TITLE_LINES = 50
_DELIMITERS = "\t;,| "
_END = "\0"  # read after the last line, to find a quote that has swallowed the rest
_SUMMARY = re.compile(r"(?:grand |sub)?(?:totals?|sum|average|avg|mean|median):?", re.IGNORECASE)
_REMARK = re.compile(r"(?:^|_)(?:date|time|timestamp|started|notes?|comments?|remarks?|command|id)(?:_|$)")
_SETTING = re.compile(
    r"(?:innodb_)?(?:(?:(?:buffer_)?pool|bp|log_file)(?:_size)?(?:_[gm]i?b?)?|io_capacity)|warehouses?|tables|table_size|scale"
)
_SECRET_COLUMN = re.compile(r"(?:^|_)(?:pass|pwd|pw|token)(?:_|$)|passw|secret")

Row = tuple[int, list[str]]  # its line, and its cells


def parse(lines: Iterable[str], decimal: str | None = None) -> list[LoggedRun]:
    lines = iter(lines)
    head = list(islice(lines, _TITLE_LINES))
    if not (found := _find_header(head)):
        return []
    at, delimiter = found
    rows = _rows(chain(head[at:], lines), delimiter, at)
    line, headings = next(rows)
    columns, notes = _columns(line, headings)
    body = _results(rows, headings, columns, notes)
    if not body:
        raise NotResults(f"has a header on line {line} but no results under it.")
    measured = ((line, cells[at]) for line, cells in body for at, own in columns.items() if own.is_measured)
    mark = decimal or values.decimal_mark(measured, trust_points=delimiter == ",")
    read = {at: values.read(own, [(line, cells[at]) for line, cells in body], mark) for at, own in columns.items()}
    factors = [own.name for at, own in columns.items() if _is_factor(own, read[at])]
    series = list(dict.fromkeys(own.series for own in columns.values() if own.series)) or [""]
    runs: list[LoggedRun] = []
    for row, (line, _) in enumerate(body):
        for name in series:
            trial = {own.name: read[at][row] for at, own in columns.items() if own.series in ("", name)}
            trial = {key: value for key, value in trial.items() if value is not None}
            failed = re.match("fail|error|crash", str(trial.get("status")).lower()) or not trial.keys() & THROUGHPUTS
            trial |= {"status": "failed" if failed else "ok"} | ({"series": name} if name else {})
            LoggedRun(line, trial, factors=[*factors, "series"] if name else factors).add_to(runs)
    runs[0].notes = notes
    return runs


def _find_header(head: list[str]) -> tuple[int, str] | None:
    """The first line that names threads and a throughput, and its delimiter."""
    nearly = None
    for at, text in enumerate(head):
        for delimiter in _DELIMITERS if len(text) < 10_000 else "":
            try:
                line, cells = next(_rows([text], delimiter, at), (0, []))
            except BadLine:
                continue
            names = [column(cell).name for cell in cells]
            has_threads, has_rate = "threads" in names, any(name in (*THROUGHPUTS, "throughput") for name in names)
            # A title may use both words too, but no numbers are lined up under it.
            if has_threads and has_rate and (delimiter != " " or _has_numbers(head[at + 1 : at + 4], len(cells))):
                return at, delimiter
            if has_threads != has_rate and len(cells) > 1 and delimiter != " " and not nearly:
                lacks = "throughput (tps, qps or tpmC)" if has_threads else "threads (or clients, connections)"
                nearly = f"looks like a table, but line {line} has no column of {lacks}. Name one so."
    if nearly:
        raise NotResults(nearly)
    return None


def _has_numbers(lines: list[str], width: int) -> bool:
    below = next((line.split() for line in lines if re.search(r"\w", line)), [])
    return len(below) == width and sum(cell[0].isdigit() for cell in below) >= 2


def _rows(lines: Iterable[str], delimiter: str, offset: int) -> Iterator[Row]:
    if delimiter == " ":
        lines = (" ".join(line.lstrip("# ").split() if not at else line.split()) for at, line in enumerate(lines))
    reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    start = offset + 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise BadLine(start, "a quote is never closed. Close it or remove it.")
            yield start, [cell.strip() for cell in cells]
            start = offset + reader.line_num + 1
    except csv.Error:
        raise BadLine(start, "a cell is too long, or a quote is never closed.") from None


def _columns(line: int, headings: list[str]) -> tuple[dict[int, Column], dict[str, int]]:
    """The columns worth keeping, by position, and notes on how they were read."""
    columns = {at: column(heading) for at, heading in enumerate(headings)}
    columns = {at: own for at, own in columns.items() if own.name and not _SECRET_COLUMN.search(own.name)}
    notes = {}
    plain = {own.name for own in columns.values() if not own.series}
    counts = Counter(own.name for own in columns.values())
    for at, own in columns.items():
        if own.name == "throughput" and not counts.keys() & THROUGHPUTS:
            columns[at] = Column("tps")
            notes["the throughput has no unit, and is stored as tps"] = line
        elif own.series and own.name in plain:
            columns[at] = Column(f"{own.series}_{own.name}")
        elif own.series and counts[own.name] == 1:
            columns[at] = replace(own, series="")
    for (name, _), count in Counter((own.name, own.series) for own in columns.values()).items():
        if count > 1:
            raise BadLine(line, f"{count} columns hold {name}. Rename or remove all but one.")
    return columns, notes


def _results(rows: Iterator[Row], header: list[str], columns: dict[int, Column], notes: dict[str, int]) -> list[Row]:
    """The rows that are runs: no rules, remarks, totals or repeats of the header."""
    threads = next(at for at, own in columns.items() if own.name == "threads")
    body: list[Row] = []
    starts = [0]  # where the rows under each header begin
    for line, cells in rows:
        if cells == header:
            starts.append(len(body))
        filled = [cell for cell in cells if re.search(r"\w", cell)]
        if not filled or cells == header or cells[0].startswith("# "):
            continue
        has_threads = threads < len(cells) and cells[threads][:1].isdigit()
        if (len(filled) == 1 and not has_threads) or _SUMMARY.fullmatch(filled[0]):
            notes.setdefault("a remark or a total is left out", line)
        elif any(cells[len(header) :]):
            raise BadLine(line, "the row has more cells than the header. Put quotes round a cell that holds a comma.")
        elif len(body) == MAX_RUNS:
            raise BadLine(line, f"the limit is {MAX_RUNS:,} runs in a file. Split it.")
        else:
            body.append((line, cells))
    if len(body) > 1 and len(body[-1][1]) < min(len(header), *(len(cells) for _, cells in body[:-1])):
        notes["the last row is cut off, and is left out"] = body.pop()[0]
    body = _without_copies(body, starts, notes)
    needed = max(at for at, own in columns.items() if own.name in ("threads", *THROUGHPUTS)) + 1
    for line, cells in body:
        if len(cells) < needed:
            raise BadLine(line, f"the row has {len(cells)} cells, and the header has {len(header)}.")
        cells += [""] * (len(header) - len(cells))
    return body


def _without_copies(body: list[Row], starts: list[int], notes: dict[str, int]) -> list[Row]:
    """Two rows may agree by chance, but not all the rows under one header with all those under another."""
    blocks: dict[tuple[tuple[str, ...], ...], list[Row]] = {}
    for start, end in pairwise([*starts, len(body)]):
        block = body[start:end]
        if block and blocks.setdefault(tuple(tuple(cells) for _, cells in block), block) is not block:
            notes.setdefault("the table is a copy of one above, and is left out", block[0][0])
    return list(chain.from_iterable(blocks.values()))


def _is_factor(own: Column, cells: list[Any]) -> bool:
    """Whether a column describes the arm. A setting's values recur; those of a further measurement do not."""
    if own.is_measured or own.name in ("threads", "repeat", "status") or _REMARK.search(own.name):
        return False
    counts = Counter(value for value in cells if value is not None)
    mostly_recur = 2 * sum(count > 1 for count in counts.values()) > len(counts)
    return bool(counts) and (isinstance(next(iter(counts)), str) or mostly_recur or bool(_SETTING.fullmatch(own.name)))
