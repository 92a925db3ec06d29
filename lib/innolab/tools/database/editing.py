"""Take comments, or a database's name, out of a statement."""

import re

from innolab.workloads.sqltext import STRING

_COMMENT = re.compile(
    rf"(?P<quoted>{STRING}|`[^`]*`|['\"`].*)|/\*(?P<mark>\+|M?!\d*)(?P<code>(?>{STRING}|.)*?)\*/"
    r"|/\*(?!\+|M?!).*?\*/|(?:--(?=\s|\Z)|#)[^\n]*",
    re.DOTALL,
)


def uncommented(sql: str, bare: bool = False) -> str:
    """Without its comments. With `bare` hints go too, and a /*! comment, which the server runs, becomes plain code."""

    def rest(found: re.Match[str]) -> str:
        if found["quoted"] or (found["mark"] and not bare):
            return found[0]
        return f" {uncommented(found['code'], bare)} " if found["mark"] not in (None, "+") else " "

    return _COMMENT.sub(rest, sql).strip()


def unqualified(sql: str, database: str) -> str:
    """The statement without the database's name before the names of its tables and routines."""
    if database not in sql:
        return sql
    name = rf"(?:`{re.escape(database.replace('`', '``'))}`|(?<![\w$.@]){re.escape(database)}(?![\w$]))"
    # If a table or an alias has that name too, it is the database only where a table must follow.
    ambiguous = any(found[1] for found in re.finditer(rf"{STRING}|({name}(?!\s*\.))", sql, re.DOTALL))
    before_table = r"\b(?i:FROM|JOIN|INTO|UPDATE|TABLE|VIEW|CALL)[\s(]+"
    pattern = rf"{STRING}|(?P<lead>{before_table})?(?<!\.)(?P<name>{name}\.)(?=(?P<long>(?:`[^`]+`|[\w$]+)\.)?)"

    def without(found: re.Match[str]) -> str:
        sure = found["name"] and (found["lead"] or found["long"] or not ambiguous)
        return (found["lead"] or "") if sure else found[0]

    return re.sub(pattern, without, sql, flags=re.DOTALL)
