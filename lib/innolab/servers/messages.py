"""What may be repeated of a server's error or warning, which can quote anyone's data. A trigger can word it freely."""

import re

from pymysql.constants import ER

from innolab.workloads.sqltext import STRING

# How the known messages begin. NAME is the name of a thing in the schema or the server. WORD repeats a piece of the
# statement, which may be a value that the server took for a name. Whatever stands for … is dropped, as is the rest.
_KNOWN = """
Unknown column 'WORD' in 'NAME' | Column 'WORD' in NAME is ambiguous | Duplicate column name 'WORD'
You have an error in your SQL syntax…near 'WORD | Table 'NAME' (doesn't exist|already exists)
Unknown (table|database|system variable|storage engine|collation:|character set:) 'NAME' | Duplicate key name 'NAME'
(FUNCTION|PROCEDURE) NAME does not exist | Key 'NAME' doesn't exist in table 'NAME' | Key column 'NAME' doesn't exist
Can't DROP (INDEX |COLUMN )?.NAME. | Invalid default value for 'NAME' | Field 'NAME' doesn't have a default value
Column 'NAME' cannot be null | (Out of range value|Data too long|Data truncated) for column 'NAME'
Duplicate entry '…' for key 'NAME'$ | (Truncated i|I)ncorrect [A-Za-z]{4,9} value: '…'( for column 'NAME' at row)?
Cannot (add or update a child|delete or update a parent) row: a foreign key constraint fails
Check constraint 'NAME' is violated | CONSTRAINT `NAME` failed | [A-Z]{4,8} command denied | Access denied
Variable 'sql_mode' can't be set to the value of '[A-Z0-9_]+' | Variable 'NAME' (can't be set|is a [A-Za-z ]+ variable)
Illegal mix of collations .NAME,[A-Z]+. and .NAME,[A-Z]+. | Expression #[0-9]+ of [A-Z a-z]+ is not in GROUP BY clause
The value specified for generated column 'NAME' in table 'NAME' | Specified key was too long | Division by 0
(ALGORITHM|LOCK)=[A-Z/]+ is not supported | Deadlock found | Lock wait timeout exceeded
Got a packet bigger than 'max_allowed_packet' | Query execution was interrupted
The table 'NAME' is full | You are using safe update mode
"""
_SLOTS = {"NAME": r"[\w$.#/-]{1,200}(?: (?:clause|list|statement))?", "WORD": r"(?P<word>[\w$.]*)", "…": "(?P<cut>.*)"}
_FORMS = [
    re.sub("|".join(_SLOTS), lambda slot: _SLOTS[str(slot[0])], form) for form in re.split(r" \| |\n", _KNOWN.strip())
]
_MEANINGS = {code: name.lower().replace("_", " ") for name, code in vars(ER).items() if name.isupper()}
_MEANINGS |= dict.fromkeys((1642, 1643, 1644), "raised by SIGNAL in a trigger or a routine")


def discreet(code: int, message: str, sql: str = "") -> str:
    """The part of a message that is known to hold no value, or else what its code means. `sql` is what was sent."""
    found = next(filter(None, (re.match(form, message, re.DOTALL) for form in _FORMS)), None)
    if not found or 1642 <= code <= 1644:
        return _MEANINGS.get(code, "its text is withheld, since it may quote data")
    # Where a string with a backslash ends depends on the SQL mode.
    unquoted = re.sub(r"['\"].*" if re.search(r"\\['\"]", sql) else rf"{STRING}|['\"].*", " ", sql, flags=re.DOTALL)
    names, text = set(re.findall(r"(?<![\w$])[^\W\d][\w$]*", unquoted)), found[0]
    for slot, piece in reversed(found.groupdict().items()):
        if slot == "cut" or not names.issuperset(piece.split(".")):
            text = text[: found.start(slot)] + "…" + text[found.end(slot) :]
    return text.replace("…near", " near").removesuffix(" at row") + " …'" * ("…near" in text)


def of_crash(log: str) -> str:
    """The known words in the error log of a server that died. The rest can quote the statements that it ran."""
    known = (
        r"got signal \d+|Assertion failure[\w :]+ [\w./-]+\.[chi]+(?::| line )\d+|\[ERROR\] \[MY-\d+\]"
        r"|No space left on device|[Oo]ut of memory|Cannot allocate memory|Operating system error number \d+"
    )
    return "; ".join(list(dict.fromkeys(re.findall(known, log)))[:6])
