"""One kind of logged transaction as a script that a person can read, and the file of values that it draws from."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from innolab.tools.database import restoring
from innolab.tools.database.inserts import inserted_rows
from innolab.tools.database.querylog.patterns import Pattern
from innolab.workloads import lexer, values
from innolab.workloads.datasets import fingerprint

FIGURES = "in_the_log"  # the column of a file of values that has each statement's rows sent, examined and changed
HEADING = re.compile(r"-- The log has \S+ of these(?:, which took (?P<seconds>\S+) s in all)?.* \[(?P<digest>\w+)\]\n")

_ENOUGH = 5  # transactions, to take a value that is the same in all for a part of the statement
_COMPARED = re.compile(
    r"([A-Za-z_]\w*)`?\)?\s*(?:[=<>!+-]+|\b(?:NOT )?(?:LIKE|BETWEEN|IN ?\())\s*$|\b(LIMIT|OFFSET) $", re.I
)
_TABLE = re.compile(r"\b(?:FROM|INTO|UPDATE|CALL)\s+(?:`?\w+`?\.)?`?(\w+)", re.IGNORECASE)
_CLAUSE = r"(?i) (?=(?:FROM|WHERE|(?:LEFT |INNER )JOIN|GROUP BY|ORDER BY|VALUES|UNION)\b)"


@dataclass(frozen=True)
class Written:
    name: str
    sql: str
    values: str


def heading(count: int, seconds: float, sql: str) -> str:
    """Its digest tells whether the script has been edited since, after which the log's figures no longer apply."""
    took = f", which took {seconds:.6g} s in all" if seconds else ""
    return f"-- The log has {count:,} of these{took}. [{digest(sql)}]\n"


def digest(sql: str) -> str:
    return fingerprint(sql.encode(errors="replace").split())[:6]


def read_figures(cell: str) -> list[list[float]]:
    return [list(map(float, statement.split())) for statement in cell.split(",")]


class _Variables:
    """Values that were equal in every transaction are one variable, and so stay equal when one is made fresh."""

    def __init__(self) -> None:
        self.columns: dict[str, tuple[str, ...]] = {}
        self._names: dict[tuple[str, ...], str] = {}
        self._used = Counter(["client_id", "serial", FIGURES])

    def name(self, column: tuple[str, ...], hint: str, apart: bool) -> str:
        """One that is `apart` is drawn from another row, and so shares its name only with others that are."""
        key = (str(apart), *column) if len(column) >= _ENOUGH else (str(apart), hint, *column)
        if key not in self._names:
            name = hint
            while self._used[name]:
                self._used[hint] += 1
                name = f"{hint}_{self._used[hint]}"
            self._used[name] += 1
            self._names[key], self.columns[name] = name, column
        return self._names[key]


def write(
    patterns: Sequence[Pattern], rows: Sequence[str], database: str, taken: Collection[str], settings: Sequence[str]
) -> Written:
    *every, figures = zip(*(row.split("\t") for row in rows), strict=True)
    cells, variables, apart = iter(every), _Variables(), dict[str, None]()
    owns = [[next(cells) for _ in pattern.places] for pattern in patterns]
    stored = [_stored(pattern) for pattern in patterns]
    # A value that also finds a row, or is inserted, has to stay with its own transaction.
    tied = {
        own[place]
        for pattern, own, some in zip(patterns, owns, stored, strict=True)
        for gap, place in enumerate(pattern.places)
        if gap not in some and len(patterns) > 1
    }
    statements, examples = [], []
    for pattern, own, some in zip(patterns, owns, stored, strict=True):
        gaps = []
        for gap, (place, hint) in enumerate(zip(pattern.places, _hints(pattern, own), strict=True)):
            column = own[place]
            settled = len(rows) >= _ENOUGH or place >= pattern.literals or column[0].isalpha()
            if settled and len(set(column)) == 1:
                gaps.append(column[0])
                continue
            free = gap in some and column not in tied
            gaps.append(f":{(name := variables.name(column, hint, free))}")
            apart |= {name: None} if free else {}
        sql = _joined(pattern, gaps)
        statements.append(_wrapped(restoring.unqualified(sql, database)))
        examples.append(_joined(pattern, [own[p][0] if p >= pattern.literals else "0" for p in pattern.places]))
    kinds = [pattern.kind for pattern in patterns]
    first = next(at for at, pattern in enumerate(patterns) if pattern.kind != "inner" or not pattern.sets)
    if kinds[-1] != "end" and (len(kinds) - first > 1 or kinds[first] == "begin"):
        statements, figures = [*statements, "COMMIT"], tuple(f"{cell[:-1]},nan nan nan'" for cell in figures)
    if "begin" not in kinds and len(kinds) - first > 1:
        statements, figures = ["BEGIN", *statements], tuple(f"'nan nan nan,{cell[1:]}" for cell in figures)
    name, columns = _unused(_name(patterns, examples), taken), variables.columns
    lines = [f"\\session {sql}" for sql in settings]
    for names in filter(None, ([one for one in columns if one not in apart], list(apart))):
        lines.append(f"\\draw {', '.join(names)} from {name}{values.SUFFIX}")
    lines += ["\\fresh"] if columns and any(map(inserted_rows, statements)) else []
    table = [[*columns, FIGURES], *zip(*columns.values(), figures, strict=True)]
    text = "\n".join([*lines, *(f"{sql};" for sql in statements)]) + "\n"
    return Written(name, text, "".join("\t".join(row) + "\n" for row in table))


def _stored(pattern: Pattern) -> set[int]:
    """The gaps whose values an UPDATE stores. With its own row's values each time, it would soon change nothing."""
    gaps: set[int] = set()
    if re.match(r"UPDATE\b", pattern.texts[0], re.IGNORECASE):
        in_set = False
        for gap, text in enumerate(pattern.texts[:-1]):
            if re.search(r"\b(WHERE|CASE|SELECT|LIMIT)\b", text, re.IGNORECASE):
                break
            in_set = in_set or bool(re.search(r"\bSET\b", text, re.IGNORECASE))
            if in_set and pattern.places[gap] < pattern.literals and text.rstrip().endswith("="):
                gaps.add(gap)
    return gaps


def _hints(pattern: Pattern, columns: Sequence[tuple[str, ...]]) -> list[str]:
    """A name for each value: the column that it is compared with, or inserted into."""
    gaps = [f":v{gap}" if at < pattern.literals else columns[at][0] for gap, at in enumerate(pattern.places)]
    _, rows = inserted_rows(_joined(pattern, gaps)) or ("", [])
    inserted = {cell.variable: cell.column for row in rows for cell in row if isinstance(cell.column, str)}
    hints: list[str] = []
    for gap, (text, place) in enumerate(zip(pattern.texts, pattern.places, strict=False)):
        found = _COMPARED.search(text[-100:])
        hint = inserted.get(f"v{gap}") or (found and (found[1] or found[2]))
        hint = hint or (hints[-1] if hints and text.strip().upper() in ("AND", ",") else "value")
        hint = "logged_time" if text.endswith("FROM_UNIXTIME(") else hint
        hints.append(re.sub(r"^(?=\d)|\W", "_", hint.lower(), flags=re.ASCII) if place < pattern.literals else "name")
    return hints


def _joined(pattern: Pattern, gaps: Sequence[str]) -> str:
    pieces = [pattern.texts[0]]
    for gap, before, after in zip(gaps, pattern.texts, pattern.texts[1:], strict=False):
        pieces += [" " * bool(re.match(r"\w", before[-1:])), gap, " " * bool(re.match(r"\w", after)), after]
    return "".join(pieces).strip()


def _wrapped(sql: str) -> str:
    return sql if len(sql) <= 110 else lexer.replace(_CLAUSE, lambda _: "\n  ", sql)


def _name(patterns: Sequence[Pattern], statements: Sequence[str]) -> str:
    """After its first write or, if it has none, its first read."""
    kinds = [pattern.kind for pattern in patterns]
    main = statements[next((kinds.index(kind) for kind in ("write", "read") if kind in kinds), 0)]
    words = [*re.findall(r"\w+", main)[:1], *_TABLE.findall(main)[:1]]
    return "_".join(words).lower().encode("ascii", "ignore").decode()[:40]


def _unused(name: str, taken: Collection[str]) -> str:
    return next(one for one in (f"{name}_{n}" if n > 1 else name for n in range(1, len(taken) + 2)) if one not in taken)
