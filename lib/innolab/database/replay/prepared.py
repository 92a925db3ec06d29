"""Prepared statements. A log has each execution as text with its values, and that is what a replay sends."""

import re
from collections import defaultdict
from typing import NamedTuple

from innolab.database.replay.meeting import LEADING_COMMENTS
from innolab.database.replay.statements import Statement
from innolab.database.restoring import NAME, unquoted
from innolab.workloads.sqltext import OPAQUE

_COMMAND = re.compile(rf"(PREPARE|EXECUTE|(?:DEALLOCATE|DROP)\s+PREPARE)\s+({NAME})(\s+FROM\s+\.\.\.)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(rf"{OPAQUE}|(?:--\s|#)[^\n]*|(['\"])|[(,=<>\s+*/-](\?)", re.DOTALL)


class Omission(NamedTuple):
    why: str
    matters: bool = False  # enough to be named as not examined
    missed: bool = False  # the work that it did is not done


class Prepared:
    def __init__(self) -> None:
        self._names: dict[int, set[str]] = defaultdict(set)  # that each connection of the replay has prepared

    def forget(self, connection: int) -> None:
        self._names.pop(connection, None)

    def omission(self, connection: int, sql: str, statement: Statement, general: bool) -> Omission | None:
        """Why this statement is not to be sent, if it is not."""
        if statement.reads or statement.writes or not (found := _COMMAND.match(LEADING_COMMENTS.sub("", sql, count=1))):
            if "?" in sql and _lacks_values(sql):
                return Omission("the log has it as it was prepared, without its values", matters=True, missed=True)
            return None
        verb, name, names = found[1].upper(), unquoted(found[2]).lower(), self._names[connection]
        if verb == "EXECUTE":
            if general:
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


def _lacks_values(sql: str) -> bool:
    """Where a string's end depends on the SQL mode, a ? may be inside it."""
    marks = _PLACEHOLDER.findall(sql)
    return "\\" not in sql and any(mark for _, mark in marks) and not any(stray for stray, _ in marks)
