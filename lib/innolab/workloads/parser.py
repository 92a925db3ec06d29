"""A script from its text. runbooks/writing-a-workload.md describes the language."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from innolab.errors import LabError
from innolab.workloads import expression, lexer, sqltext, values
from innolab.workloads.datasets import fingerprint
from innolab.workloads.expression import Expression
from innolab.workloads.script import Assignment, Draw, Pause, Script, Statement, Step, Variable

_MICROSECONDS = {"us": 1, "ms": 1000, "s": 1_000_000}
_NAME = r"[A-Za-z_]\w*"
_END = r"\s*;?(?:\s+--\s.*)?"
STRING_SEED = Expression("random", (expression.constant(0), expression.constant(2**62)))


class _Scope:
    """What each name stands for at one point of a script."""

    def __init__(self, constants: Mapping[str, int]) -> None:
        self.constants = constants
        self.integers = {key: expression.constant(value) for key, value in constants.items()}
        self.variables: dict[str, Variable] = {}
        for name in ("client_id", *({"serial"} - set(constants))):
            self.add(Variable(name, None, False, range(0)))

    def add(self, variable: Variable) -> None:
        if variable.name == "client_id" and variable.name in self.variables:
            raise ValueError(":client_id is the connection's number and cannot be set")
        self.variables[variable.name] = variable
        self.integers.pop(variable.name, None)
        if variable.template is None:
            self.integers[variable.name] = Expression("variable", name=variable.name)

    def add_literals(self, names: tuple[str, ...]) -> None:
        for name in names:
            self.add(Variable(name, None, False, range(0), literal=True))


def parse(
    text: str, name: str, source: str, constants: Mapping[str, int], weight: int = 1, folder: Path = Path()
) -> Script:
    """The files that it draws from are looked for in `folder`."""
    scope, fresh, session = _Scope(constants), False, []
    steps: list[Step] = []
    for line, piece in sqltext.statements(text, source):
        command = found[1] if (found := re.match(r"\\(\w*)", piece)) else None
        try:
            if command is None:
                steps.append(Statement(line, tuple(_parts(piece, scope))))
            elif command == "set":
                steps.append(step := _assignment(piece, scope.integers))
                scope.add(Variable(step.name, step.template, False, step.expression.values() or range(0)))
            elif command == "sleep":
                steps.append(_pause(piece, scope.integers))
            elif command == "draw":
                steps.append(draw := _draw(piece, line, folder))
                scope.add_literals(draw.names)
            elif command == "gset":
                steps.append(fetching := _fetching(piece, steps.pop() if steps else None))
                scope.add_literals(fetching.into)
            elif found := re.fullmatch(r"\\session\s+((?i:SET)\s.+?)\s*;?", piece):
                session.append(found[1])
            elif re.fullmatch(rf"\\fresh{_END}", piece):
                fresh = True
            else:
                raise ValueError(f"expected \\set, \\sleep, \\draw, \\gset, \\fresh or \\session SET, not {piece!r}")
        except (ValueError, LabError) as error:
            raise LabError(f"{source}, line {line}: {str(error).rstrip('.')}.") from None
    if not any(isinstance(step, Statement) for step in steps):
        raise LabError(f"{source} holds no SQL statement.")
    return Script(name, source, tuple(steps), weight, fresh, tuple(session), text)


def _draw(command: str, line: int, folder: Path) -> Draw:
    if not (match := re.fullmatch(rf"\\draw\s+({_NAME}(?:\s*,\s*{_NAME})*)\s+from\s+(.+?){_END}", command, re.I)):
        raise ValueError(f"expected \\draw NAME, ... from FILE or from SELECT ..., not {command!r}")
    names = tuple(re.findall(_NAME, match[1]))
    if re.match(r"(SELECT|WITH)\s", match[2], re.IGNORECASE):
        return Draw(line, names, query=match[2])
    rows = values.read(folder / Path(match[2].strip("'\"")).expanduser(), names)
    return Draw(line, names, digest=fingerprint(rows), rows=rows)


def _fetching(command: str, statement: Step | None) -> Statement:
    from innolab.workloads import sqltree  # sqlglot is slow to import

    match = re.fullmatch(rf"\\gset(?:\s+({_NAME}))?{_END}", command)
    if not match or not isinstance(statement, Statement) or statement.into:
        raise ValueError("\\gset, with a prefix for the names or without, stands at the end of a statement")
    inserts = re.match(r"(INSERT|REPLACE)\b", statement.text(), re.IGNORECASE)
    names = ["insert_id"] if inserts else sqltree.result_names(statement.text())
    if not names or not all(re.fullmatch(_NAME, name) for name in names):
        raise ValueError("\\gset needs an INSERT, or a SELECT with a name for each column, as in MAX(id) AS newest")
    return replace(statement, into=tuple((match[1] or "") + name for name in names))


def _pause(command: str, integers: Mapping[str, Expression]) -> Pause:
    if not (match := re.fullmatch(rf"\\sleep\s+(.+?)(?:(?:\s+|(?<=\d))(us|ms|s))?{_END}", command, re.I)):
        raise ValueError(f"expected \\sleep LENGTH [us|ms|s], not {command!r}")
    length = expression.parse(match[1], integers)
    return Pause(Expression("*", (length, expression.constant(_MICROSECONDS[(match[2] or "s").lower()]))))


def _assignment(command: str, integers: Mapping[str, Expression]) -> Assignment:
    if not (match := re.fullmatch(rf"\\set\s+({_NAME})\s+(.+?){_END}", command)):
        raise ValueError(f"expected \\set NAME EXPRESSION, not {command!r}")
    name, text = match.groups()
    if not text.startswith("random_string"):
        return Assignment(name, expression.parse(text, integers))
    if not (match := re.fullmatch(r"random_string\(\s*(?:(\d{1,6})|'([ -&(-\[\]-~]+)')\s*\)", text)):
        raise ValueError("random_string takes a length, or a quoted template in which # is a digit and @ a letter")
    return Assignment(name, STRING_SEED, match[2] or "@" * int(match[1]))


def _parts(sql: str, scope: _Scope) -> Iterator[str | Variable]:
    literal, position = "", 0
    for match in lexer.find(rf"{lexer.BLOCK}|:({_NAME})", sql):
        if not (name := match[1]):
            continue
        literal, position = literal + sql[position : match.start()], match.end()
        if variable := scope.variables.get(name):
            in_name = bool(re.match(r"\w", literal[-1:]))
            if in_name and variable.template is not None:
                raise ValueError(f"the string :{name} cannot be part of a name")
            yield literal
            yield replace(variable, in_name=in_name)
            literal = ""
        elif name in scope.constants:
            literal += str(scope.constants[name])
        else:
            raise ValueError(f":{name} has no value; add a line such as \\set {name} random(1, 100) above it")
    yield literal + sql[position:]
