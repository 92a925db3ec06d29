"""What sqlglot can tell of a statement that has :variables in it."""

import logging
import re

import sqlglot
from sqlglot import exp

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of each statement that it only passes through


def result_names(sql: str) -> list[str]:
    """The names of a query's columns, of which any may be empty."""
    tree = parsed(sql)
    return [column.output_name for column in tree.selects] if isinstance(tree, exp.Query) else []


def parsed(sql: str) -> object:
    try:
        return sqlglot.parse_one(re.sub(r"(?<=\w):(?=[A-Za-z_])|\b_binary (?=:)", "", sql), dialect="mysql")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
