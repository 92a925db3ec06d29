"""What the passes over a log show: beside the log itself, and beside each other."""

import re

import numpy as np
import pandas as pd

from innolab.database import contents, fidelity
from innolab.database.replay.checking import Pass
from innolab.database.replay.tape import Tape

# Refusals that come from the data, and that an application meets in the ordinary way: a duplicate key, a foreign key,
# a NULL, a CHECK and a trigger's SIGNAL.
_OF_THE_DATA = (1048, 1062, 1451, 1452, 1644, 3819, 4025)


class _Sums:
    """Adds up a value of the steps for each statement."""

    def __init__(self, tape: Tape) -> None:
        self.numbers, self._count = np.array(tape.steps()["statement"]), len(tape.statements)
        self.executions = np.bincount(self.numbers, minlength=self._count)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.numbers, values, self._count)

    def mean(self, values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self(np.where(known, values, 0)) / self(known)


def beside_the_log(tape: Tape, first: Pass) -> pd.DataFrame:
    """fidelity.csv."""
    assert first.rows_examined is not None
    total, said, did = _Sums(tape), tape.said(), first.outcomes()
    unknown = np.isnan(said["error"]) & tape.exact & np.isin(did["error"], _OF_THE_DATA)
    unknown |= np.isnan(said["error"]) & (said["rows_changed"] == 0) & np.isin(did["error"], _OF_THE_DATA)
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
    table = fidelity.judge(work, exact=tape.exact)
    for one in tape.statements:
        if one.missed:
            table.loc[one.number, ["faithful", "why"]] = False, f"it is left out, since {one.left_out}"
        elif table.why[one.number].startswith("it fails"):
            table.loc[one.number, "why"] += f", with {_message(first, 'error', one.number, total, failed)}"
    if 2 * total.executions[work.writes & ~table.faithful].sum() > total.executions[work.writes].sum():
        commits = table.script.str.match("(?i)COMMIT")
        table.loc[commits, ["faithful", "why"]] = False, "most of the writes that it commits did other work"
    kept = (total.executions > 0) | [one.missed for one in tape.statements]
    return table[kept].sort_values("logged_s", ascending=False, kind="stable")


def _message(one: Pass, kind: str, number: int, total: _Sums, among: np.ndarray) -> str:
    known = one.messages.get((kind, number), {})
    if kind == "warning":
        return "; ".join(known.values()) or "a warning"
    code = int(np.bincount(one.outcomes()["error"][among & (total.numbers == number)]).argmax())
    return known.get(code, f"error {code}: the server closed the connection")


def beside_each_other(tape: Tape, before: Pass, after: Pass, again: Pass) -> pd.DataFrame:
    """rehearsal.csv. `again` is the control: the first server once more, which shows what varies anyway."""
    total, was, now, control = _Sums(tape), before.outcomes(), after.outcomes(), again.outcomes()

    def differs(other: np.ndarray, *fields: str) -> np.ndarray:
        both_ran = (was["error"] == 0) & (other["error"] == 0)
        return both_ran & np.logical_or.reduce([was[field] != other[field] for field in fields])

    def beyond_chance(by_change: np.ndarray, by_itself: np.ndarray) -> np.ndarray:
        """A statement that varies in a few executions can still be found to change in many."""
        noise = total(by_itself)
        return total(by_change & ~by_itself) > 3 * noise + 10 * (noise > 0) + 20 * (noise > total.executions / 10)

    rows = ("rows", "sum", "changed")
    new_error, lost_error = (now["error"] != 0) & (was["error"] == 0), (now["error"] == 0) & (was["error"] != 0)
    new_errors = beyond_chance(new_error, control["error"] != was["error"])
    new_warnings = beyond_chance(now["warnings"] > was["warnings"], control["warnings"] != was["warnings"])
    varies = differs(control, *rows) | (control["error"] != was["error"])
    result = np.select(
        [
            beyond_chance(differs(now, *rows) | lost_error, varies),
            total((was["error"] == 0) & (now["error"] == 0)) == 0,
            total(varies) > 0,
            beyond_chance(differs(now, "chain"), differs(control, "chain")),
        ],
        ["different", "", "varies anyway", "in another order"],
        "same",
    )
    always_fails = total(was["error"] != 0) == total.executions
    slowest_s = np.fmax(total.mean(was["ms"]), total.mean(now["ms"])) / 1000
    table = []
    for one in (one for one in tape.statements if total.executions[one.number]):
        at, error, warning = one.number, "", ""
        if new_errors[at]:
            error = f"after: {_message(after, 'error', at, total, new_error)}"
        elif always_fails[at] and not one.asks_the_server:
            error = f"before: {_message(before, 'error', at, total, was['error'] != 0)}"
        if new_warnings[at]:
            warning = _message(after, "warning", at, total, new_error)
        old, new, repeated = (side.plans.get(at, ((), "")) for side in (before, after, again))
        table.append(
            {
                "script": one.name,
                "statement": one.text,
                "fingerprint": one.fingerprint,
                "executions": total.executions[at],
                "plan_before": old[1],
                "plan_after": new[1],
                "plan_changed": bool(old[0] and new[0] and new[0] not in (old[0], repeated[0])),
                "result": result[at],
                "error": error,
                "warning": warning,
                "slowest_s": round(slowest_s[at], 6),
            }
        )
    return pd.DataFrame(table)


def with_writers(tables: pd.DataFrame, tape: Tape) -> pd.DataFrame:
    """tables.csv, with the statements that may have stored the other values."""
    words = {one.name: set(re.findall(r"[\w$]+", one.text)) for one in tape.statements if one.writes}
    for at, table, why in tables.query("not same")[["table", "why"]].itertuples():
        columns = set(why.removeprefix(contents.OTHER_VALUES).split(", "))
        if writers := [name for name, own in words.items() if table in own and own & columns]:
            tables.loc[at, "why"] = f"{why}, which is named in {' and in '.join(writers[:3])}"
    return tables
