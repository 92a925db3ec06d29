"""Several statements that a client sent at once, which MariaDB's general log has on one line."""

import re

from innolab.workloads.lexer import BLOCK, LINE_COMMENT, QUOTED_NAME, RAW_STRING, STRING, uncommented

_SKIPPED = f"{QUOTED_NAME}|{BLOCK}|{LINE_COMMENT}"
# With backslash escapes, and under NO_BACKSLASH_ESCAPES. The group is a semicolon, or a sign of the wrong reading.
_READINGS = [re.compile(rf"{string}|{_SKIPPED}|([;'\"`\\])") for string in (STRING, RAW_STRING)]
_HAS_BODY = re.compile(
    r"(CREATE|ALTER)\s+(OR\s+REPLACE\s+)?(DEFINER\s*=\s*\S+\s+)?(AGGREGATE\s+)?(PROCEDURE|FUNCTION|TRIGGER|EVENT|PACKAGE)\b"
    r"|(BEGIN\s+(?!WORK\b)\w+|DECLARE|IF|CASE|LOOP|WHILE|REPEAT|FOR)\b|\w+\s*:",
    re.IGNORECASE,
)


def statements(packet: str) -> list[str]:
    """It stays whole if its strings could end in two ways, since a wrong cut would turn a value into a statement."""
    readings = {cuts for reading in _READINGS if (cuts := _cuts(packet, reading)) is not None}
    if len(readings) != 1:
        return [packet]
    found, start = list[str](), 0
    for end in (*readings.pop(), len(packet)):
        code = uncommented(packet[start:end], bare=True)
        if _HAS_BODY.match(code):  # whose semicolons are its own
            return [*found, packet[start:].strip()]
        if code:
            found.append(packet[start:end].strip())
        start = end + 1
    return found


def _cuts(packet: str, reading: re.Pattern[str]) -> tuple[int, ...] | None:
    marks = [mark for mark in reading.finditer(packet) if mark[1]]
    return tuple(mark.start() for mark in marks) if all(mark[1] == ";" for mark in marks) else None
