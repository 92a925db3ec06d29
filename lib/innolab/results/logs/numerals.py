"""Read numbers as spreadsheets write them: 1234.5, 1,234.5, 1.234,5, 1 234,5 or 1'234.5."""

import re
from collections.abc import Iterable

from innolab.results.logs.logged import BadLine


def _spelling(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"\d{{1,18}}|[1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}}){{0,4}}[{groups}]\d{{3}}"
    return re.compile(rf"([+-]?)({whole}|(?=[{mark}]\d))(?:[{mark}](\d*))?([eE][+-]?\d{{1,2}})?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ", '’\u202f\u2009"), ",": _spelling(",", ". '’\u202f\u2009")}


def number(text: str, mark: str) -> float | None:
    """The value of `text` where the decimal mark is `mark`, or None if it is no number."""
    if not (match := _SPELLINGS[mark].fullmatch(text.removeprefix("'"))):
        return None
    sign, whole, fraction, exponent = match.groups("")
    return float(f"{sign}0{re.sub(r'[^0-9]', '', whole)}.{fraction}{exponent}")


def decimal_mark(cells: Iterable[tuple[int, str]], trust_points: bool) -> str:
    """The mark that these cells, each with its line, were written with. One cell that reads only one way settles it."""
    doubtful = None
    for line, text in cells:
        with_point, with_comma = number(text, "."), number(text, ",")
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
