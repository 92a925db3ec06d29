"""What the cells that a kernel has run say. IPython keeps their text in the list `In`."""

import ast
import builtins
from collections.abc import Mapping
from typing import Any


def history(namespace: Mapping[str, Any]) -> list[str]:
    return namespace.get("In", [])


def running(namespace: Mapping[str, Any]) -> str:
    return "".join(history(namespace)[-1:])


def injected(namespace: Mapping[str, Any]) -> list[str]:
    """The parameters that papermill has set, in a cell of its own."""
    return [name for cell in history(namespace) if cell.startswith("# Parameters\n") for name in assigned(cell)]


def assigned(cell: str) -> dict[str, ast.expr]:
    assignments = [node for node in _parsed(cell).body if isinstance(node, ast.Assign)]
    return {target.id: node.value for node in assignments for target in node.targets if isinstance(target, ast.Name)}


def plain_values(cell: str) -> dict[str, ast.expr]:
    """What a cell assigns, if it does nothing but assign values that need no other variable."""
    only_assigns = all(isinstance(node, ast.Assign) for node in _parsed(cell).body)
    return assigned(cell) if only_assigns and names_read(cell) <= {*dir(builtins), *names_set(cell)} else {}


def names_set(cell: str) -> set[str]:
    statements = [node for node in _parsed(cell).body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def names_read(cell: str) -> set[str]:
    """Without those that a function in the cell takes or sets, which are not the notebook's."""
    nodes = list(ast.walk(_parsed(cell)))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return {node.id for node in nodes if isinstance(node, ast.Name)} - (own - names_set(cell))


def _parsed(cell: str) -> ast.Module:
    try:
        return ast.parse(cell)
    except SyntaxError:
        return ast.Module([], [])
