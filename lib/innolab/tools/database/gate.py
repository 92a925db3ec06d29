"""The one way by which a statement, an error, a warning or a plan of a user's database is stored or printed.

Each function keeps what is known to hold no value, and drops everything else.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from innolab.servers import messages
from innolab.tools.database import editing
from innolab.workloads.sqltext import STRING

CUT = "…"

# A string counts only if it ends at the same quote in every SQL mode and character set, so with no \ before that.
_STRING = "|".join(rf"{quote}(?:[^{quote}\\]++|\\[^{quote}]|{quote}{quote})*+{quote}" for quote in "'\"")
_NUMBER = r"(?:\d|(?<![\w`])\.\d)[\w.]*+(?:(?<=[eE])[+-]\d+)?"
_TOKEN = re.compile(
    rf"(?P<value>(?:[xXbBnN]|_\w+\s*)?(?:{_STRING})|(?:(?<![\w`)])-)?{_NUMBER})"
    r"|(?P<code>(?i:DECIMAL|NUMERIC|VARCHAR|VARBINARY|DATETIME)\(\d+(?:, ?\d+)?\)"  # a type's size is no value
    r"|\s+|[^\W\d][\w$]*+|`[^`'\"]*`|/(?!\*)|[-+*%=<>!&|^~(),.;:@?{}])"
    r"|(?P<unknown>.)",
    re.DOTALL,
)
_CONSTANT = re.compile(r"(`[^`]*`|\b(?:IS|NOT|DEFAULT) \w+)|(?<![\w$.@])(?:NULL|TRUE|FALSE)(?![\w$])", re.IGNORECASE)
_LIST = re.compile(r"(\bIN ?\( ?\?)(?: ?, ?\?)++", re.IGNORECASE)
_MORE_ROWS = re.compile(r"(\bVALUES? ?(\((?:[^()]|\([^()]*\))*+\)))(?: ?, ?\2)++", re.IGNORECASE)
_OTHER = r"`[^`]*`|/\*(?!M?!).*?\*/|(?:--\s|#)[^\n]*|[^'\"`\\/#-]++|[/-]"
_QUOTE_IN_A_COMMENT = re.compile(r"/\*(?:M?!|\+)(?:[^*'\"]|\*(?!/))*+['\"]")  # of the kinds that the server reads
_IN_EVERY_MODE = re.compile(rf"(?:{_STRING}|{_OTHER})*+", re.DOTALL)
_WITH_ESCAPES = re.compile(rf"(?:(?:{STRING})(?!\w)|{_OTHER})*+", re.DOTALL)
_WITHOUT_ESCAPES = re.compile(rf"(?:'[^']*'|\"[^\"]*\"|{_OTHER})*+", re.DOTALL)
_ACCESS = {"ALL": "scan", "index": "scan of an index"}  # engines and versions name the kinds of lookup differently

Plan = tuple[tuple[tuple[str, ...], ...], str]  # what must stay the same, and the plan in words


def statement(sql: str) -> str:
    """On one line, with a ? for each value and no comments. It ends in … where values cannot be told from the rest."""
    text = " ".join("".join(_safe_tokens(sql)).split())
    text = _CONSTANT.sub(lambda found: found[1] or "?", text)
    text = _MORE_ROWS.sub(rf"\1, {CUT}", _LIST.sub(r"\1", text))
    return text.encode(errors="replace").decode()


def strings_in_doubt(sql: str) -> bool:
    """Whether a reader that takes each backslash for an escape, or each */ for an end, may take a value for code."""
    if "/*" in sql and _QUOTE_IN_A_COMMENT.search(sql):
        return True
    if "\\" not in sql or _IN_EVERY_MODE.fullmatch(sql):
        return False
    return bool(_WITHOUT_ESCAPES.fullmatch(sql) or not _WITH_ESCAPES.fullmatch(sql))


def _safe_tokens(sql: str) -> Iterator[str]:
    for token in _TOKEN.finditer(editing.uncommented(sql, bare=True)):
        if token.lastgroup == "unknown":
            yield CUT
            return
        yield token[0] if token.lastgroup == "code" else "?"


def error(code: int, message: str, sql: str = "") -> str:
    """As in `error 1054: Unknown column 'stok' in 'field list'`. Without `sql`, no word of a statement is repeated."""
    return f"error {code}: {messages.discreet(code, message, sql)}"


def warning(code: int, message: str, sql: str = "") -> str:
    return f"warning {code}: {messages.discreet(code, message, sql)}"


def plan(explained: Iterable[Mapping[Any, Any]]) -> Plan:
    """From the rows of EXPLAIN's table, of which it keeps the tables, the indexes, the access and the estimates."""
    steps, lines = [], []
    for row in explained:
        table, access, key, extra = (_text(row[column]) for column in ("table", "type", "key", "Extra"))
        if not access:
            continue
        work = [word for word in ("temporary", "filesort") if f"Using {word}" in extra]
        steps.append((table, _ACCESS.get(access, "lookup"), key, *work))
        how = _ACCESS.get(access, access) + f" on {key}" * bool(key)
        rows = re.match(r"\d+", str(row["rows"]))  # MariaDB adds the share that a rowid filter keeps: 400 (4%)
        lines.append(", ".join([f"{table}: {how}", f"about {int(rows[0]) if rows else 0:,} rows", *work]))
    return tuple(steps), "; ".join(lines)


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""
