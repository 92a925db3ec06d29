"""What a `\\gset` takes from a reply, for the drivers that go through PyMySQL. c/fetch.c is its twin."""

from typing import Any

import pymysql

from innolab.workloads import values
from innolab.workloads.script import NO_ROW, SEVERAL_ROWS, Statement


def literals(statement: Statement, cursor: Any) -> list[str]:
    if not statement.into:
        return []
    if not cursor.description:
        return [str(cursor.lastrowid)]
    if cursor.rowcount != 1:
        code = SEVERAL_ROWS if cursor.rowcount else NO_ROW
        raise pymysql.DataError(code, f"\\gset needs one row, and got {cursor.rowcount}")
    return list(map(values.literal, cursor.fetchone()))
