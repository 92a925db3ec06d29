"""One transaction as a script in pgbench's style: `\\set` and `\\sleep` lines, and SQL with :variables."""

import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from random import Random

from innolab.errors import LabError
from innolab.workloads import expression, sqltext
from innolab.workloads.expression import Expression

_PREPARABLE = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|REPLACE|WITH|CALL)\b", re.IGNORECASE)
_READ = re.compile(r"(SELECT|BEGIN|START|COMMIT)\b", re.IGNORECASE)
_LOCKING = re.compile(r"\b(FOR|LOCK|GET_LOCK|SLEEP)\b", re.IGNORECASE)
_MOST_VARIANTS = 256
_MICROSECONDS = {"us": 1, "ms": 1000, "s": 1_000_000}
_STRING_SEED = Expression("random", (expression.constant(0), expression.constant(2**62)))


@dataclass(frozen=True)
class Assignment:
    name: str
    expression: Expression  # for a string, its seed
    template: str | None = None  # for a string: # stands for a digit and @ for a letter


@dataclass(frozen=True)
class Pause:
    microseconds: Expression


@dataclass(frozen=True)
class Variable:
    name: str
    template: str | None
    in_name: bool  # part of an identifier, as in sbtest:t, which a placeholder cannot be
    values: range  # empty where they are not known in advance


@dataclass(frozen=True)
class Statement:
    line: int
    parts: tuple[str | Variable, ...]

    def parameters(self) -> list[Variable]:
        return [part for part in self.parts if isinstance(part, Variable) and not part.in_name]

    def selector(self) -> Variable | None:
        return next((part for part in self.parts if isinstance(part, Variable) and part.in_name), None)

    def variants(self) -> tuple[str, ...]:
        """The texts to prepare, one for each value of the selector. With none, it is sent as text."""
        selector = self.selector()
        names = {part.name for part in self.parts if isinstance(part, Variable) and part.in_name}
        values = selector.values if selector else range(1)
        if not _PREPARABLE.match(str(self.parts[0])) or len(names) > 1 or len(values) > _MOST_VARIANTS:
            return ()
        return tuple(
            "".join(part if isinstance(part, str) else str(value) if part.in_name else "?" for part in self.parts)
            for value in values
        )


@dataclass(frozen=True)
class Script:
    name: str
    source: str = field(repr=False)  # where it came from, for messages
    steps: tuple[Assignment | Pause | Statement, ...]
    weight: int = 1

    def statements(self) -> list[Statement]:
        return [step for step in self.steps if isinstance(step, Statement)]

    def pauses(self) -> bool:
        return any(isinstance(step, Pause) for step in self.steps)

    def only_reads(self) -> bool:
        texts = ["".join(p for p in statement.parts if isinstance(p, str)) for statement in self.statements()]
        return all(_READ.match(text) and not _LOCKING.search(text) for text in texts)

    def render(self, random: Random, client_id: int = 0) -> Iterator[tuple[Statement, str]]:
        """Each statement of one transaction with its text."""
        return (action for action in self.actions(random, client_id) if isinstance(action, tuple))

    def actions(self, random: Random, client_id: int = 0) -> Iterator[tuple[Statement, str] | float]:
        """Draw the variables, and give each statement with its text and each pause in seconds."""
        numbers, texts = {"client_id": client_id}, {"client_id": str(client_id)}
        for step in self.steps:
            if isinstance(step, Statement):
                yield step, "".join(part if isinstance(part, str) else texts[part.name] for part in step.parts)
            elif isinstance(step, Pause):
                yield max(0, step.microseconds.evaluate(numbers, random)) / 1e6
            elif step.template is None:
                numbers[step.name] = step.expression.evaluate(numbers, random)
                texts[step.name] = str(numbers[step.name])
            else:
                choices = {"#": string.digits, "@": string.ascii_lowercase}
                texts[step.name] = "'" + "".join(random.choice(choices.get(c, c)) for c in step.template) + "'"


def parse(text: str, name: str, source: str, constants: Mapping[str, int], weight: int = 1) -> Script:
    integers = {key: expression.constant(value) for key, value in constants.items()}
    integers["client_id"] = Expression("variable", name="client_id")
    assigned = {"client_id": Assignment("client_id", integers["client_id"])}
    steps: list[Assignment | Pause | Statement] = []
    for line, piece in sqltext.statements(text, source):
        try:
            if re.match(r"\\sleep\b", piece):
                steps.append(_pause(piece, integers))
            elif piece.startswith("\\"):
                step = _assignment(piece, integers)
                steps.append(step)
                assigned[step.name] = step
                integers.pop(step.name, None)
                if step.template is None:
                    integers[step.name] = Expression("variable", name=step.name)
            else:
                steps.append(Statement(line, tuple(_parts(piece, assigned, constants))))
        except ValueError as error:
            raise LabError(f"{source}, line {line}: {error}.") from None
    if not any(isinstance(step, Statement) for step in steps):
        raise LabError(f"{source} holds no SQL statement.")
    return Script(name, source, tuple(steps), weight)


def _pause(command: str, integers: Mapping[str, Expression]) -> Pause:
    if not (match := re.fullmatch(r"\\sleep\s+(.+?)(?:(?:\s+|(?<=\d))(us|ms|s))?\s*;?(?:\s+--\s.*)?", command, re.I)):
        raise ValueError(f"expected \\sleep LENGTH [us|ms|s], not {command!r}")
    length = expression.parse(match[1], integers)
    return Pause(Expression("*", (length, expression.constant(_MICROSECONDS[(match[2] or "s").lower()]))))


def _assignment(command: str, integers: Mapping[str, Expression]) -> Assignment:
    if not (match := re.fullmatch(r"\\set\s+([A-Za-z_]\w*)\s+(.+?)\s*;?(?:\s+--\s.*)?", command)):
        raise ValueError(f"expected \\set NAME EXPRESSION or \\sleep LENGTH, not {command!r}")
    name, text = match.groups()
    if name == "client_id":
        raise ValueError(":client_id is the connection's number and cannot be set")
    if not text.startswith("random_string"):
        return Assignment(name, expression.parse(text, integers))
    if not (match := re.fullmatch(r"random_string\(\s*(?:(\d{1,6})|'([ -&(-\[\]-~]+)')\s*\)", text)):
        raise ValueError("random_string takes a length, or a quoted template in which # is a digit and @ a letter")
    return Assignment(name, _STRING_SEED, match[2] or "@" * int(match[1]))


def _parts(sql: str, assigned: Mapping[str, Assignment], constants: Mapping[str, int]) -> Iterator[str | Variable]:
    literal, position = "", 0
    for match in re.finditer(rf"{sqltext.OPAQUE}|:([A-Za-z_]\w*)", sql, re.DOTALL):
        if not (name := match[1]):
            continue
        literal, position = literal + sql[position : match.start()], match.end()
        if name in assigned:
            step, in_name = assigned[name], bool(re.match(r"\w", literal[-1:]))
            if in_name and step.template is not None:
                raise ValueError(f"the string :{name} cannot be part of a name")
            yield literal
            yield Variable(name, step.template, in_name, step.expression.values() or range(0))
            literal = ""
        elif name in constants:
            literal += str(constants[name])
        else:
            raise ValueError(f":{name} has no value; add a line such as \\set {name} random(1, 100) above it")
    yield literal + sql[position:]
