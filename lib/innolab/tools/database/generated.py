"""mariadb-dump writes a value for each generated column, where MySQL takes only DEFAULT."""

import re

from innolab.servers.connection import Connection
from innolab.workloads.sqltext import STRING

_INSERT = re.compile(r"[\w\s]+?\s(?:INTO\s+)?(`(?:[^`]|``)+`|[\w$]+)\s*(?:\(([^)]*)\))?\s*VALUES", re.IGNORECASE)
_MARK = re.compile(rf"{STRING}|([(),])", re.DOTALL)


def as_default(sql: str, session: Connection) -> str:
    """An INSERT ... VALUES with DEFAULT in place of the values of the table's generated columns."""
    if not (head := _INSERT.match(sql)):
        return sql
    extras = {name.lower(): extra for name, *_, extra in session.send(f"SHOW COLUMNS FROM {head[1]}")}
    visible = [name for name, extra in extras.items() if "INVISIBLE" not in extra]
    names = [name.strip().strip("`").lower() for name in head[2].split(",")] if head[2] else visible
    generated = {at for at, name in enumerate(names) if re.search("(VIRTUAL|STORED) GEN", extras.get(name, ""))}
    pieces, copied, start, depth, place = [], 0, 0, 0, 0
    for found in _MARK.finditer(sql, head.end()):
        if depth == 1 and found[1] in (",", ")"):
            if place in generated:
                pieces += [sql[copied:start], "DEFAULT"]
                copied = found.start()
            start, place = found.end(), place + 1
        elif depth == 0:
            start, place = found.end(), 0
        depth += (found[1] == "(") - (found[1] == ")")
    return "".join([*pieces, sql[copied:]])
