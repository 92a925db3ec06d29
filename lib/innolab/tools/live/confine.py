"""Keep a user's SQL inside one schema of a server that holds others.

This catches mistakes, such as a dump that begins with USE. Only the account's grants can stop ill will.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from random import Random

from innolab.errors import LabError
from innolab.workloads import lexer
from innolab.workloads.datasets import Change, Dataset, Part
from innolab.workloads.script import Script

_ALLOWED = re.compile(
    r"$|\(|(SELECT|WITH|INSERT|REPLACE|UPDATE|DELETE|CALL|TRUNCATE|SET|DO)\b"
    r"|(BEGIN|START\s+TRANSACTION|COMMIT|ROLLBACK|SAVEPOINT|RELEASE)\b"
    r"|(ANALYZE|OPTIMIZE|LOCK|UNLOCK|RENAME)\s+TABLES?\b"
    r"|(CREATE|ALTER|DROP)\s+((OR\s+REPLACE|TEMPORARY|UNIQUE|FULLTEXT|SPATIAL|ALGORITHM\s*=\s*\w+"
    r"|DEFINER\s*=\s*\S+|SQL\s+SECURITY\s+\w+)\s+)*(TABLE|INDEX|VIEW|TRIGGER|PROCEDURE|FUNCTION)\b",
    re.IGNORECASE,
)
_NEVER = re.compile(  # anywhere, so also in the body of a routine
    r"(\bSET\s|,)\s*(GLOBAL|PERSIST|PERSIST_ONLY)\s+[\w`.]+\s*:?=|@@(GLOBAL|PERSIST\w*)\.[\w`.]+\s*:?="
    r"|^SET\s+(GLOBAL|PERSIST|PASSWORD|DEFAULT\s+ROLE|RESOURCE|STATEMENT)"
    r"|\bINTO\s+(OUT|DUMP)FILE\b|\b(CREATE|ALTER|DROP)\s+(DATABASE|SCHEMA|USER)\b|\b(DATA|INDEX)\s+DIRECTORY\b"
    r"|\bPREPARE\s+\S+\s+FROM\b|\bEXECUTE\s+IMMEDIATE\b|\bSONAME\b|\b_innolab\b",
    re.IGNORECASE,
)
_RAW_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}  # to check and show them, read them as Latin-1


def check(where: str, sql: str, other_schemas: Collection[str]) -> None:
    code = _code(sql).translate(_RAW_BYTES)
    never = _NEVER.search(code)
    if never or not _ALLOWED.match(code):
        words = never[0].strip(", =") if never else code.split()[0]
        raise LabError(f"{where}: `{words}` reaches beyond the lab's schema on an existing server. Take it out.")
    others = {name.lower() for name in other_schemas}
    for match in re.finditer(r'(?:`([^`]+)`|"([^"]+)"|(?<![\w$])([\w$]+))\s*\.(?=\s*[`"\w$])', code):
        if (name := match[1] or match[2] or match[3]).lower() in others:
            raise LabError(
                f"{where}: {name} is another schema of this server, and the lab stays in its own. "
                f"Take `{name}.` out or, if it means a table, give the table an alias."
            )


def check_scripts(scripts: Iterable[Script], other_schemas: Collection[str]) -> None:
    for script in scripts:
        try:
            rendered = script.render(Random(0))
        except (ArithmeticError, ValueError) as error:
            raise LabError(f"{script.source}: {error}.") from None
        for sql in script.session:
            check(script.source, sql, other_schemas)
        for draw in script.draws():
            check(f"{script.source}, line {draw.line}", draw.query, other_schemas)
        for statement, sql in rendered:
            for text in (sql, *statement.variants()):
                check(f"{script.source}, line {statement.line}", text, other_schemas)


def checked(data: Dataset, other_schemas: Collection[str]) -> Dataset:
    """The same data set, which checks each statement as it was written, before handing it over."""

    def guarded(part: Part) -> Iterator[tuple[str, str] | Change]:
        for step in part():
            where, sql = (step.where, step.written) if isinstance(step, Change) else step
            check(where, sql, other_schemas)
            yield step

    return replace(data, parts=[partial(guarded, part) for part in data.parts])


def _code(sql: str) -> str:
    """The statement without its strings and comments. A /*! comment is code to the server, and so it is here."""

    def bare(match: re.Match[str]) -> str:
        quoted_name = match[0][0] == '"' and match.string.startswith(".", match.end())  # under ANSI_QUOTES
        return match[0] if quoted_name else "''"

    return lexer.replace(lexer.STRING, bare, lexer.uncommented(sql, bare=True))
