"""The integer expressions of `\\set`."""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.BitOr: "|"}
_GRAMMAR = "integers, :variables, + - * / % |, random(low, high) and random_zipfian(low, high, skew)"


@dataclass(frozen=True)
class Expression:
    operation: str
    operands: tuple["Expression", ...] = ()
    value: int = 0  # a constant's value, or the skew of random_zipfian in thousandths
    name: str = ""  # a variable's name

    def evaluate(self, variables: Mapping[str, int], random: Random) -> int:
        if not self.operands:
            return variables[self.name] if self.name else self.value
        a, b = (operand.evaluate(variables, random) for operand in self.operands)
        match self.operation:
            case "+":
                return a + b
            case "-":
                return a - b
            case "*":
                return a * b
            case "|":
                return a | b
            case "/" | "%":  # towards zero, as in C and pgbench
                quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
                return quotient if self.operation == "/" else a - quotient * b
        if b < a:
            raise ValueError(f"the range {a} to {b} is empty")
        if self.operation == "random":
            return random.randint(a, b)
        return a - 1 + _zipfian(random, b - a + 1, self.value / 1000)

    def values(self) -> range | None:
        """Every value that it can take, where that is plain to see."""
        if self.operation == "constant":
            return range(self.value, self.value + 1)
        if self.operation.startswith("random") and all(e.operation == "constant" for e in self.operands):
            return range(self.operands[0].value, self.operands[1].value + 1)
        return None


def constant(value: int) -> Expression:
    if abs(value) >= 2**63:
        raise ValueError(f"{value} does not fit 64 bits")
    return Expression("constant", value=value)


def parse(text: str, known: Mapping[str, Expression]) -> Expression:
    """`known` says what each name stands for. Raises ValueError with the cause."""
    try:
        return _convert(ast.parse(re.sub(r":(?=[A-Za-z_])", "_", text.strip()), mode="eval").body, known)
    except (SyntaxError, RecursionError):
        raise ValueError(f"cannot read the expression {text.strip()!r}; use {_GRAMMAR}") from None
    except ZeroDivisionError:
        raise ValueError("division by zero") from None


def _convert(node: ast.expr, known: Mapping[str, Expression]) -> Expression:
    skew = 0
    match node:
        case ast.Constant(value=int(value)):
            return constant(value)
        case ast.Name(id=name) if name.startswith("_"):
            if name[1:] not in known:
                raise ValueError(f":{name[1:]} is not an integer that was set above")
            return known[name[1:]]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            operation, arguments = "-", [ast.Constant(0), operand]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            operation, arguments = _OPERATORS[type(op)], [left, right]
        case ast.Call(func=ast.Name(id="random"), args=[low, high], keywords=[]):
            operation, arguments = "random", [low, high]
        case ast.Call(func=ast.Name(id="random_zipfian"), args=[low, high, ast.Constant(int(s) | float(s))]):
            if not 0.001 <= s <= 1000:
                raise ValueError("the skew of random_zipfian must be between 0.001 and 1000")
            operation, arguments, skew = "random_zipfian", [low, high], round(s * 1000)
        case _:
            raise SyntaxError
    expression = Expression(operation, tuple(_convert(argument, known) for argument in arguments), skew)
    if all(operand.operation == "constant" for operand in expression.operands):
        value = expression.evaluate({}, Random(0))  # also finds an empty range
        if not operation.startswith("random"):
            return constant(value)
    return expression


def _zipfian(random: Random, n: int, s: float) -> int:
    """Rank k of n with probability proportional to k^-s, by rejection under the curve min(1, x^-s)."""
    area = 1 + math.log(n) if s == 1 else (n ** (1 - s) - s) / (1 - s)
    while (u := random.random() * area) >= 1:
        x = math.exp(u - 1) if s == 1 else (u * (1 - s) + s) ** (1 / (1 - s))
        if (k := int(x) + 1) <= n and random.random() < (x / k) ** s:
            return k
    return 1
