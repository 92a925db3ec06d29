"""Find the parameters among the cells that a kernel has run. IPython keeps their text in the list `In`."""

import ast
import builtins
from collections.abc import Mapping
from typing import Any

_INJECTED = "# Parameters\n"  # how the cell that papermill adds begins


def injected(namespace: Mapping[str, Any]) -> list[str]:
    """The parameters that papermill has set."""
    return [name for cell in namespace.get("In", []) if cell.startswith(_INJECTED) for name in assigned(cell)]


def parameters(namespace: Mapping[str, Any]) -> dict[str, ast.expr]:
    """What the parameters cell assigns. It is the first, above the study's, that only assigns plain values."""
    known: dict[str, ast.expr] = {}
    opened = False
    for cell in namespace.get("In", []):
        values = {} if cell.startswith(_INJECTED) else _plain_values(cell)
        if known.keys() & values.keys() or not (known or opened):
            known |= values  # a later one is the same cell, edited
        opened = opened or "Study(" in cell
    return known


def assigned(cell: str) -> dict[str, ast.expr]:
    assignments = [node for node in _parsed(cell).body if isinstance(node, ast.Assign)]
    return {target.id: node.value for node in assignments for target in node.targets if isinstance(target, ast.Name)}


def _plain_values(cell: str) -> dict[str, ast.expr]:
    """What a cell assigns, if it does nothing but assign values that need no other variable."""
    tree = _parsed(cell)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    known = {*dir(builtins), *(name.id for name in names if isinstance(name.ctx, ast.Store))}
    only_assigns = all(isinstance(node, ast.Assign) for node in tree.body)
    return assigned(cell) if only_assigns and all(name.id in known for name in names) else {}


def _parsed(cell: str) -> ast.Module:
    try:
        return ast.parse(cell)
    except SyntaxError:
        return ast.Module([], [])
