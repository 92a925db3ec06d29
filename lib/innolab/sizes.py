"""Sizes as MySQL's options spell them."""

import re
from typing import Any

from innolab.errors import LabError

_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:([KMGT])(?:i?B)?)?", re.IGNORECASE)


def number(value: Any) -> int | float | None:
    """What text such as 200, 0.5, 512M or 1.5GiB stands for, or None if it is no number."""
    if not (match := _SIZE.fullmatch(str(value).strip())):
        return None
    digits = float(match[1]) if "." in match[1] else int(match[1])
    return digits * (1 << 10 * " KMGT".index((match[2] or " ").upper()))


def parse(value: Any) -> int:
    """Bytes, from a value that mysqld would take."""
    if (found := number(value)) is None or (isinstance(found, float) and has_unit(value)):
        raise LabError(f"{value!r} is not a size. Write bytes, or a whole number with K, M or G.")
    return int(found)


def has_unit(value: Any) -> bool:
    return bool((match := _SIZE.fullmatch(str(value).strip())) and match[2])


def tidy(value: str) -> str:
    """mysqld reads one letter after a number, so 512MB and 512m are both 512M."""
    match = _SIZE.fullmatch(value)
    return match[1] + match[2].upper() if match and match[2] else value
