"""One kind of logged transaction as a script that a person can read, and the file of values that it draws from."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from innolab.database.querylog.patterns import Pattern
from innolab.workloads import sqltext, sqltree, values

_ENOUGH = 5  # transactions, to take a value that is the same in all for a part of the statement
_COMPARED = re.compile(
    r"([A-Za-z_]\w*)`?\)?\s*(?:[=<>!+-]+|\b(?:NOT )?(?:LIKE|BETWEEN|IN ?\())\s*$|\b(LIMIT|OFFSET) $", re.I
)
_TABLE = re.compile(r"\b(?:FROM|INTO|UPDATE|CALL)\s+(?:`?\w+`?\.)?`?(\w+)", re.IGNORECASE)
_CLAUSE = re.compile(
    rf"{sqltext.OPAQUE}|( (?=(?:FROM|WHERE|(?:LEFT |INNER )JOIN|GROUP BY|ORDER BY|VALUES|UNION)\b))", re.I
)


@dataclass(frozen=True)
class Written:
    name: str
    sql: str
    values: str  # empty if nothing varies


def write(patterns: Sequence[Pattern], rows: Sequence[str], database: str, taken: Collection[str]) -> Written:
    cells = iter(zip(*(row.split("\t") for row in rows), strict=True))
    columns: dict[str, tuple[str, ...]] = {}
    statements, examples = [], []
    for pattern in patterns:
        own = [next(cells) for _ in pattern.places]
        gaps = []
        for place, hint in zip(pattern.places, _hints(pattern, own), strict=True):
            column = own[place]
            settled = len(rows) >= _ENOUGH or place >= pattern.literals or column[0].isalpha()
            gaps.append(column[0] if settled and len(set(column)) == 1 else f":{_variable(columns, column, hint)}")
        sql = _joined(pattern, gaps)
        statements.append(_wrapped(sqltext.unqualified(sql, database) if database else sql))
        examples.append(_joined(pattern, [own[p][0] if p >= pattern.literals else "0" for p in pattern.places]))
    if len(patterns) > 1 or patterns[0].kind == "begin":
        statements = ["BEGIN"] * (patterns[0].kind != "begin") + statements + ["COMMIT"] * (patterns[-1].kind != "end")
    name = _unused(_name(patterns, examples), taken)
    lines = [f"\\draw {', '.join(columns)} from {name}{values.SUFFIX}"] if columns else []
    lines += ["\\fresh"] if columns and any(map(sqltree.inserted, statements)) else []
    table = "".join("\t".join(row) + "\n" for row in [list(columns), *zip(*columns.values(), strict=True)])
    return Written(name, "\n".join([*lines, *(f"{sql};" for sql in statements)]) + "\n", table if columns else "")


def _hints(pattern: Pattern, columns: Sequence[tuple[str, ...]]) -> list[str]:
    """A name for each value: the column that it is compared with, or inserted into."""
    gaps = [f":v{gap}" if at < pattern.literals else columns[at][0] for gap, at in enumerate(pattern.places)]
    _, rows = sqltree.inserted(_joined(pattern, gaps)) or ("", [])
    inserted = {cell.variable: cell.column for row in rows for cell in row if isinstance(cell.column, str)}
    hints: list[str] = []
    for gap, (text, place) in enumerate(zip(pattern.texts, pattern.places, strict=False)):
        found = _COMPARED.search(text[-100:])
        hint = inserted.get(f"v{gap}") or (found and (found[1] or found[2]))
        hint = hint or (hints[-1] if hints and text.strip().upper() in ("AND", ",") else "value")
        hints.append(re.sub(r"^(?=\d)|\W", "_", hint.lower(), flags=re.ASCII) if place < pattern.literals else "name")
    return hints


def _variable(columns: dict[str, tuple[str, ...]], column: tuple[str, ...], hint: str) -> str:
    """Values that were equal in every transaction are one variable, and so stay equal when one is made fresh."""
    for name, known in columns.items():
        if known == column and (len(column) >= _ENOUGH or name == hint):
            return name
    columns[name := _unused(hint, {*columns, "client_id"})] = column
    return name


def _joined(pattern: Pattern, gaps: Sequence[str]) -> str:
    sql = pattern.texts[0]
    for gap, text in zip(gaps, pattern.texts[1:], strict=True):
        sql += " " * bool(re.search(r"\w$", sql[-1:])) + gap + " " * bool(re.match(r"\w", text)) + text
    return sql.strip()


def _wrapped(sql: str) -> str:
    return sql if len(sql) <= 110 else _CLAUSE.sub(lambda found: "\n  " if found[1] else found[0], sql)


def _name(patterns: Sequence[Pattern], statements: Sequence[str]) -> str:
    """After its first write or, if it has none, its first read."""
    kinds = [pattern.kind for pattern in patterns]
    main = statements[next((kinds.index(kind) for kind in ("write", "read") if kind in kinds), 0)]
    words = [*re.findall(r"\w+", main)[:1], *_TABLE.findall(main)[:1]]
    return "_".join(words).lower().encode("ascii", "ignore").decode()[:40]


def _unused(name: str, taken: Collection[str]) -> str:
    return next(one for one in (f"{name}_{n}" if n > 1 else name for n in range(1, len(taken) + 2)) if one not in taken)
