"""Read a table's cells as people and spreadsheets write them: 1,234.5, 1.234,5, 1 234,5, 12 ms, n/a."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from innolab.tools.importing.headings import MS, Column, is_latency
from innolab.tools.importing.logged import BadLine

_MISSING = re.compile(r"|-+|[–—?]|#?n/?a|nan|null|none|fail(?:ed)?|error|crash(?:ed)?|timeout", re.IGNORECASE)
_UNIT = re.compile(r"(?<=\d) ?([^\W\d]{1,7})$")
_SECRET = re.compile(
    r"""((?:passw(?:or)?d|pwd)\s{0,3}[=: ]\s{0,3}|(?<!\S)-p ?|://[^:/\s]{0,99}:)("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE
)
_VERSION_COLUMN = re.compile(r"version|engine|^(?:release|kernel|build|server|mysql|mariadb)$")

Cell = tuple[int, str]  # its line, and its text


def _spelling(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"\d{{1,18}}|[1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}}){{0,4}}[{groups}]\d{{3}}"
    return re.compile(rf"'?([+-]?)({whole}|(?=[{mark}]\d))(?:[{mark}](\d*))?([eE][+-]?\d{{1,2}})?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ", '’\u202f\u2009"), ",": _spelling(",", ". '’\u202f\u2009")}


def decimal_mark(cells: Iterable[Cell], trust_points: bool) -> str:
    """The mark that these cells were written with. One cell that reads only one way settles it."""
    doubtful = None
    for line, cell in cells:
        text = _UNIT.sub("", cell)
        with_point, with_comma = _number(text, "."), _number(text, ",")
        if (with_point is None) != (with_comma is None):
            return "." if with_comma is None else ","
        if with_point != with_comma and not (trust_points and "." in text):
            doubtful = doubtful or BadLine(
                line,
                f"{text} may mean {with_point:g} or {with_comma:g}. "
                "Say which mark is the decimal one, with --decimal . or --decimal ,",
            )
    if doubtful:
        raise doubtful
    return "."


def read(column: Column, cells: list[Cell], mark: str) -> list[Any]:
    """A column's values, with None where there is none."""
    if column.name == "threads":
        return [_threads(line, text, mark) for line, text in cells]
    if column.is_measured:
        return [_measurement(column, line, text, mark) for line, text in cells]
    numbers = {text: _number(text, mark) for _, text in cells if text}
    if None in numbers.values() or _VERSION_COLUMN.search(column.name) or _are_versions(numbers):
        return _labels([text for _, text in cells])
    whole = {text: int(number) for text, number in numbers.items() if number is not None and number % 1 == 0}
    return [whole.get(text, numbers.get(text)) for _, text in cells]


def _are_versions(texts: Iterable[str]) -> bool:
    """Whether 8.10 stands beside such as 8.1 or 8.9. Numbers have either the same decimals or no last zero."""
    decimals = [match[1] for text in texts if (match := re.fullmatch(r"\d+\.(\d+)", text))]
    shortest = min(map(len, decimals), default=0)
    return any(len(digits) > shortest and digits[0] != "0" and digits[-1] == "0" for digits in decimals)


def _number(text: str, mark: str) -> float | None:
    if not (match := _SPELLINGS[mark].fullmatch(text)):
        return None
    sign, whole, fraction, exponent = match.groups("")
    return float(f"{sign}0{re.sub(r'[^0-9]', '', whole)}.{fraction}{exponent}")


def _threads(line: int, text: str, mark: str) -> int:
    bare = re.sub(r"(?i) ?threads?$", "", text)
    for number in (_number(bare, mark), _number(bare, "," if mark == "." else ".")):
        if number and number % 1 == 0 and 0 < number < 10**9:
            return int(number)
    raise BadLine(line, f"threads is {_shown(text)}, and must be a whole number above zero.")


def _measurement(column: Column, line: int, text: str, mark: str) -> float | None:
    if _MISSING.fullmatch(text):
        return None
    scales = MS if is_latency(column.name) else {column.name.rpartition("_")[2]: 1.0}
    unit = _UNIT.search(text)
    scale = scales.get(unicodedata.normalize("NFKC", unit[1]).lower()) if unit else column.scale
    number = _number(_UNIT.sub("", text), mark)
    if number is None or scale is None or number < 0:
        wanted = f"a number, zero or more, with '{mark}' as its decimal mark"
        raise BadLine(line, f"{column.name} is {_shown(text)}, and must be {wanted}.")
    return number if scale == 1 else round(number * scale, 9)


def _labels(texts: list[str]) -> list[str | None]:
    """Stock, STOCK and stock are one arm, under the commonest spelling."""
    spellings: dict[str, str] = {}
    chosen = {}
    for text, _ in Counter(texts).most_common():
        key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        chosen[text] = spellings.setdefault(key, unicodedata.normalize("NFC", _SECRET.sub(r"\1***", text)))
    return [chosen[text] or None for text in texts]


def _shown(text: str) -> str:
    return repr(_SECRET.sub(r"\1***", text)[:40]) if text else "empty"
