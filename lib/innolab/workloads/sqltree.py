"""What sqlglot can tell of a statement that has :variables in it."""

import logging
import re
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of each statement that it only passes through


@dataclass(frozen=True)
class Cell:
    column: str | int  # its position, where the statement lists no columns
    variable: str | None  # the last one in it
    bare: bool  # it is that variable and no more


def result_names(sql: str) -> list[str]:
    """The names of a query's columns, of which any may be empty."""
    tree = _parsed(sql)
    return [column.output_name for column in tree.selects] if isinstance(tree, exp.Query) else []


def inserted(sql: str) -> tuple[str, list[list[Cell]]] | None:
    """The table and the rows of an INSERT that would fail on a duplicate key, or None for any other statement."""
    tree = _parsed(sql) if re.match(r"INSERT\b", sql, re.IGNORECASE) else None
    if not isinstance(tree, exp.Insert) or tree.args.get("ignore") or tree.args.get("conflict"):
        return None
    table, rows = tree.find(exp.Table), tree.expression
    if not table or not isinstance(rows, exp.Values):
        return None
    columns = [column.name.lower() for column in tree.this.expressions] if isinstance(tree.this, exp.Schema) else []
    return table.name, [
        [_cell(columns[at] if at < len(columns) else at, value) for at, value in enumerate(row.expressions)]
        for row in rows.expressions
    ]


def _cell(column: str | int, value: exp.Expression) -> Cell:
    variables = [found.name for found in value.find_all(exp.Placeholder, bfs=False)]
    return Cell(column, variables[-1] if variables else None, isinstance(value, exp.Placeholder))


def _parsed(sql: str) -> object:
    try:
        return sqlglot.parse_one(re.sub(r"(?<=\w):(?=[A-Za-z_])|\b_binary (?=:)", "", sql), dialect="mysql")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
