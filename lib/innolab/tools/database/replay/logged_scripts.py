"""What the scripts that `lab workload` wrote still know of their log."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from innolab import textfile
from innolab.errors import LabError
from innolab.tools.database.difference import Unexamined
from innolab.tools.database.querylog import scripts as written
from innolab.workloads import values
from innolab.workloads.script import Script

SAMPLE = 40  # of the log's transactions, for each script

Figures = Sequence[Sequence[float]]  # for each statement: the rows that it sent, examined and changed


def from_log(script: Script) -> bool:
    return Path(script.source).with_name("statements.csv").is_file() if script.source.endswith(".sql") else False


def unexamined(scripts: Sequence[Script]) -> list[Unexamined]:
    """What `lab workload` said that these scripts do not cover."""
    files = dict.fromkeys(Path(script.source).with_name("unexamined.csv") for script in scripts if from_log(script))
    lines = [line for file in files if file.exists() for line in textfile.read(file).splitlines()[1:]]
    return [Unexamined(*row[:2]) for row in csv.reader(lines) if len(row) > 1]


def seconds(script: Script) -> float:
    heading = written.HEADING.match(script.text)
    return float(heading and heading["seconds"] or 0)


def transactions(script: Script) -> Iterator[tuple[Random, Figures]]:
    """For some of the logged transactions: what draws their values, and their figures unless the script is edited."""
    rows, figures = next((draw.rows for draw in script.draws() if draw.digest), ()), _figures(script)
    count, random = len(rows) or len(figures) or 1, _Picking(0)
    places = Random(0).sample(range(count), min(count, SAMPLE))
    for place in (places * SAMPLE)[:SAMPLE] if len(script.draws()) > 1 else places:
        random.rows, random.place = rows, place
        yield random, written.read_figures(figures[place]) if figures else ()


def _figures(script: Script) -> list[str]:
    heading = written.HEADING.match(script.text)
    if not heading or heading["digest"] != written.digest(script.text[heading.end() :]):
        return []
    try:
        rows = values.read(Path(script.source).with_suffix(values.SUFFIX), [written.FIGURES])
    except (ValueError, LabError):  # that file has been edited
        rows = ()
    return [row[0].strip("'") for row in rows]


class _Picking(Random):
    """Draws one given row of the log, and anything else at random."""

    rows: values.Rows
    place: int

    def choice(self, seq: Any) -> Any:
        return seq[self.place] if seq is self.rows else super().choice(seq)
