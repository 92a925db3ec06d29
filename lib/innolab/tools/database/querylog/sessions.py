"""What a logged statement takes from its connection and from the clock, and whether a script can keep that."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from innolab.tools.database.querylog.events import Event
from innolab.workloads import lexer
from innolab.workloads.lexer import NAME, unquoted

_NO_BEARING = re.compile(
    r"SET\s+(@@)?(GLOBAL|PERSIST|PASSWORD|ROLE|STATEMENT)|SET\s+[@\w. ]*?(timeout|_time|timestamp|insert_id|autocommit"
    r"|_log\w*|log_\w+|session_track\w+|character_set_results)\s*=[^,]*$",
    re.IGNORECASE,
)
CHARSET = re.compile(r"\b(?:NAMES|CHAR(?:ACTER)?\s*SET|character_set_client\s*=)\s*['\"]?(\w+)['\"]?", re.IGNORECASE)
_NAMES = re.compile(r"\b(NAMES|CHAR(ACTER)?\s*SET)\s+[^,]*,?", re.IGNORECASE)
_SETTING = re.compile(r"SET\s+(?:SESSION\s+|@@(?:SESSION\.)?)?(\w+)", re.IGNORECASE)
_RESTORES = re.compile(r"[^,]*(=\s*DEFAULT|_checks\s*=\s*(1|ON))$", re.IGNORECASE)
_TEMPORARY = re.compile(rf"CREATE\s+(?:OR\s+REPLACE\s+)?TEMPORARY\s+TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?({NAME})", re.I)
_NOW = "FROM_UNIXTIME({})"
_UTC = "DATE_ADD(FROM_DAYS(719528), INTERVAL {} SECOND)"  # that day is the first of 1970
_CLOCKS = {
    **dict.fromkeys(("NOW", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP", "SYSDATE"), _NOW),
    **dict.fromkeys(("CURDATE", "CURRENT_DATE"), f"DATE({_NOW})"),
    **dict.fromkeys(("CURTIME", "CURRENT_TIME"), f"TIME({_NOW})"),
    **{"UTC_TIMESTAMP": _UTC, "UTC_DATE": f"DATE({_UTC})", "UTC_TIME": f"TIME({_UTC})", "UNIX_TIMESTAMP": "{}"},
}
CLOCK = (
    r"(?<![\w$.@])(?:(?:NOW|SYSDATE|CURDATE|CURTIME)\(\d?\)|UNIX_TIMESTAMP\(\)"
    r"|(?:(?:CURRENT_|UTC_)(?:TIMESTAMP|DATE|TIME)|LOCALTIME(?:STAMP)?)\b(?:\(\d?\))?)"
)
_CLOCK_OR_CLAUSE = rf"(?i)\b(WHERE|HAVING|ON(?!\s+DUPLICATE))\b|\b(SET|UPDATE)\b|({CLOCK})"
_ROUTINE = re.compile(r"Stored_routine: (\S+)")
_MOST_WAITING = 10_000


@dataclass
class Session:
    """What a connection has set up."""

    settings: dict[str, str] = field(default_factory=dict)  # the statement that last set each
    charset: str = "utf8"
    temporary: set[str] = field(default_factory=set)
    next_is_special: bool = False

    def follow(self, sql: str) -> None:
        sql = lexer.uncommented(sql, bare=True)
        if found := _TEMPORARY.match(sql):
            self.temporary.add(unquoted(found[1]).lower())
        elif re.match(r"SET\s+TRANSACTION\s+ISOLATION", sql, re.IGNORECASE):
            self.next_is_special = True
        elif sql[:3].upper() == "SET" and not _NO_BEARING.match(sql):
            if found := CHARSET.search(sql):
                self.charset, sql = found[1].lower(), _NAMES.sub("", sql).rstrip(", ")
            if not (found := _SETTING.match(sql)) or re.search(r"(?<![@\w])@\w|autocommit|character_set_", sql, re.I):
                return
            self.settings.pop(found[1].lower(), None)
            if not _RESTORES.match(sql):
                self.settings[found[1].lower()] = " ".join(sql.split())

    def obstacle(self, sql: str) -> str:
        """Why this statement would mean something else in a script."""
        if self.temporary and not self.temporary.isdisjoint(re.findall(r"[\w$]+", sql.lower())):
            return "it uses a temporary table of its connection"
        if not self.charset.startswith(("utf8", "default")) and not sql.isascii():
            return f"its text is in {self.charset}, and scripts are sent in utf8mb4"
        if "\\" in sql and any("NO_BACKSLASH_ESCAPES" in setting.upper() for setting in self.settings.values()):
            return "it has a backslash under NO_BACKSLASH_ESCAPES"
        return ""


def at_logged_time(sql: str, timestamp: int) -> str:
    """Conditions get the time of the log. A value that is stored still reads the clock, so that it changes."""
    in_condition = False

    def replaced(found: re.Match[str]) -> str:
        nonlocal in_condition
        in_condition = bool(found[1]) or (in_condition and not found[2])
        return _CLOCKS[found[3].split("(")[0].upper()].format(timestamp) if found[3] and in_condition else found[0]

    return lexer.replace(_CLOCK_OR_CLAUSE, replaced, sql)


def counted_once(events: Iterable[Event]) -> Iterator[Event]:
    """Percona Server logs a routine's statements in place of the CALL. Where a log has both, only the CALL counts."""
    waiting: dict[int, list[Event]] = {}
    count = 0
    for event in events:
        if "Stored_routine" in event[6] and "routine" in event[5]:
            waiting.setdefault(event[0], []).append(event)
            if (count := count + 1) < _MOST_WAITING:
                continue
            yield from (_on_its_own(one) for some in waiting.values() for one in some)
            waiting, count = {}, 0
            continue
        if waiting and (inner := waiting.pop(event[0], None)):
            count -= len(inner)
            called = re.match(r"CALL\s+([^\s(]+)", event[2].replace("`", ""), re.IGNORECASE)
            names = {found[1].split(".")[-1] for one in inner if (found := _ROUTINE.search(one[6]))}
            doubled = called and called[1].split(".")[-1] in names
            yield from (
                (*one[:3], -1, 1, "its CALL stands for it", "") if doubled else _on_its_own(one) for one in inner
            )
        yield event
    yield from (_on_its_own(one) for some in waiting.values() for one in some)


def _on_its_own(event: Event) -> Event:
    return *event[:5], "", event[6]
