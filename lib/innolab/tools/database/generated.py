"""mariadb-dump writes a value for each generated column, where MySQL takes only DEFAULT."""

import re

from innolab.servers.connection import Connection
from innolab.workloads import lexer

_INSERT = re.compile(rf"[\w\s]+?\s(?:INTO\s+)?({lexer.NAME})\s*(?:\(([^)]*)\))?\s*VALUES", re.IGNORECASE)


def as_default(sql: str, session: Connection) -> str:
    """An INSERT ... VALUES with DEFAULT in place of the values of the table's generated columns."""
    if not (head := _INSERT.match(sql)):
        return sql
    extras = {name.lower(): extra for name, *_, extra in session.send(f"SHOW COLUMNS FROM {head[1]}")}
    visible = [name for name, extra in extras.items() if "INVISIBLE" not in extra]
    names = [lexer.unquoted(name.strip()).lower() for name in head[2].split(",")] if head[2] else visible
    generated = {at for at, name in enumerate(names) if re.search("(VIRTUAL|STORED) GEN", extras.get(name, ""))}
    pieces, copied, start, depth, place = [], 0, 0, 0, 0
    for found in lexer.find("[(),]", sql, head.end()):
        if depth == 1 and found[0] in (",", ")"):
            if place in generated:
                pieces += [sql[copied:start], "DEFAULT"]
                copied = found.start()
            start, place = found.end(), place + 1
        elif depth == 0:
            start, place = found.end(), 0
        depth += (found[0] == "(") - (found[0] == ")")
    return "".join([*pieces, sql[copied:]])
