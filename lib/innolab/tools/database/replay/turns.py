"""Two servers take turns on the same stretch of the log, so that each execution is timed on both under one noise."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import pandas as pd

from innolab.tools.database.replay import player
from innolab.tools.database.replay.tape import Tape

OTHERS = "all other statements together"
_TURN_S = 0.02
# A server stops now and then, as when it extends a file, and that falls on whichever statement is running. So an
# execution counts for at most this many times what the same execution took on the same side in the other repeats.
_HICCUP = 3
_MOST_APART = 200  # each further interval would widen all the others


class Stretch(NamedTuple):
    """From the log's beginning, as far as both of these reach."""

    steps: int
    seconds: float


def least_stretch(tape: Tape, *passes: np.ndarray) -> int:
    """The steps it takes to meet each statement that has a fiftieth of the time in any pass, ten times if possible."""
    numbers, ends = np.array(tape.steps()["statement"]), [1]
    for outcomes in passes:
        total_ms = np.bincount(numbers, outcomes["ms"] * (outcomes["state"] == player.RAN))
        for number in np.flatnonzero(total_ms > total_ms.sum() / 50):
            ends.append(int(np.flatnonzero(numbers == number)[:10][-1]) + 1)
    return max(ends)


def time_both(
    players: Mapping[str, player.InOrder], count: int, stretch: Stretch, order: Random, advance: Callable[[float], None]
) -> dict[str, np.ndarray]:
    """The milliseconds of each step on each side, or NaN unless both ran it without an error or a wait."""
    end = count if stretch.seconds else stretch.steps
    position, started, share = 0, time.monotonic(), 0.0
    while share < 1:
        first, second = order.sample(list(players.values()), 2)
        first.play(end, _TURN_S)
        second.play(position := first.position)
        of_the_time = (time.monotonic() - started) / stretch.seconds if stretch.seconds else 0
        advance(share := min(position / stretch.steps, max(position / end, of_the_time)))
    outcomes = {side: playing.file.mapped(player.OUTCOME)[:position] for side, playing in players.items()}
    paired = np.logical_and.reduce([(one["state"] == player.RAN) & (one["error"] == 0) for one in outcomes.values()])
    return {side: np.where(paired, one["ms"], np.float32("nan")) for side, one in outcomes.items()}


def means(tape: Tape, repeats: Sequence[Mapping[str, np.ndarray]], judged: Collection[str]) -> pd.DataFrame:
    """A row for each repeat, statement and side. The costliest statements stand alone, and the rest are added up."""
    numbers = np.array(tape.steps()["statement"][: len(repeats[0]["before"])])
    names = [one.name for one in tape.statements]
    tables = []
    for side in ("before", "after"):
        most_ms = _HICCUP * _medians([times[side] for times in repeats])
        for repeat, times in enumerate(repeats, 1):
            timed = ~np.isnan(times[side])
            executions = np.bincount(numbers[timed], minlength=len(names))
            total_ms = np.bincount(numbers[timed], np.minimum(times[side], most_ms)[timed], len(names))
            columns = {"repeat": repeat, "script": names, "side": side, "executions": executions, "total_ms": total_ms}
            tables.append(pd.DataFrame(columns).query("executions > 0"))
    table = pd.concat(tables)
    table = table[table.script.isin(judged)]
    costliest = table.groupby("script").total_ms.sum().nlargest(_MOST_APART).index
    table["script"] = table.script.where(table.script.isin(costliest), OTHERS)
    table = table.groupby(["repeat", "script", "side"]).sum().reset_index()
    return table.assign(mean_ms=(table.total_ms / table.executions).round(6)).drop(columns="total_ms")


def _medians(repeats: Sequence[np.ndarray]) -> np.ndarray:
    """Of each step over the repeats that timed it. np.nanmedian would take many times the memory."""
    times = np.stack(repeats)
    times.sort(axis=0)  # which puts NaN last
    return np.take_along_axis(times, (~np.isnan(times)).sum(axis=0, keepdims=True) // 2, axis=0)[0]
