"""What the first pass over a log shows beside the log itself."""

import numpy as np
import pandas as pd

from innolab.tools.database import fidelity
from innolab.tools.database.replay.checking import Pass
from innolab.tools.database.replay.results import OF_THE_DATA
from innolab.tools.database.replay.tape import Tape


class _Sums:
    """Adds up a value of the steps for each statement."""

    def __init__(self, tape: Tape, among: np.ndarray | bool) -> None:
        self._among = among
        self.numbers, self._count = np.array(tape.steps()["statement"]), len(tape.statements)
        self.executions = np.bincount(self.numbers, minlength=self._count)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.numbers, values, self._count)

    def mean(self, values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values) & self._among
        with np.errstate(invalid="ignore"):
            return self(np.where(known, values, 0)) / self(known)


def table(tape: Tape, first: Pass, slack: float = 1.25, among: np.ndarray | bool = True) -> pd.DataFrame:
    """fidelity.csv, by the numbers of the statements. `among` says which steps count."""
    total, said, did = _Sums(tape, among), tape.said(), first.outcomes
    unknown = np.isnan(said["error"]) & tape.exact & np.isin(did["error"], OF_THE_DATA)
    unknown |= np.isnan(said["error"]) & (said["rows_changed"] == 0) & np.isin(did["error"], OF_THE_DATA)
    failed = (did["error"] != 0) & (did["error"] != said["error"]) & ~unknown
    of_data = np.array([not one.asks_the_server for one in tape.statements])
    # A write with RETURNING tells what it changed by the rows that it sends.
    writes = np.array([one.writes for one in tape.statements])[total.numbers]
    work = pd.DataFrame(
        {
            "script": [one.name for one in tape.statements],
            "reads": [one.reads for one in tape.statements],
            "writes": [one.writes for one in tape.statements],
            "logged_s": total(np.nan_to_num(said["seconds"])) + [one.missed_s for one in tape.statements],
            "logged_rows_sent": total.mean(said["rows_sent"]),
            "rows_sent": total.mean(did["rows"]),
            "logged_rows_examined": np.where(of_data, total.mean(said["rows_examined"]), np.nan),
            "rows_examined": total.mean(first.rows_examined),
            "logged_rows_changed": total.mean(said["rows_changed"] + np.nan_to_num(said["rows_sent"]) * writes),
            "rows_changed": total.mean(did["changed"] + did["rows"] * writes),
            "rows_matched": total.mean(did["matched"] + did["rows"] * writes),
            "failed": total.mean(failed) * of_data,
        }
    )
    judged = fidelity.judge(work, slack, tape.exact)
    for one in tape.statements:
        if one.missed:
            judged.loc[one.number, ["faithful", "why"]] = False, f"it is left out, since {one.left_out}"
        elif judged.why[one.number].startswith("it fails"):
            usual = int(np.bincount(did["error"][failed & (total.numbers == one.number)]).argmax())
            judged.loc[one.number, "why"] += f", with {first.error(one.number, usual)}"
    if 2 * total.executions[work.writes & ~judged.faithful].sum() > total.executions[work.writes].sum():
        commits = judged.script.str.match("(?i)COMMIT")
        judged.loc[commits, ["faithful", "why"]] = False, "most of the writes that it commits did other work"
    kept = (total.executions > 0) | [one.missed for one in tape.statements]
    return judged[kept].sort_values("logged_s", ascending=False, kind="stable")
