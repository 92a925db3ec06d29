"""One transaction as a script in pgbench's style: backslash commands, and SQL with :variables."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from innolab.workloads import values
from innolab.workloads.expression import Expression

_PREPARABLE = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|REPLACE|WITH|CALL)\b", re.IGNORECASE)
_READ = re.compile(r"(SELECT|BEGIN|START|COMMIT)\b", re.IGNORECASE)
_LOCKING = re.compile(r"\b(FOR|LOCK|GET_LOCK|SLEEP)\b", re.IGNORECASE)
_MOST_VARIANTS = 256
NO_ROW, SEVERAL_ROWS = 1329, 1172  # how a \gset fails: the server's own codes for SELECT ... INTO


@dataclass(frozen=True)
class Assignment:
    name: str
    expression: Expression  # for a string, its seed
    template: str | None = None  # for a string: # stands for a digit and @ for a letter


@dataclass(frozen=True)
class Pause:
    microseconds: Expression


@dataclass(frozen=True)
class Draw:
    line: int
    names: tuple[str, ...]
    query: str = ""  # gives the rows once there is a server to ask
    digest: str = ""  # stands for a file's rows
    rows: values.Rows = field(default=(), repr=False)


@dataclass(frozen=True)
class Variable:
    name: str
    template: str | None
    in_name: bool  # part of an identifier, as in sbtest:t, which a placeholder cannot be
    values: range  # empty where they are not known in advance
    literal: bool = False  # it is drawn or fetched, and so holds SQL text


@dataclass(frozen=True)
class Statement:
    line: int
    parts: tuple[str | Variable, ...]
    into: tuple[str, ...] = ()  # the variables that its \gset sets

    def text(self) -> str:
        return "".join(part if isinstance(part, str) else f":{part.name}" for part in self.parts)

    def parameters(self) -> list[Variable]:
        return [part for part in self.parts if isinstance(part, Variable) and not part.in_name]

    def selector(self) -> Variable | None:
        return next((part for part in self.parts if isinstance(part, Variable) and part.in_name), None)

    def variants(self) -> tuple[str, ...]:
        """The texts to prepare, one for each value of the selector. With none, it is sent as text."""
        selector, variables = self.selector(), [part for part in self.parts if isinstance(part, Variable)]
        names = {variable.name for variable in variables if variable.in_name}
        choices = selector.values if selector else range(1)
        if not _PREPARABLE.match(str(self.parts[0])) or len(names) > 1 or len(choices) > _MOST_VARIANTS:
            return ()
        if self.into or any(variable.literal for variable in variables):
            return ()
        return tuple(
            "".join(part if isinstance(part, str) else str(value) if part.in_name else "?" for part in self.parts)
            for value in choices
        )


Step = Assignment | Pause | Draw | Statement
Execute = Callable[[Statement, str], Sequence[str]]  # sends a statement, and returns the literals for its `into`


@dataclass(frozen=True)
class Script:
    name: str
    source: str = field(repr=False)  # where it came from, for messages
    steps: tuple[Step, ...]
    weight: int = 1
    fresh: bool = False  # the drawn values that it inserts into unique keys are yet to be made new
    session: tuple[str, ...] = ()  # SET statements that each connection runs once
    text: str = field(default="", repr=False, compare=False)  # as it was written, which binding leaves alone

    def statements(self) -> list[Statement]:
        return [step for step in self.steps if isinstance(step, Statement)]

    def draws(self) -> list[Draw]:
        return [step for step in self.steps if isinstance(step, Draw)]

    def uses_data(self) -> bool:
        """Whether its statements hold values that are the user's, and may therefore fail for some and not others."""
        return bool(self.draws()) or any(statement.into for statement in self.statements())

    def pauses(self) -> bool:
        return any(isinstance(step, Pause) for step in self.steps)

    def only_reads(self) -> bool:
        texts = ["".join(p for p in statement.parts if isinstance(p, str)) for statement in self.statements()]
        return all(_READ.match(text) and not _LOCKING.search(text) for text in texts)

    def render(self, random: Random) -> list[tuple[Statement, str]]:
        """Each statement of one transaction with its text, in which 0 stands for what only a server could give."""
        rendered: list[tuple[Statement, str]] = []

        def note(statement: Statement, sql: str) -> list[str]:
            rendered.append((statement, sql))
            return ["0"] * len(statement.into)

        self.play(note, random)
        return rendered

    def play(
        self, execute: Execute, random: Random, client_id: int = 0, serial: int = 0, pause: Callable | None = None
    ) -> None:
        """Run one transaction. Without `pause`, which is given seconds, it does not wait."""
        numbers = {"client_id": client_id, "serial": serial}
        texts = {name: str(number) for name, number in numbers.items()}

        def take(names: Sequence[str], row: Sequence[str]) -> None:
            for name, text in zip(names, row, strict=False):
                texts[name], numbers[name] = text, values.integer(text)

        for step in self.steps:
            if isinstance(step, Statement):
                take(step.into, execute(step, "".join(p if isinstance(p, str) else texts[p.name] for p in step.parts)))
            elif isinstance(step, Draw):
                take(step.names, random.choice(step.rows) if step.rows else ["0"] * len(step.names))
            elif isinstance(step, Pause):
                seconds = max(0, step.microseconds.evaluate(numbers, random)) / 1e6
                if pause:
                    pause(seconds)
            elif step.template is None:
                numbers[step.name] = step.expression.evaluate(numbers, random)
                texts[step.name] = str(numbers[step.name])
            else:
                choices = {"#": string.digits, "@": string.ascii_lowercase}
                texts[step.name] = "'" + "".join(random.choice(choices.get(c, c)) for c in step.template) + "'"


def session_of(scripts: Sequence[Script]) -> tuple[str, ...]:
    """Scripts share their connections, so each connection runs the SET statements of all."""
    return tuple(dict.fromkeys(sql for script in scripts for sql in script.session))
