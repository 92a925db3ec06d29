"""Hold the scripts that `lab workload` wrote against their log, with the very values that it has figures for."""

import csv
import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pandas as pd
import pymysql

from innolab import progress, textfile
from innolab.errors import LabError
from innolab.load import fetching
from innolab.servers.address import Address, lost
from innolab.tools.database import fidelity
from innolab.tools.database.difference import Unexamined
from innolab.tools.database.querylog import scripts as written
from innolab.tools.database.replay import scripted
from innolab.tools.database.replay.statements import shortened
from innolab.workloads import values
from innolab.workloads.script import Script, Statement

_SAMPLE, _SECONDS = 40, 3  # for each script: at most so many of the log's transactions, and about so much time
_SLACK = 1.5
_LOGGED = ["logged_rows_sent", "logged_rows_examined", "logged_rows_changed"]
_MEASURED = ["rows_sent", "rows_examined", "rows_changed", "rows_matched"]


@dataclass(frozen=True)
class _Logged:
    seconds: float
    figures: Sequence[str]  # for each row of values; none if the script has been edited


def from_log(script: Script) -> bool:
    return Path(script.source).with_name("statements.csv").is_file() if script.source.endswith(".sql") else False


def unexamined(scripts: Sequence[Script]) -> list[Unexamined]:
    """What `lab workload` said that these scripts do not cover."""
    files = dict.fromkeys(Path(script.source).with_name("unexamined.csv") for script in scripts if from_log(script))
    lines = [line for file in files if file.exists() for line in textfile.read(file).splitlines()[1:]]
    return [Unexamined(*row[:2]) for row in csv.reader(lines) if len(row) > 1]


def names(scripts: Sequence[Script]) -> dict[str, str]:
    """What a finding calls each script: its first write or, if it has none, its first read."""
    called, taken = {}, Counter[str]()
    for script in scripts:
        texts = [scripted.shown(statement) for statement in script.statements()]
        work = [text for text in texts if not re.match(r"BEGIN|START|SET|COMMIT|ROLLBACK", text, re.IGNORECASE)]
        main = min(work or texts, key=lambda text: bool(re.match(r"[ (]*(SELECT|WITH)", text, re.IGNORECASE)))
        taken[name := shortened(main) + f" and {len(work) - 1} more" * (len(work) > 1)] += 1
        called[script.name] = name + f" ({taken[name]})" * (taken[name] > 1) if from_log(script) else script.name
    return called


def table(scripts: Sequence[Script], address: Address) -> pd.DataFrame:
    """fidelity.csv. A script is faithful if each of its statements is."""
    bound, unbound = scripted.bound(scripts, address)
    rows = {place.script: {"faithful": False, "why": "it cannot draw its values"} for place in unbound}
    logged = {script.name: _logged(script) for script in scripts}
    with progress.steps("Holding each script against the log", len(bound)) as advance:
        # Reads go first, and find the dump as it is.
        for number, script in enumerate(sorted(bound, key=scripted.writes)):
            work = _work(script, logged[script.name].figures, address, 2 * _SAMPLE * number)
            judged = fidelity.judge(work.assign(script=script.name, logged_s=0), _SLACK)
            places = [f"line {statement.line}: " * (len(work) > 1) for statement in script.statements()]
            wrong = [place * ("fails" not in why) + why for place, why in zip(places, judged.why, strict=True) if why]
            sums = judged[fidelity.COLUMNS[1:]].sum(min_count=1).round(2).to_dict()
            rows[script.name] = sums | {"faithful": not wrong, "why": "".join(wrong[:1])}
            advance(number + 1)
    listed = [{"script": s.name, **rows[s.name], "logged_s": logged[s.name].seconds} for s in scripts if from_log(s)]
    return pd.DataFrame(listed, columns=fidelity.empty().columns)


def _logged(script: Script) -> _Logged:
    path = Path(script.source)
    if not from_log(script) or not (heading := written.HEADING.match(script.text)):
        return _Logged(0, ())
    seconds = float(heading["seconds"] or 0)
    if heading["digest"] != written.digest(script.text[heading.end() :]):
        return _Logged(seconds, ())
    try:
        rows = values.read(path.with_suffix(values.SUFFIX), [written.FIGURES])
    except (ValueError, LabError):  # that file has been edited
        rows = ()
    return _Logged(seconds, [row[0].strip("'") for row in rows])


class _Picking(Random):
    """Draws one given row of the log, and anything else at random."""

    def pick(self, rows: values.Rows, place: int) -> "_Picking":
        self._rows, self._place = rows, place
        return self

    def choice(self, seq: Any) -> Any:
        return seq[self._place] if seq is self._rows else super().choice(seq)


def _work(script: Script, figures: Sequence[str], address: Address, serial: int) -> pd.DataFrame:
    """Each statement's means. A load without end comes back to each value, so a write is judged on its second turn."""
    rows = next((draw.rows for draw in script.draws() if draw.digest), ())
    count, statements = len(rows) or len(figures) or 1, script.statements()
    places = Random(0).sample(range(count), min(count, _SAMPLE))
    places = (places * _SAMPLE)[:_SAMPLE] if len(script.draws()) > 1 else places
    random, until = _Picking(0), time.monotonic() + _SECONDS
    runs = []
    for done, place in enumerate(places):
        for _ in range(1 + scripted.writes(script)):
            measured, serial = _once(script, address, random.pick(rows, place), serial), serial + 1
        said = written.read_figures(figures[place]) if figures else [[math.nan] * len(_LOGGED)] * len(statements)
        runs.append([[*there, *here] for there, here in zip(said, measured, strict=False)] if measured else None)
        if done and time.monotonic() > until:
            break
    whole = [run for run in runs if run]
    means = np.mean(whole, axis=0) if whole else np.full((len(statements), len(_LOGGED + _MEASURED)), np.nan)
    texts = [statement.text() for statement in statements]
    return pd.DataFrame(means, columns=_LOGGED + _MEASURED).assign(
        reads=[bool(re.match(r"[\s(]*(SELECT|WITH)\b(?!.*\bINTO\s+@)", text, re.I | re.S)) for text in texts],
        writes=[bool(re.match(r"INSERT|REPLACE|UPDATE|DELETE", text, re.IGNORECASE)) for text in texts],
        failed=1 - len(whole) / len(runs),
    )


def _once(script: Script, address: Address, random: Random, serial: int) -> list[list[float]] | None:
    """_MEASURED for each statement, or None if one fails."""
    measured: list[list[float]] = []

    def rows_read() -> int:
        cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%'")
        return sum(int(value) for _, value in cursor.fetchall())

    def execute(statement: Statement, sql: str) -> list[str]:
        before = rows_read()
        affected, reads = cursor.execute(sql), bool(cursor.description)
        literals = fetching.literals(statement, cursor)
        found = re.search(rb"matched: (\d+)", cursor._result.message or b"")  # noqa: SLF001
        sent, changed = (affected, 0) if reads else (0, affected)
        matched, examined = int(found[1]) if found else changed, rows_read() - before - asking
        # A lookup that finds nothing counts as one read here, and as none in the log.
        measured.append([sent, max(0, examined - (not sent and not matched)), changed, matched])
        return literals

    try:
        with closing(address.connect()) as connection:
            cursor: Any = connection.cursor()
            for sql in script.session:
                cursor.execute(sql)
            asking = -rows_read() + rows_read()
            script.play(execute, random, serial=serial)
    except pymysql.Error as error:
        if broken := lost(error):
            raise broken from None
        return None
    return measured
