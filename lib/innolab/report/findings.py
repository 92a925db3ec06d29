"""A folder's findings, as the terminal and the report show them."""

import csv
from pathlib import Path

from innolab.analysis.findings import measured_text, outcome


def stored(folder: Path) -> list[dict[str, str]]:
    """The rows of a folder's findings.csv as text, with `here` and `outcome` for the value and the verdict in words."""
    if not (folder / "findings.csv").exists():
        return []
    with (folder / "findings.csv").open(encoding="utf-8", newline="") as file:
        rows = [{"match": "", "answer": "", "unit": "", **row} for row in csv.DictReader(file)]
    for row in rows:
        value, low, high = (float(row[name] or "nan") for name in ("measured", "ci_low", "ci_high"))
        row["here"] = measured_text(value, low, high, row["unit"])
        row["outcome"] = outcome(row["verdict"], row["match"], row["answer"])
    return rows
