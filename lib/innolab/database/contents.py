"""Whether two servers' tables hold the same values, whatever the engine, the column types or the indexes."""

from collections import defaultdict

import pandas as pd

from innolab.servers.connection import Connection

# By table and then by aspect: its count of rows, each column's values, and those values each with its row's key.
Digests = dict[str, dict[tuple[str, str], int]]

OTHER_VALUES = "other values in "  # and then the columns

_COLUMNS = """
SELECT c.table_name, c.column_name, c.data_type, c.character_set_name IS NOT NULL, c.column_key = 'PRI'
FROM information_schema.columns c JOIN information_schema.tables t ON t.table_name = c.table_name
WHERE c.table_schema = DATABASE() AND t.table_schema = DATABASE() AND t.table_type <> 'VIEW' ORDER BY 1, 2"""


def digests(session: Connection, like: Digests | None = None) -> Digests:
    """With `like`, rows are known by the same columns as there, so that a new primary key is no difference."""
    session.lift_limits()
    session.rows("SET time_zone = '+00:00'")
    values: dict[str, dict[str, str]] = defaultdict(dict)
    keys: dict[str, list[str]] = defaultdict(list)
    for table, column, kind, is_text, is_key in session.rows(_COLUMNS):
        values[table][column] = _value(_quoted(column), kind, is_text)
        keys[table] += [column] * is_key
    found: Digests = {}
    for table, columns in values.items():
        names = [name for aspect, name in (like or {}).get(table, ()) if aspect == "key"] or keys[table] or [*columns]
        key = ", ".join(columns.get(name, "NULL") for name in names)
        sums = {("rows", ""): "COUNT(*)"} | {("key", name): "0" for name in names}
        for name, value in columns.items():
            sums["column", name] = f"SUM({value})"
            sums["keyed", name] = f"SUM(CRC32(CONCAT_WS(',', {key}, {value})))"
        (row,) = session.rows(f"SELECT {', '.join(sums.values())} FROM {_quoted(table)}")
        found[table] = {aspect: int(total or 0) for aspect, total in zip(sums, row, strict=True)}
    return found


def _value(column: str, kind: str, is_text: bool) -> str:
    """A number for a value, which neither its character set nor its count of decimal places alters."""
    if is_text:
        column = f"CONVERT({column} USING utf8mb4)"
    elif kind in ("decimal", "datetime", "timestamp", "time"):
        column = f"IF(LOCATE('.', {column}), TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {column})), {column})"
    return f"IFNULL(CRC32({column}), -1)"


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def compare(before: Digests, after: Digests, again: Digests) -> pd.DataFrame:
    """tables.csv. `again` is a second run without the change, and what differs there too does not count."""
    rows = []
    for table, was in before.items():
        steady = [aspect for aspect, total in was.items() if again.get(table, {}).get(aspect) == total]
        now = after.get(table, {})
        other = [aspect for aspect in steady if now.get(aspect) != was[aspect]]
        if table not in after:
            why = "it is gone" if steady else ""
        elif ("rows", "") in other:
            why = f"it has {now['rows', '']:,} rows in place of {was['rows', '']:,}"
        elif other:
            columns = [name for aspect, name in other if aspect == "column"]
            why = OTHER_VALUES + ", ".join(columns) if columns else "the same values, in other rows"
        else:
            random = [name for aspect, name in was if aspect == "column" and (aspect, name) not in steady]
            why = f"apart from {', '.join(random)}, which two runs without the change fill differently" * bool(random)
        rows.append((table, not other, why))
    return pd.DataFrame(rows, columns=["table", "same", "why"])
