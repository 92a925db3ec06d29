"""Read a user's own table of results: a row for each run, with its threads and its throughput."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from innolab.results.logs import numerals
from innolab.results.logs.headings import THROUGHPUTS, Column, column
from innolab.results.logs.logged import MAX_RUNS, BadLine, LoggedRun, NotResults

_TITLE_LINES = 50
_DELIMITERS = "\t;,| "
_MISSING = re.compile(r"|-+|[–—?]|#?n/?a|nan|null|none|fail(?:ed)?|error|crash(?:ed)?|timeout", re.IGNORECASE)
_SUMMARY = re.compile(r"(?:grand |sub)?(?:totals?|sum|average|avg|mean|median)\b", re.IGNORECASE)
_REMARK = re.compile(r"(?:^|_)(?:date|time|timestamp|started|notes?|comments?|remarks?|command|id)(?:_|$)")
_SECRET_COLUMN = re.compile(r"(?:^|_)(?:pass|pwd|pw|token)(?:_|$)|passw|secret")
_SECRET = re.compile(
    r"""((?:passw(?:or)?d|pwd)\s{0,3}[=: ]\s{0,3}|(?<!\S)-p ?|://[^:/\s]{0,99}:)("[^"]*"|'[^']*'|\S+)""", re.I
)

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
    body = list(_results(rows, headings, columns, notes))
    if not body:
        raise NotResults(f"has a header on line {line} but no results under it.")
    measured = ((line, cells[at]) for line, cells in body for at, own in columns.items() if own.is_measured)
    mark = decimal or numerals.decimal_mark(measured, trust_points=delimiter != ";")
    values = {at: _values(own, [(line, cells[at]) for line, cells in body], mark) for at, own in columns.items()}
    factors = [own.name for at, own in columns.items() if _is_factor(own, values[at])]
    series = list(dict.fromkeys(own.series for own in columns.values() if own.series)) or [""]
    runs: list[LoggedRun] = []
    for row, (line, _) in enumerate(body):
        for name in series:
            trial = {own.name: values[at][row] for at, own in columns.items() if own.series in ("", name)}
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
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = offset + 1
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells) and reader.line_num + offset - start > 20:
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
    if "threads" not in plain:
        raise BadLine(line, "a quote is never closed. Close it or remove it.")
    return columns, notes


def _results(
    rows: Iterator[Row], header: list[str], columns: dict[int, Column], notes: dict[str, int]
) -> Iterator[Row]:
    """The rows that are runs: no rules, remarks, totals or repeats of the header."""
    threads = next(at for at, own in columns.items() if own.name == "threads")
    needed = max(at for at, own in columns.items() if own.is_measured or at == threads) + 1
    short = None
    for count, (line, cells) in enumerate(rows):
        filled = [cell for cell in cells if re.search(r"\w", cell)]
        if not filled or cells == header or cells[0].startswith("# "):
            continue
        has_threads = threads < len(cells) and cells[threads][:1].isdigit()
        if not has_threads and (len(filled) == 1 or _SUMMARY.match(filled[0])):
            notes.setdefault("a remark or a total is left out", line)
            continue
        if short:
            raise BadLine(short, f"the row has fewer cells than the header's {len(header)}.")
        if any(cells[len(header) :]):
            raise BadLine(line, "the row has more cells than the header. Put quotes round a cell that holds a comma.")
        if count > MAX_RUNS:
            raise BadLine(line, f"the limit is {MAX_RUNS:,} runs in a file. Split it.")
        if len(cells) < needed and (len(cells) <= threads + 1 or len(filled) < 2):
            short = line
        else:
            yield line, cells + [""] * (len(header) - len(cells))
    if short:
        notes["the last row is cut off, and is left out"] = short


def _values(own: Column, cells: list[tuple[int, str]], mark: str) -> list[Any]:
    if own.name == "threads":
        return [_threads(line, text, mark) for line, text in cells]
    numbers = [numerals.number(text, mark) for _, text in cells]
    if own.is_measured:
        for (line, text), number in zip(cells, numbers, strict=True):
            if (number is None and not _MISSING.fullmatch(text)) or (number or 0) < 0:
                cause = f"a number, zero or more, with '{mark}' as its decimal mark"
                raise BadLine(line, f"{own.name} is {_shown(text)}, and must be {cause}.")
        return [number if own.scale == 1 or not number else round(number * own.scale, 9) for number in numbers]
    is_numeric = all(number is not None or not text for (_, text), number in zip(cells, numbers, strict=True))
    if is_numeric and not re.search("version|engine", own.name):
        return [
            int(number) if number is not None and number % 1 == 0 and number < 2**53 else number for number in numbers
        ]
    return [_SECRET.sub(r"\1***", text) or None for _, text in cells]


def _threads(line: int, text: str, mark: str) -> int:
    for number in (numerals.number(text, mark), numerals.number(text, "," if mark == "." else ".")):
        if number and number % 1 == 0 and 0 < number < 10**9:
            return int(number)
    raise BadLine(line, f"threads is {_shown(text)}, and must be a whole number above zero.")


def _is_factor(own: Column, values: list[Any]) -> bool:
    """Whether a column describes the arm. A setting's values recur; those of a further measurement do not."""
    if own.is_measured or own.name in ("threads", "repeat", "status") or _REMARK.search(own.name):
        return False
    counts = Counter(value for value in values if value is not None)
    return bool(counts) and (isinstance(next(iter(counts)), str) or min(counts.values()) > 1)


def _shown(text: str) -> str:
    return repr(_SECRET.sub(r"\1***", text)[:40]) if text else "empty"
