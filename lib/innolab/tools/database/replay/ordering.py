"""When each statement began, which a slow log, written as statements end, does not show by its order."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np


def beginnings(timestamps: np.ndarray, moments: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """In seconds. Where a log has only whole seconds, the statements of each are spread evenly over it."""
    if not np.isnan(moments).any():
        return moments - np.nan_to_num(seconds)
    whole = np.maximum.accumulate(timestamps)
    whole = np.maximum(whole, whole[np.argmax(whole > 0)])
    first, after = np.searchsorted(whole, whole, "left"), np.searchsorted(whole, whole, "right")
    return whole + (np.arange(len(whole)) - first) / (after - first)


def inserts_as_begun(
    steps: np.ndarray, began: np.ndarray, tables: Sequence[str], first: int
) -> tuple[np.ndarray, np.ndarray]:
    """The places that get another step, and the steps that they get. `tables` is by statement, and empty if no INSERT.

    An INSERT takes its AUTO_INCREMENT id as it begins, and the application goes on to use that id. So one that began
    before another into the same table moves to just before it, though never past its own connection's statements.
    """
    places = np.arange(len(steps), dtype=float)
    by_table: dict[str, list[int]] = defaultdict(list)  # in the order in which they will run
    connections = steps["connection"]
    inserting = np.array([bool(table) for table in tables])[steps["statement"]] & (steps["insert_id"] == 0)
    for step in (first + np.flatnonzero(inserting[first:])).tolist():
        earlier = by_table[tables[steps["statement"][step]]]
        at = len(earlier)
        while at and began[earlier[at - 1]] > began[step]:
            if connections[step] in connections[int(places[earlier[at - 1]]) : step]:
                break
            at -= 1
        if at < len(earlier):
            following = places[earlier[at]]
            places[step] = (following + max(np.ceil(following) - 1, places[earlier[at - 1]] if at else -1)) / 2
        earlier.insert(at, step)
    order = np.argsort(places, kind="stable")
    moved = np.flatnonzero(order != np.arange(len(steps)))
    return moved, order[moved]


def raced_inserts(steps: np.ndarray, tables: Sequence[str]) -> list[str]:
    """Those into which one connection inserted right after another, in the same second and without a logged id."""
    names, table = np.unique(["", *tables], return_inverse=True)
    into = np.where(steps["insert_id"] == 0, table[1:][steps["statement"]], 0)
    raced = (np.diff(into) == 0) & (np.diff(steps["connection"]) != 0) & (np.diff(steps["timestamp"]) == 0)
    return [str(name) for name in names[np.unique(into[1:][raced])] if name]
