"""One arm against another, like with like: in the same repeat, on the same host, at the other factors' levels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from innolab.analysis import fairness
from innolab.analysis.intervals import Estimate, mean, unit_of, welch
from innolab.errors import LabError, did_you_mean, listed
from innolab.results import schema, sources

_ORIGINS = ("run", "source", "line")  # where an imported trial came from

Levels = Mapping[str, Any]


def ratio(trials: pd.DataFrame, column: str, of: Levels, to: Levels, paired: bool = True) -> Estimate:
    """`column` in the arms that match `of`, over the arms that match `to`: a geometric mean over repeats.

    Paired, the ratio is taken within each repeat and host. Unpaired, for separate runs, it has Welch's interval.
    """
    top, bottom, factors = _sides(trials, column, of, to)
    doubt = fairness.doubt(top, bottom, column, _named(of), _named(to))
    if zeros := sum(int((side[column] <= 0).sum()) for side in (top, bottom) if len(side)):
        doubt = doubt or (
            f"{column} is 0 in {zeros} of {len(top) + len(bottom)} trials, which a ratio has to leave out "
            "(lab.difference does not)"
        )
    top, bottom = (side[side[column] > 0] if len(side) else side for side in (top, bottom))
    logs = _contrast(top, bottom, column, factors, paired, np.log)
    with np.errstate(over="ignore"):
        value, low, high = map(float, np.exp([logs.value, logs.low, logs.high]))
    return Estimate(value, low, high, logs.n, doubt=doubt, sources=sources.of(trials))


def difference(trials: pd.DataFrame, column: str, of: Levels, to: Levels, paired: bool = True) -> Estimate:
    """As ratio(), but `of` minus `to`: for a column that can be 0, such as the seconds stalled."""
    top, bottom, factors = _sides(trials, column, of, to)
    found = _contrast(top, bottom, column, factors, paired, np.positive)
    doubt = fairness.doubt(top, bottom, column, _named(of), _named(to))
    unit = unit_of(column).replace("%", "percentage points")
    return replace(found, unit=unit, doubt=doubt, sources=sources.of(trials))


def ratios(
    trials: pd.DataFrame,
    column: str,
    factor: str,
    baseline: Any,
    by: Sequence[str] = (),
    paired: bool = True,
    together: bool = False,
) -> pd.DataFrame:
    """Each level of `factor` against its `baseline` level, for each combination of the columns in `by`.

    With `together`, the intervals are widened by Bonferroni's rule, so that 95 times in 100 all of them hold.
    """
    rows, by = [], listed(by)
    if has_columns(trials, column, factor, *by):
        for key, part in trials.groupby(list(by)) if by else [((), trials)]:
            for level in part[factor][~_at(part, {factor: baseline})].dropna().unique():
                if (found := ratio(part, column, {factor: level}, {factor: baseline}, paired)).n:
                    rows.append((*key, level, found.value, found.low, found.high, found.n, found.doubt))
    table = pd.DataFrame(rows, columns=[*by, factor, "ratio", "ci_low", "ci_high", "repeats", "doubt"])
    if together and len(table):
        freedom = table["repeats"] - 1
        wider = stdtrit(freedom, 1 - 0.025 / len(table)) / stdtrit(freedom, 0.975)
        for end in ("ci_low", "ci_high"):
            table[end] = table["ratio"] * (table[end] / table["ratio"]) ** wider
    return sources.marked(table if table["doubt"].any() else table.drop(columns="doubt"), sources.of(trials))


def relative(trials: pd.DataFrame, column: str, to: Levels) -> pd.Series:
    """Each trial's `column` over that of its own baseline: the trial like it, in its repeat, at the levels in `to`."""
    if not has_columns(trials, column, *to):
        return pd.Series(np.nan, trials.index, name=column)
    rows = trials.reset_index(drop=True)
    at = _at(rows, to)
    keys = _cells(rows, [*_within(rows), *_to_match(rows[~at], rows[at], rows, [column, *to], split_by=list(to))])
    own = rows[column].where(at).groupby(keys).transform("mean")
    return (rows[column] / own.where(own != 0)).set_axis(trials.index)


def has_columns(trials: pd.DataFrame, *columns: str) -> bool:
    """False where there are no trials, or these trials do not measure a column. A name that is none is an error."""
    absent = [name for name in columns if name not in trials]
    for name in absent:
        hint = did_you_mean(name, map(str, trials.columns))
        if name not in schema.KNOWN["trials"] and (len(trials) or (hint and "tps" in trials)):
            raise LabError(f"These trials have no column {name!r}.{hint} They have: {', '.join(map(str, trials))}.")
    return len(trials) > 0 and not absent


def _at(trials: pd.DataFrame, levels: Levels) -> pd.Series:
    chosen = pd.Series(True, trials.index)
    for name, level in levels.items():
        if isinstance(level, str) and pd.api.types.is_numeric_dtype(trials[name]):  # "8.4" is read back as 8.4
            level = pd.to_numeric(level, errors="coerce")
        chosen &= trials[name] == level
    return chosen


def _sides(trials: pd.DataFrame, column: str, of: Levels, to: Levels) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The trials of each side that have a counterpart in the other, and the factors that they are matched on."""
    if not has_columns(trials, column, *of, *to):
        return trials[:0], trials[:0], []
    trials = trials.reset_index(drop=True)
    trials = trials[trials[column].notna() & _at(trials, {"status": "ok"} if "status" in trials else {})]
    top, bottom = trials[_at(trials, of)], trials[_at(trials, to)]
    factors = _to_match(top, bottom, pd.concat([top, bottom]), [column, *of, *to])
    cell = _cells(trials, factors)
    shared = cell.isin(set(cell[top.index]) & set(cell[bottom.index]))
    return top[shared[top.index]], bottom[shared[bottom.index]], factors


def _to_match(
    top: pd.DataFrame, bottom: pd.DataFrame, both: pd.DataFrame, named: Sequence[str], split_by: Sequence[str] = ()
) -> list[str]:
    """The other factors that vary within a side.

    One with no level on both sides is another name for the comparison itself, as the version is for the engine. One
    that no longer varies once the earlier ones are fixed was chosen for each arm, as its best thread count may be.
    """
    matched: list[str] = []
    arm = [name for name in ("run", "experiment", "arm_id") if name in both] if "arm_id" in both else []
    results = set(schema.RESULTS) - (set() if "engine" in both else {"series", "version"})  # they then name the engine
    others = both.columns.difference([*results, *named, *_ORIGINS], sort=False)
    arms, texts = _cells(both, arm), both[others].to_numpy(object).astype(str)
    for name in others[(texts != texts[:1]).any(axis=0)]:  # most are options that have one value throughout
        if both[name].map(str).groupby(arms).nunique().max() > 1 if arm else _measured(both[name]):
            continue
        if not set(top[name].map(str)) & set(bottom[name].map(str)):
            continue
        # A column that may be a measurement counts only if it tells apart the rows of one repeat.
        fixed = [*([] if arm or name in schema.OPTIONS else _within(both)), *split_by, *matched]
        if any(side[name].map(str).groupby(_cells(side, fixed)).nunique().max() > 1 for side in (top, bottom)):
            matched.append(name)
    return matched


def _measured(values: pd.Series) -> bool:
    """Without arm_id to go by, a column of fractions that mostly differ is no factor."""
    return values.dtype == float and bool((values % 1 > 0).any()) and 2 * values.nunique() > len(values)


def _within(trials: pd.DataFrame) -> list[str]:
    return [name for name in ("repeat", "host") if name in trials]


def _cells(trials: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """A key that is equal for the rows that agree in the columns."""
    return pd.Series(list(map(str, trials[list(columns)].to_numpy(object).tolist())), trials.index, dtype=object)


def _contrast(
    top: pd.DataFrame, bottom: pd.DataFrame, column: str, factors: list[str], paired: bool, scale: np.ufunc
) -> Estimate:
    if top.empty or bottom.empty:
        return Estimate()
    keys = [*(name for name in _within(top) if paired and name != "repeat"), *factors]
    above, below = (
        scale(side[column].astype(float)).groupby([side["repeat"], _cells(side, keys).rename("cell")]).mean()
        for side in (top, bottom)
    )
    if paired:
        return mean((above - below).dropna().groupby("repeat").mean())
    usual = below.groupby("cell").mean()  # so that a repeat that lacks some cells is not taken for a slow or fast one
    above, below = (side.sub(usual, level="cell").dropna().groupby("repeat").mean() for side in (above, below))
    return welch(above, below)


def _named(levels: Levels) -> str:
    return ", ".join(level if isinstance(level, str) else f"{name}={level}" for name, level in levels.items())
