"""Prepared statements. A log has each execution as text with its values, and that is what a replay sends."""

import re
from collections import defaultdict
from typing import NamedTuple

from innolab.tools.database.querylog.events import Event
from innolab.tools.database.replay.statements import Statement
from innolab.workloads import lexer
from innolab.workloads.lexer import NAME, unquoted

_COMMAND = re.compile(rf"(PREPARE|EXECUTE|(?:DEALLOCATE|DROP)\s+PREPARE)\s+({NAME})(\s+FROM\s+\.\.\.)?", re.IGNORECASE)
_WORK = re.compile(r"(?:Lock_time|Rows_\w+): \S+")


class Omission(NamedTuple):
    why: str
    matters: bool = False  # enough to be named as not examined
    missed: bool = False  # the work that it did is not done


class Prepared:
    def __init__(self) -> None:
        self._names: dict[int, set[str]] = defaultdict(set)  # that each connection of the replay has prepared
        self._latest: dict[int, str] = {}  # the header of each connection's last statement, unless that was an EXECUTE

    def forget(self, connection: int) -> None:
        self._names.pop(connection, None)
        self._latest.pop(connection, None)

    def omission(self, event: Event, statement: Statement) -> Omission | None:
        """Why this statement is not to be sent, if it is not."""
        connection, _, sql, seconds, _, _, header = event
        previous, self._latest[connection] = self._latest.get(connection, ""), header
        if statement.reads or statement.writes or not (found := _COMMAND.match(lexer.from_first_word(sql))):
            if "?" in sql and _lacks_values(sql):
                return Omission("the log has it as it was prepared, without its values", matters=True, missed=True)
            return None
        verb, name, names = found[1].upper(), unquoted(found[2]).lower(), self._names[connection]
        if verb == "EXECUTE":
            del self._latest[connection]
            if seconds < 0 or _is_logged_twice(previous, header):
                return Omission("the log has the statement that it executes on a line of its own")
            if name in names or name == "immediate":
                return None
            return Omission("the log lacks the text of the statement that it executes", matters=True, missed=True)
        if verb == "PREPARE" and not found[3]:
            names.add(name)
            return None
        known = name in names
        names.discard(name)
        if verb == "PREPARE":
            return Omission("the log has its executions and not its own text", matters=True)
        return None if known else Omission("its PREPARE was not replayed")


def _is_logged_twice(previous: str, header: str) -> bool:
    """MariaDB's slow log has what EXECUTE IMMEDIATE ran, before its reply was sent, and then the command itself."""
    is_inner = "Bytes_sent: 0\n" in previous or "Rows_sent: 0" not in previous
    return is_inner and "Bytes_sent" in previous and _WORK.findall(previous) == _WORK.findall(header)


def _lacks_values(sql: str) -> bool:
    """Where a string's end depends on the SQL mode, a ? may be inside it."""
    marks = {found[0][-1] for found in lexer.find(rf"(?!{lexer.STRING})['\"]|(?<=[(,=<>\s+*/-])\?", sql)}
    return "\\" not in sql and marks == {"?"}
